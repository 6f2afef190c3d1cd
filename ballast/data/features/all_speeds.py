"""The folder that lists a training set at all speeds, data/train_sp."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.findings import FINDINGS_FILE, write_findings
from ballast.data.corpus.inspection import (
    MEASUREMENTS_FILE,
    Measurement,
    read_measurements,
    write_measurements,
)
from ballast.data.corpus.utterances import Corpus
from ballast.data.features.feature_set import FeatureSet, at_speed, read_feature_set, write_feature_set
from ballast.data.features.freshness import derived_origin
from ballast.errors import InputError, some_of
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import Origin, follow, read_origin
from ballast.storage.variants import replace_variant


def write_all_speeds(
    folder: Path, origin: Origin, corpus: Corpus, features: FeatureSet, measurements: Iterable[Measurement]
) -> None:
    with replace_variant(folder, origin) as draft:
        write_measurements(draft / MEASUREMENTS_FILE, measurements)
        write_findings(draft / FINDINGS_FILE, corpus.findings)
        write_feature_set(draft, features, corpus.utterances)


def relabel(folder: Path) -> None:
    """Gives the folder the transcripts and speakers that its data directory has now. The features stay."""
    old = read_origin(folder / INFO_FILE)
    assert old and old.data, "only its record can have shown it to be stale"
    data = follow(folder, old.data)
    if old.lang:  # an audit's output, in which the labels have been normalised and judged
        raise InputError(
            f"the labels of {data} have changed since {folder} was made; run again with --stage 4."
        )
    origin, corpus = derived_origin(folder, data, stage=2), read_data_dir(data)
    features, measurements = read_feature_set(folder, stage=2), read_measurements(folder / MEASUREMENTS_FILE)
    now = {utterance.id: utterance for utterance in corpus.utterances}
    if new := sorted(now.keys() - measurements.keys()):
        raise InputError(
            f"{data}/text has gained {some_of(new)}, without features; run again with --stage 2."
        )
    examples = [
        replace(example, text=item.text, speaker=at_speed(item.speaker, example.speed))
        for example in features.examples
        if (item := now.get(example.original))
    ]
    failed = {utt: why for utt, why in features.failed.items() if utt in now}
    relabelled = replace(features, examples=examples, failed=failed)
    write_all_speeds(folder, origin, corpus, relabelled, (measurements[utt] for utt in sorted(now)))

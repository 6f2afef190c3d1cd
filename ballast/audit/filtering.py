"""Stage 4: the audit of a data directory with features, for the model that will be trained on it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ballast.audit.alignment import FrameRate, OutputFrames
from ballast.audit.clean_origin import clean_origin
from ballast.audit.conclusion import conclude
from ballast.audit.result import judge
from ballast.audit.systematic import find_systematic_cause
from ballast.config.schema import Config
from ballast.criteria.choice import find_criterion_class
from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.findings import FINDINGS_FILE, read_findings
from ballast.data.corpus.inspection import MEASUREMENTS_FILE, read_measurements
from ballast.data.features.all_speeds import relabel
from ballast.data.features.feature_set import is_derived, read_feature_set, read_originals, write_feature_set
from ballast.data.features.freshness import RELABELLING_STAGE, feature_changes
from ballast.data.features.index import write_index
from ballast.data.features.statistics import write_statistics
from ballast.errors import InputError
from ballast.models.spec import ModelSpec
from ballast.storage.files import INFO_FILE
from ballast.storage.origins import changes_of, refuse_stale
from ballast.text.lang import Lang
from ballast.text.lang_origin import find_lang


def filter_data(config: Config, source: Path, lang_folder: Path, destination: Path, is_dev: bool) -> str:
    """Audits `source`, writes the usable utterances and a report to `destination`, and returns a summary.

    A dev set is small and has unseen words, so it is never checked for a systematic cause.
    """
    lang_folder = find_lang(lang_folder, config)
    _bring_up_to_date(source, lang_folder)
    features, lang = read_feature_set(source, stage=2), Lang.load(lang_folder)
    features.require(config.features.unperturbed() if is_dev else config.features, source)
    lang.require(config, lang_folder)
    origin = clean_origin(destination, source, config, lang)
    criterion = find_criterion_class(config.criterion.class_name)
    rate = _frame_rate(ModelSpec.of(config, len(lang.tokens), features.front_end))
    listing = read_findings(source / FINDINGS_FILE) if is_derived(source) else read_data_dir(source).findings
    measurements, originals = read_measurements(source / MEASUREMENTS_FILE), read_originals(source)
    result = judge(features.examples, measurements, listing, lang, rate, config.audit, criterion.min_frames)
    cause = None if is_dev else find_systematic_cause(result, lang, rate, config.audit)

    def write_kept(folder: Path) -> None:
        write_statistics(folder, result.kept, features.front_end.dim)
        texts = {example.original: example.text for example in result.kept}
        kept = (replace(originals[utt], text=text, stated_seconds=None) for utt, text in texts.items())
        clean = replace(features, examples=result.kept, failed={})
        write_feature_set(folder, clean, kept)
        write_index(folder, clean, lambda example: result.targets[example.original], lang_folder)

    return conclude(destination, result, cause, originals, rate, write_kept, origin)


def _bring_up_to_date(source: Path, lang_folder: Path) -> None:
    """Refuses stale features or tokens, and has `source` take over labels that were edited after stage 2."""
    changes = [*feature_changes(source), *changes_of(lang_folder / INFO_FILE)]
    refuse_stale(change for change in changes if change.stage < RELABELLING_STAGE)
    if any(change.output == source for change in changes):
        relabel(source)


def _frame_rate(spec: ModelSpec) -> FrameRate:
    subsampling = spec.options.get("subsampling")
    subsampling = subsampling if isinstance(subsampling, int) else None

    def alternatives() -> dict[int, OutputFrames]:
        offered: dict[int, OutputFrames] = {}
        for factor in range(1, subsampling or 0):
            with suppress(InputError):  # the class does not offer it
                other = spec.with_options(subsampling=factor)
                other.output_frames([1])
                offered[factor] = other.output_frames
        return offered

    per_second = spec.front_end.frames_per_second
    return FrameRate(per_second, spec.output_frames, subsampling, alternatives, "model.options.subsampling=")

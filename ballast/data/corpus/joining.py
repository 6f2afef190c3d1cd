"""Joins the corpora of several sources into one set, as `--train A --train B` asks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ballast.data.corpus.findings import Finding
from ballast.data.corpus.utterances import Corpus, Utterance
from ballast.errors import InputError


def join_corpora(corpora: Mapping[Path, Corpus]) -> Corpus:
    """Returns all utterances of the corpora, which are given by their sources.

    Two sources may well both number their files from 1, so an id that is taken gets the number of its source
    as a suffix. An utterance that two sources list alike counts once. Both cases get a finding.
    """
    _check_alike(corpora)
    joined: dict[str, tuple[Utterance, Path]] = {}
    findings: list[Finding] = []
    taken = {utterance.id for corpus in corpora.values() for utterance in corpus.utterances}
    for number, (source, corpus) in enumerate(corpora.items(), start=1):
        renamed = {}
        for utterance in corpus.utterances:
            utt = utterance.id
            if utt in joined:
                other, other_source = joined[utt]
                if _sound(other) == _sound(utterance):
                    if other.text != utterance.text:
                        raise InputError(
                            f"{other_source} and {source} give {utt} different transcripts; remove one."
                        )
                    detail = f"{other_source} and {source} both list it; counted once"
                    findings.append(Finding(utt, "duplicate_id", "fixed", detail))
                    continue
                while utt in taken:
                    utt = f"{utt}-{number}"
                taken.add(utt)
                detail = f"is {utterance.id} in {source}, but {other_source} has that id too; renamed"
                findings.append(Finding(utt, "duplicate_id", "fixed", detail))
                renamed[utterance.id] = utt
                speaker = utt if utterance.speaker == utterance.id else utterance.speaker
                utterance = replace(utterance, id=utt, speaker=speaker)
            joined[utt] = utterance, source
        findings += [replace(item, utt=renamed.get(item.utt, item.utt)) for item in corpus.findings]
    return Corpus([joined[utt][0] for utt in sorted(joined)], sorted(findings))


def weighted(train: Corpus, sources: Mapping[Path, Corpus], weights: Mapping[Path, float]) -> Corpus:
    """Lists each utterance as often as the weight of its source, which is 1 or more.

    With a weight of 1.5, every second utterance has a copy. A copy's id ends in -x2, -x3 and so on.
    """
    weight_of = {
        _sound(item): weight for source, weight in weights.items() for item in sources[source].utterances
    }
    owed, copies = defaultdict[float, float](float), []
    for utterance in train.utterances if weights else ():
        weight = weight_of[_sound(utterance)]
        count, owed[weight] = divmod(owed[weight] + weight + 1e-9, 1)
        copies += [replace(utterance, id=f"{utterance.id}-x{number}") for number in range(2, int(count) + 1)]
    return Corpus(sorted(train.utterances + copies, key=lambda item: item.id), train.findings)


def _sound(utterance: Utterance) -> tuple[object, ...]:
    audio = utterance.audio.resolve() if isinstance(utterance.audio, Path) else utterance.audio
    return audio, utterance.segment, utterance.features


def _check_alike(corpora: Mapping[Path, Corpus]) -> None:
    by_kind = {any(item.features for item in corpus.utterances): source for source, corpus in corpora.items()}
    if len(by_kind) > 1:
        raise InputError(
            f"{by_kind[False]} has audio and {by_kind[True]} only features, so they cannot be joined; "
            "give both the same way."
        )

"""Holds dev and test sets out of the training data, and checks that sets do not overlap."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.inspection import MEASUREMENTS_FILE, read_measurements
from ballast.data.corpus.utterances import Utterance
from ballast.errors import InputError, some_of
from ballast.storage.files import digest_of

Split = tuple[list[Utterance], list[Utterance]]
_FEWEST_SPEAKERS = 6
_LARGEST_HELD_OUT = 3000  # utterances; more would cost training data and tell little more


def hold_out_speakers(utterances: Sequence[Utterance], count: int) -> Split:
    """Splits off `count` speakers, chosen by a hash of their names. Returns (rest, held out)."""
    speakers = set(_shuffled({utterance.speaker for utterance in utterances})[:count])
    return _split(utterances, {utterance.id for utterance in utterances if utterance.speaker in speakers})


def hold_out(utterances: Sequence[Utterance]) -> tuple[Split, str]:
    """Splits off about a tenth of the utterances, as whole speakers if that is possible.

    Returns (rest, held out), and a phrase that says how they were chosen.
    """
    if len(utterances) < 2:
        raise InputError("there are too few utterances to hold out dev and test sets; give at least three.")
    wanted = min(max(1, len(utterances) // 10), _LARGEST_HELD_OUT)
    sizes = Counter(utterance.speaker for utterance in utterances)
    chosen, total = set(), 0
    for speaker in _shuffled(set(sizes)):
        if total < wanted and total + sizes[speaker] <= 2 * wanted:
            chosen.add(speaker)
            total += sizes[speaker]
    if _FEWEST_SPEAKERS <= len(sizes) < len(utterances) and 2 * total >= wanted:
        return _split(utterances, {u.id for u in utterances if u.speaker in chosen}), "by speaker"
    why = "speakers are not known" if len(sizes) == len(utterances) else "speakers are too few"
    return _split(utterances, set(_shuffled({u.id for u in utterances})[:wanted])), f"by utterance, as {why}"


def find_overlaps(folders: Sequence[Path]) -> Iterator[str]:
    """Yields a warning for each pair of data directories that share audio or speakers.

    It compares digests of the samples that stage 2 read, so a copy under another name is found too.
    """
    speakers = {f: {u.speaker for u in read_data_dir(f).utterances if u.speaker != u.id} for f in folders}
    sounds = {
        folder: {
            m.digest: utt for utt, m in read_measurements(folder / MEASUREMENTS_FILE).items() if m.digest
        }
        for folder in folders
    }
    for one, other in combinations(folders, 2):
        if same := sorted(
            f"{sounds[one][key]} = {sounds[other][key]}" for key in sounds[one].keys() & sounds[other]
        ):
            yield f"{one} and {other} share audio ({some_of(same)}), which flatters the results."
        if shared := sorted(speakers[one] & speakers[other]):
            yield f"{one} and {other} share speakers ({some_of(name[:24] for name in shared)})."


def _shuffled(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: digest_of([name]))


def _split(utterances: Sequence[Utterance], held_out: set[str]) -> Split:
    return [u for u in utterances if u.id not in held_out], [u for u in utterances if u.id in held_out]

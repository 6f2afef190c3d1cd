"""Calls the bases of a whole read, in overlapping chunks, and gives each a quality."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ballast.criteria.choice import find_criterion_class
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.nanopore.reads import SAMPLES_PER_ROW, as_rows
from ballast.text.lang import Lang

HIGHEST_QUALITY = 50
_PHRED_ZERO = ord("!")
_SHORTEST_CHUNK, _ROWS_PER_BATCH = 25, 2500  # rows
_SEAM_FRAMES = 7


@dataclass(frozen=True)
class Call:
    """The bases called for one read, with their Phred qualities."""

    bases: str
    qualities: np.ndarray  # (bases,): -10 log10 of the chance that each is wrong

    def fastq(self, name: str, simulated: bool) -> str:
        """Returns the call as a FASTQ record."""
        qualities = (self.qualities + _PHRED_ZERO).astype(np.uint8).tobytes().decode()
        return f"@{name}{' simulated' if simulated else ''}\n{self.bases}\n+\n{qualities}\n"


class ReadCaller:
    """A basecaller that runs a trained model over overlapping chunks of a read, and joins the results."""

    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        if not (saved.features_given and saved.feature_config.num_bins == SAMPLES_PER_ROW):
            raise InputError("this model was not trained on nanopore signal; name one from egs/nanopore.")
        self._letters = base_letters(saved.lang)
        self._criterion, self._name = find_criterion_class(saved.criterion), saved.criterion
        self._model, self._device = saved.build().to(device), device
        self._size = max(_SHORTEST_CHUNK, saved.front_end.frames(saved.long_seconds or 0))

    def __call__(self, signal: np.ndarray) -> Call:
        """Calls the bases of a scaled signal of any length."""
        rows = as_rows(signal)
        size = min(self._size, len(rows))
        starts = [*range(0, len(rows) - size, size - size // 4), len(rows) - size]
        *offsets, total = self._model.output_frames([*starts, len(rows)])
        labels, confidences, done = np.zeros(total, np.int64), np.zeros(total), 0
        for offset, (new_labels, new_confidences) in zip(
            offsets, self._chunks(rows, starts, size), strict=True
        ):
            seam = _find_seam(labels[offset:done], new_labels)
            done = min(total, offset + len(new_labels))
            labels[offset + seam : done] = new_labels[seam : done - offset]
            confidences[offset + seam : done] = new_confidences[seam : done - offset]
        frames = labels.nonzero()[0]
        peaks = np.maximum.reduceat(np.nan_to_num(confidences), frames) if len(frames) else np.zeros(0)
        errors = np.clip(1 - peaks, 10 ** (-HIGHEST_QUALITY / 10), 1)
        return Call("".join(self._letters[labels[frames]]), np.round(-10 * np.log10(errors)).astype(int))

    def _chunks(
        self, rows: np.ndarray, starts: list[int], size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the labels and confidences of each chunk's frames."""
        count = max(1, _ROWS_PER_BATCH // size)
        for first in range(0, len(starts), count):
            batch = torch.from_numpy(np.stack([rows[at : at + size] for at in starts[first : first + count]]))
            lengths = torch.full((len(batch),), size, device=self._device)
            with torch.no_grad():
                logits, lengths, _ = self._model(batch.to(self._device), lengths)
                found = self._criterion.emissions(logits[:, : int(lengths[0])], lengths.cpu())
            if found is None:
                raise InputError(f"{self._name} cannot call whole reads; give it a method `emissions`.")
            yield from zip(found[0].cpu().numpy(), found[1].cpu().numpy(), strict=True)


def base_letters(lang: Lang) -> np.ndarray:
    """Returns the letter of each token id: '' for blank, and N for <unk>."""
    letters = [token.upper() for token in lang.tokens[2:]]
    if not all(len(letter) == 1 and "A" <= letter <= "Z" for letter in letters):
        raise InputError(
            "this model's tokens are not single bases; train it on reads, with tokens.kind=word."
        )
    return np.array(["", "N", *letters])


def _find_seam(old: np.ndarray, new: np.ndarray) -> int:
    """Returns the frame of the overlap of two chunks at which the new chunk takes over.

    Both chunks have the most context at the middle of the overlap. But a cut where they time a base
    differently would lose or double it, so the seam goes near the middle, where their labels agree best.
    """
    if len(old) < _SEAM_FRAMES:
        return len(old) // 2
    differences = np.convolve(old != new[: len(old)], np.ones(_SEAM_FRAMES), mode="same")
    off_centre = np.abs(np.arange(len(old)) / len(old) - 0.5)
    return int(np.argmin(np.where(off_centre < 0.3, differences + off_centre, np.inf)))

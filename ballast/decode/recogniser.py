"""Greedy decoding with a trained model."""

from collections.abc import Sequence

import numpy as np
import torch

from ballast.criteria.ctc import Ctc
from ballast.data.batches import pad_features
from ballast.models.saved import SavedModel


class Recogniser:
    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        self._model = saved.build().to(device)
        self._lang = saved.lang
        self._device = device

    @torch.no_grad()
    def __call__(self, matrices: Sequence[np.ndarray]) -> list[str]:
        """Features, each (T, F), to transcripts. One too short to give an output frame gets an empty one."""
        lengths = torch.tensor([len(matrix) for matrix in matrices])
        rows = ((lengths > 0) & (self._model.output_lengths(lengths) > 0)).nonzero().flatten().tolist()
        texts = [""] * len(matrices)
        if rows:
            features, lengths = pad_features([matrices[row] for row in rows])
            logits, lengths = self._model(features.to(self._device), lengths.to(self._device))
            for row, labels in zip(rows, Ctc.best_path(logits, lengths), strict=True):
                texts[row] = self._lang.decode(labels)
        return texts

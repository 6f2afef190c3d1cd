"""A trained model, from features or audio to log probabilities."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ballast.data.audio import FRAMES_PER_SECOND, BadAudio, read_audio
from ballast.data.batches import pad_features
from ballast.data.features import filterbank_for
from ballast.data.matrices import read_matrix
from ballast.data.utterances import Utterance
from ballast.errors import InputError
from ballast.models.saved import SavedModel


class Recogniser:
    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        self._saved, self._model, self._device = saved, saved.build().to(device), device
        self.lang = saved.lang
        self.stride = self._model.stride()
        self.frame_seconds = self.stride / FRAMES_PER_SECOND

    @torch.no_grad()
    def __call__(self, matrices: Sequence[np.ndarray]) -> list[Tensor]:
        """Features, each (T, F), to log probabilities, each (T', V). T' is 0 for one that is too short."""
        lengths = torch.tensor([len(matrix) for matrix in matrices])
        rows = ((lengths > 0) & (self._model.output_lengths(lengths) > 0)).nonzero().flatten().tolist()
        outputs = [torch.zeros(0, len(self.lang.tokens))] * len(matrices)
        if rows:
            features, lengths = pad_features([matrices[row] for row in rows])
            logits, lengths = self._model(features.to(self._device), lengths.to(self._device))
            for row, scores, length in zip(
                rows, logits.float().log_softmax(-1), lengths.tolist(), strict=True
            ):
                outputs[row] = scores[:length]
        return outputs

    def check_takes_audio(self) -> None:
        if self._saved.features_given:
            raise InputError(
                "this model was trained on another tool's features; give it a feats.scp, not audio."
            )

    def features(self, samples: np.ndarray, rate: int) -> np.ndarray:
        return filterbank_for(self._saved.feature_config)(samples, rate)

    def features_of(self, utterance: Utterance) -> np.ndarray:
        if utterance.audio is not None:
            self.check_takes_audio()
            audio = read_audio(utterance.audio, utterance.segment)
            return self.features(audio.samples, audio.rate)
        if not self._saved.features_given:
            raise InputError(
                f"this model was trained on audio, but {utterance.id} has only features; add wav.scp."
            )
        matrix = read_matrix(utterance.features or "")
        if matrix.shape[1:] != (bins := self._saved.feature_config.num_bins,):
            raise BadAudio(
                "bad_features", f"its features have the shape {matrix.shape}; the model takes {bins} bins"
            )
        return matrix

"""A trained model, from features or audio to log probabilities."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ballast.criteria.choice import find_criterion_class
from ballast.criteria.ctc import Ctc
from ballast.data.batches.padding import pad_features
from ballast.data.corpus.audio import FRAMES_PER_SECOND, BadAudio, read_audio
from ballast.data.corpus.matrices import read_matrix
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.feature_set import filterbank_for
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel


def is_ctc(saved: SavedModel) -> bool:
    return issubclass(find_criterion_class(saved.criterion), Ctc)


def require_ctc(saved: SavedModel, work: str, fix: str = "use one trained with criterion.class=ctc") -> None:
    """The outputs of another criterion are no probabilities of tokens, and would be misread as such."""
    if not is_ctc(saved):
        raise InputError(f"{work} needs a CTC model, and this one's criterion is {saved.criterion}; {fix}.")


def subsampling_of(model: AcousticModel) -> float:
    """Feature frames for each frame of the output; a fraction for a model that makes several of each."""
    shorter, longer = model.output_frames([1680, 2 * 1680])
    return 1680 / (longer - shorter) if longer - shorter > 1680 else model.stride()


class Recogniser:
    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        self._saved, self._model, self._device = saved, saved.build().to(device), device
        self.lang = saved.lang
        self.stride = self._model.stride()
        self.frame_seconds = subsampling_of(self._model) / FRAMES_PER_SECOND

    def __call__(self, matrices: Sequence[np.ndarray]) -> list[Tensor]:
        """Features, each (T, F), to log probabilities, each (T', V). T' is 0 for one that is too short."""
        return [logits.log_softmax(-1) for logits in self._logits(matrices)]

    def best_texts(self, matrices: Sequence[np.ndarray]) -> list[str]:
        """Greedy decoding, as the model's criterion does it."""
        best_path = find_criterion_class(self._saved.criterion).best_path
        return [
            self.lang.decode(best_path(logits[None], torch.tensor([len(logits)]))[0] if len(logits) else [])
            for logits in self._logits(matrices)
        ]

    @torch.no_grad()
    def _logits(self, matrices: Sequence[np.ndarray]) -> list[Tensor]:
        lengths = torch.tensor([len(matrix) for matrix in matrices])
        rows = ((lengths > 0) & (self._model.output_lengths(lengths) > 0)).nonzero().flatten().tolist()
        outputs = [torch.zeros(0, len(self.lang.tokens))] * len(matrices)
        if rows:
            features, lengths = pad_features([matrices[row] for row in rows])
            logits, lengths = self._model(features.to(self._device), lengths.to(self._device))
            for row, scores, length in zip(rows, logits.float(), lengths.tolist(), strict=True):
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

"""Runs a trained model: from audio or features to the scores of its output frames."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ballast.criteria.base import Criterion
from ballast.criteria.choice import find_criterion_class
from ballast.data.batches.padding import pad_features
from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.matrices import read_matrix
from ballast.data.corpus.utterances import Utterance
from ballast.decode.hypotheses import Hypothesis
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.system.memory import cache_few_kernels
from ballast.text.lang import Lang


class Recogniser:
    """A trained model on a device, with its front end and its tokens."""

    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        cache_few_kernels()
        self.saved, self.device, self.lang, self.front_end = saved, device, saved.lang, saved.front_end
        self._model, self._criterion = saved.build().to(device), find_criterion_class(saved.criterion)
        self._is_ctc = saved.is_ctc
        self.subsampling, self.frame_seconds = self._model.subsampling, self._model.frame_seconds

    @torch.no_grad()
    def __call__(self, matrices: Sequence[np.ndarray]) -> list[Tensor]:
        """Turns features, each (T, F), into scores, each (T', V). T' is 0 for one that is too short.

        The scores are log probabilities for CTC, and the logits for any other criterion.
        """
        lengths = torch.tensor([len(matrix) for matrix in matrices])
        rows = ((lengths > 0) & (self._model.output_lengths(lengths) > 0)).nonzero().flatten().tolist()
        outputs = [torch.zeros(0, len(self.lang.tokens))] * len(matrices)
        if rows:
            features, lengths = pad_features([matrices[row] for row in rows])
            logits, lengths, _ = self._model(features.to(self.device), lengths.to(self.device))
            for row, scores, length in zip(rows, logits.float(), lengths.tolist(), strict=True):
                outputs[row] = scores[:length].log_softmax(-1) if self._is_ctc else scores[:length]
        return outputs

    def best_path(self, scores: Tensor) -> Hypothesis:
        """Decodes one utterance's scores greedily, as the model's criterion does it."""
        return greedy_hypothesis(scores, self._criterion, self.lang)

    def check_takes_audio(self) -> None:
        """Raises InputError if the model was trained on another tool's features, and so cannot take audio."""
        if not self.front_end.takes_audio:
            raise InputError(
                "this model was trained on another tool's features; give it a feats.scp, not audio."
            )

    def features_of(self, utterance: Utterance) -> np.ndarray:
        """Returns an utterance's features (T, F). Raises BadAudio if they cannot be had."""
        if utterance.audio is not None:
            self.check_takes_audio()
            audio = read_audio(utterance.audio, utterance.segment)
            return self.front_end(audio.samples, audio.rate)
        if self.front_end.takes_audio:
            raise InputError(
                f"this model was trained on audio, but {utterance.id} has only features; add wav.scp."
            )
        matrix = read_matrix(utterance.features or "")
        if matrix.shape[1:] != (bins := self.front_end.dim,):
            raise BadAudio(
                "bad_features", f"its features have the shape {matrix.shape}; the model takes {bins} bins"
            )
        return matrix


def greedy_hypothesis(scores: Tensor, criterion: type[Criterion], lang: Lang) -> Hypothesis:
    """Returns the best path of `criterion` through one utterance's scores (T, V). T may be 0."""
    if not len(scores):
        return Hypothesis("", [])
    (labels,) = criterion.best_path(scores[None], torch.tensor([len(scores)]))
    return Hypothesis(lang.decode(labels), scores.argmax(dim=-1).tolist())

"""The folder of a trained model: all that is needed to transcribe, with no path to anything outside."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ballast.config.schema import FeatureConfig, ModelConfig
from ballast.criteria.choice import find_criterion_class
from ballast.criteria.ctc import Ctc
from ballast.data.front_ends.base import FrontEnd, front_end_for
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.spec import TRIAL_SECONDS, ModelSpec
from ballast.storage.files import INFO_FILE, read_info, replace_folder, write_info
from ballast.storage.tensors import load_tensors, save_tensors
from ballast.text.lang import BLANK, UNKNOWN, Lang

WEIGHTS_FILE = "model.safetensors"
FINAL_FOLDER = "final"
BEST_FOLDER = "best"  # of a run that gave up
_REFERENCE_FILE = "reference.safetensors"


@dataclass(frozen=True)
class SavedModel:
    """A trained model's weights, with the settings and the tokens that are needed to run it."""

    weights: Mapping[str, Tensor]
    model_config: ModelConfig
    feature_config: FeatureConfig
    lang: Lang
    features_given: bool = False  # by another tool, so that Ballast cannot compute them from audio
    long_seconds: float | None = None  # the 90th percentile of the training utterances' durations
    reference: Mapping[str, Tensor] | None = None  # `features` and their `logits`, once it has been saved
    criterion: str = "ctc"  # as criterion.class names it; it says what the outputs mean
    source: Mapping[str, str | None] | None = None  # the name, revision and adapter of an imported model

    def save(self, folder: Path) -> None:
        with replace_folder(folder) as draft:
            save_tensors(draft / WEIGHTS_FILE, self.weights)
            save_tensors(draft / _REFERENCE_FILE, self._make_reference())
            self.lang.save(draft / "lang")
            model, features = self.model_config.to_dict(), self.feature_config.model_input().to_stored()
            write_info(
                draft / INFO_FILE,
                "model",
                model=model,
                features=features,
                features_given=self.features_given,
                long_seconds=self.long_seconds,
                criterion=self.criterion,
                **({"source": dict(self.source)} if self.source else {}),
            )

    @classmethod
    def load(cls, folder: Path) -> "SavedModel":
        """Reads a model folder, or the final model of an experiment folder."""
        if (folder / "config.yaml").exists() and not (folder / WEIGHTS_FILE).exists():
            folder = folder / FINAL_FOLDER
        info = read_info(folder / INFO_FILE, "model", "name a model that stage 6 wrote, as exp/ctc/final")
        return cls(
            load_tensors(folder / WEIGHTS_FILE),
            ModelConfig.model_validate(info["model"]),
            FeatureConfig.model_validate(info["features"]),
            Lang.load(folder / "lang", "copy the whole model folder again"),
            info.get("features_given", False),
            info.get("long_seconds"),
            load_tensors(folder / _REFERENCE_FILE) if (folder / _REFERENCE_FILE).exists() else None,
            info.get("criterion", "ctc"),
            info.get("source"),
        )

    @property
    def front_end(self) -> FrontEnd:
        return front_end_for(self.feature_config, self.features_given)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(self.model_config, self.front_end, len(self.lang.tokens), self.criterion)

    @property
    def is_ctc(self) -> bool:
        """Whether its outputs are those of CTC: a score for each token, and one for blank."""
        return issubclass(find_criterion_class(self.criterion), Ctc)

    def require_ctc(self, work: str, fix: str = "use one trained with criterion.class=ctc") -> None:
        """Refuses a model of another criterion, whose outputs would be misread as tokens' probabilities."""
        if not self.is_ctc:
            raise InputError(
                f"{work} needs a CTC model, and this one's criterion is {self.criterion}; {fix}."
            )
        if self.source and self.lang.tokens == [BLANK, UNKNOWN]:
            raise InputError(f"{work} needs a CTC head, and {self.source['name']} has none; fine-tune it.")

    def build(self) -> AcousticModel:
        """Returns the model with its weights, on the CPU and in evaluation mode."""
        model = self.spec.build()
        load_weights(model, self.weights)
        return model.eval()

    def _make_reference(self) -> dict[str, Tensor]:
        """Returns a reference input and the model's output for it.

        The input is noise, so that a model folder carries no one's speech.
        """
        model = self.build()
        features = model.typical_input(self.front_end.frames(TRIAL_SECONDS[0]))
        return {"features": features, "logits": reference_output(model, features)}


@torch.no_grad()
def reference_output(model: AcousticModel, features: Tensor) -> Tensor:
    """Returns the logits (T', V) for features (T, F), computed on the CPU and in evaluation mode."""
    was_training = model.training
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # some models draw numbers even in evaluation
        logits, lengths, _ = model.eval()(features[None], torch.tensor([len(features)]))
    model.train(was_training)
    return logits[0, : int(lengths[0])].float()


def load_weights(model: AcousticModel, weights: Mapping[str, Tensor]) -> None:
    """Loads weights into a model, or raises `InputError` if they do not fit its class.

    Each tensor goes straight to its place, so weights that are read on demand never are in memory twice.
    """
    places, state = model.state_dict(), {}
    for name, tensor in weights.items():
        place: Any = places.get(name)
        is_ready = isinstance(place, Tensor) and not torch.nn.parameter.is_lazy(place)
        fits = is_ready and (place.shape, place.dtype) == (tensor.shape, tensor.dtype)
        state[name] = place.copy_(tensor) if fits else tensor
    try:
        model.load_state_dict(state)  # for the model's hooks, and for what did not fit
    except RuntimeError as error:
        first_problem = str(error).splitlines()[1].strip().rstrip(".")
        raise InputError(
            f"the stored weights do not fit the model's class ({first_problem}); "
            "restore the class as it was in training."
        ) from None

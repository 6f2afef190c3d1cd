"""One job of stage 8: decodes its part of a data directory."""

from pathlib import Path

from ballast import compat
from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.data.features import load_features, read_feature_set
from ballast.data.sampler import batches_by_length
from ballast.data.tables import write_table
from ballast.decode.recogniser import Recogniser
from ballast.decode.results import part_path
from ballast.errors import InputError
from ballast.models.saved import SavedModel


def decode_part(config: Config, model: Path, data: Path, folder: Path, job: int, jobs: int) -> None:
    """`job` counts from 1. The model brings its own settings; `config` gives the device and batch size."""
    saved, features = SavedModel.load(model), read_feature_set(data, stage=2)
    require_same(features.config.model_input(), saved.feature_config, "features", data, stage=2)
    if features.given != saved.features_given:
        raise InputError(
            f"of {data} and the model's training data, only one came as audio; give both the same way."
        )
    compat.share_cores(jobs)
    recognise = Recogniser(saved, compat.pick_device(config.train.device, job - 1))
    hypotheses: dict[str, str] = {}
    # The jobs share batches, not utterances, so that their number cannot change a result.
    for indices in batches_by_length(features.examples, config.train.batch_seconds)[job - 1 :: jobs]:
        examples = [features.examples[index] for index in indices]
        texts = recognise([load_features(example) for example in examples])
        hypotheses.update(zip((example.id for example in examples), texts, strict=True))
    write_table(part_path(folder, job, jobs), hypotheses)

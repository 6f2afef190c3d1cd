"""One job of stage 8: decodes its part of a data directory."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.data.batches.sampler import batches_by_length
from ballast.data.features.feature_set import load_features, read_feature_set
from ballast.decode.graph.compile import Graph
from ballast.decode.graph.search import GraphSearch, Weights
from ballast.decode.recogniser import Recogniser, require_ctc
from ballast.decode.results import Decoded, part_path, read_plan
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.nanopore.basecalling import ReadCaller
from ballast.nanopore.scoring import call_part
from ballast.storage.files import write_lines
from ballast.system import devices


def decode_part(config: Config, model: Path, data: Path, folder: Path, job: int, jobs: int) -> None:
    """`job` counts from 1. The model brings its own settings; `config` gives device, batches and beams."""
    saved, features, plan = SavedModel.load(model), read_feature_set(data, stage=2), read_plan(folder)
    require_same(features.config.model_input(), saved.feature_config, "features", data, stage=2)
    if features.given != saved.features_given:
        raise InputError(
            f"of {data} and the model's training data, only one came as audio; give both the same way."
        )
    devices.share_cores(jobs)
    device, lang = devices.pick_device(config.train.device, job - 1), saved.lang
    if plan.reads:
        return call_part(
            ReadCaller(saved, device), data, part_path(folder, job, jobs), job, jobs, plan.simulated
        )
    recognise, search, trials = Recogniser(saved, device), None, [Weights(*pair) for pair in plan.trials]
    if plan.graph:
        require_ctc(saved, "decoding with a graph", "set graph.enabled=false")
        search = GraphSearch(Graph.load(Path(plan.graph), lang), lang, config.decode, trials[0], device)
    lines = []
    # The jobs share batches, not utterances, so that their number cannot change a result.
    frames = np.array([example.frames for example in features.examples])
    for indices in batches_by_length(frames, config.train.batch_seconds)[job - 1 :: jobs]:
        examples = [features.examples[index] for index in indices]
        matrices = [load_features(example) for example in examples]
        if search:
            decoded = [
                Decoded(example.id, [best.text for best in found.best], found.nbest, found.trouble)
                for example, found in zip(examples, search(recognise(matrices), trials), strict=True)
            ]
        else:
            texts = recognise.best_texts(matrices)
            decoded = [Decoded(e.id, [text], [], None) for e, text in zip(examples, texts, strict=True)]
        lines += [json.dumps(asdict(item)) for item in decoded]
    write_lines(part_path(folder, job, jobs), lines)

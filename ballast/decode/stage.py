"""Stage 8 for one data directory: plan it, run each job anywhere, and score what they wrote."""

from pathlib import Path

from ballast.config.files import require_same
from ballast.config.schema import Config
from ballast.data.features.feature_set import read_feature_set
from ballast.decode.decoders.base import Job, Request, choose_decoder, find_decoder
from ballast.decode.plan import WER_FILE, DecodePlan, part_path, read_plan, write_plan
from ballast.decode.results import write_results
from ballast.errors import InputError, some_of
from ballast.storage.files import replace_folder, write_lines
from ballast.text.lang import Lang


def start_decoding(model: Path, request: Request, folder: Path, method: str | None = None) -> None:
    """Checks the inputs, and only then replaces `folder` by one that holds the plan and the reference."""
    if not model.is_dir():
        raise InputError(f"there is no model in {model}; finish training first (--stage 5).")
    assert request.data, "stage 8 decodes a data directory"
    read_feature_set(request.data, stage=2)
    lang = Lang.load(model / "lang", "copy the whole model folder again")
    decoder = choose_decoder(method, request)
    plan = decoder.plan(DecodePlan(decoder.name, lang.text.score_by), request)
    with replace_folder(folder) as draft:
        decoder.write_reference(draft, request.data, lang)
        write_plan(draft, plan)
    write_results(folder.parent)


def decode_part(config: Config, model: Path, data: Path, folder: Path, job: int, jobs: int) -> None:
    """Runs one job, counting from 1. The model brings its own settings; `config` gives batches and beams."""
    from ballast.models.saved import SavedModel  # only the jobs need torch
    from ballast.system import devices

    saved, features, plan = SavedModel.load(model), read_feature_set(data, stage=2), read_plan(folder)
    require_same(features.config.model_input(), saved.feature_config, "features", data, stage=2)
    if features.given != saved.features_given:
        raise InputError(
            f"of {data} and the model's training data, only one came as audio; give both the same way."
        )
    devices.share_cores(jobs)
    device, part = devices.pick_device(config.train.device, job - 1), part_path(folder, job, jobs)
    find_decoder(plan.decoder).decode_part(Job(config, plan, saved, device, data, features, part, job, jobs))


def finish_decoding(data: Path, folder: Path, jobs: int) -> str:
    """Scores what the jobs wrote, and updates RESULTS. Returns the new line, and the decoder's remark."""
    plan, parts = read_plan(folder), [part_path(folder, job, jobs) for job in range(1, jobs + 1)]
    if missing := [part.name for part in parts if not part.exists()]:
        raise InputError(f"{folder} lacks {some_of(missing)}; run stage 8 again.")
    scores = find_decoder(plan.decoder).score(folder, data, plan, parts)
    write_lines(folder / WER_FILE, [str(scores.total)])
    for part in parts:
        part.unlink()
    write_results(folder.parent)
    return "\n".join(filter(None, [f"{scores.total} {folder}", scores.remark]))

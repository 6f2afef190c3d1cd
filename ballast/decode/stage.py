"""Stage 8 for one data directory: plan it, run each job anywhere, and score what they wrote."""

from dataclasses import replace
from pathlib import Path

from ballast.config.files import require_same
from ballast.config.schema import Config, GraphConfig
from ballast.data.features.feature_set import read_feature_set
from ballast.data.features.freshness import feature_changes
from ballast.decode.decoders.base import Job, Request, choose_decoder, find_decoder, usable_methods
from ballast.decode.freshness import decode_origin
from ballast.decode.graph.origin import find_graph, other_settings, require_usable
from ballast.decode.plan import WER_FILE, DecodePlan, part_path, read_plan, write_plan
from ballast.decode.results import write_results
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import INFO_FILE, remove_folder, replace_folder, unfinished, write_lines
from ballast.storage.origins import changes_of, refuse_stale
from ballast.text.lang import Lang
from ballast.text.lang_origin import find_lang

_LOGS = "log"  # steps/decode.sh has the jobs write theirs there


def lang_of_model(model: Path) -> Lang:
    if not model.is_dir():
        raise InputError(f"there is no model in {model}; finish training first (--stage 5).")
    return Lang.load(model / "lang", "copy the whole model folder again")


def choose_methods(config: Config, graph: Path, model: Path | None) -> list[str]:
    """Returns the methods that a recipe's stage 8 runs. It refuses a graph that is not for these settings.

    Recipes from earlier releases name no `model`, so the tokens beside the graph stand in for its own.
    """
    beside = find_lang(graph.parent / "lang", config)
    if model is None and not beside.is_dir():
        return usable_methods(config, graph)
    lang = lang_of_model(model) if model else Lang.load(beside)
    graph = find_graph(graph, config.graph, lang)
    methods = usable_methods(config, graph)
    if "graph" in methods:
        if mismatch := other_settings(graph, config.graph, lang):
            raise InputError(
                f"{mismatch}; pass the same --config-yaml and --set as then, or run again with --stage 7."
            )
        refuse_stale(changes_of(graph / INFO_FILE))
    return methods


def start_decoding(
    model: Path, request: Request, folder: Path, method: str | None = None, wanted: GraphConfig | None = None
) -> None:
    """Checks the inputs, and writes the plan and the reference. A result in `folder` stays for now.

    `wanted` chooses among the variants of the request's graph. Without it, the graph is taken as it is named.
    """
    lang, data = lang_of_model(model), request.data
    assert data, "stage 8 decodes a data directory"
    refuse_stale(feature_changes(data))
    read_feature_set(data, stage=2)
    if request.graph and wanted:
        request = replace(request, graph=find_graph(request.graph, wanted, lang))
    decoder = choose_decoder(method, request)
    plan = decoder.plan(
        DecodePlan(decoder.name, lang.text.score_by, search=request.config.to_dict()), request
    )
    if request.tuned_on and (request.tuned_on / WER_FILE).exists():
        plan = replace(plan, calibration=read_plan(request.tuned_on).calibration, is_tuned_here=False)
    if graph := Path(plan.graph) if plan.graph else None:
        require_usable(graph, lang, model)
        if wanted and (mismatch := other_settings(graph, wanted, lang)):
            warn(f"{mismatch}; decoding with it as it is.")
    plan = replace(plan, made_from=decode_origin(folder, model, data, graph))
    remove_folder(unfinished(folder))
    with replace_folder(unfinished(folder) if (folder / WER_FILE).exists() else folder) as draft:
        decoder.write_reference(draft, data, lang)
        write_plan(draft, plan)


def needs_tuning(folder: Path) -> bool:
    """Returns whether `tune_decoding` should run before the jobs of a planned folder."""
    plan = read_plan(_in_progress(folder))
    return find_decoder(plan.decoder).needs_tuning(plan)


def tune_decoding(config: Config, model: Path, data: Path, folder: Path) -> None:
    """Lets the decoder try its settings on the data, and writes the best into the plan."""
    job, work = _open_job(config, model, data, folder, 1, 1), _in_progress(folder)
    write_plan(work, find_decoder(job.plan.decoder).tune(job, work))


def decode_part(config: Config, model: Path, data: Path, folder: Path, job: int, jobs: int) -> None:
    """Runs one job, counting from 1. The model brings its own settings; `config` gives batches and beams."""
    opened = _open_job(config, model, data, folder, job, jobs)
    find_decoder(opened.plan.decoder).decode_part(opened)


def _open_job(config: Config, model: Path, data: Path, folder: Path, job: int, jobs: int) -> Job:
    from ballast.models.saved import SavedModel  # only the jobs need torch
    from ballast.system import devices

    folder = _in_progress(folder)
    saved, features, plan = SavedModel.load(model), read_feature_set(data, stage=2), read_plan(folder)
    require_same(features.config.model_input(), saved.feature_config, "features", data, stage=2)
    if features.given != saved.features_given:
        raise InputError(
            f"of {data} and the model's training data, only one came as audio; give both the same way."
        )
    devices.share_cores(jobs)
    device, part = devices.decoding_device(config.train.device, job - 1), part_path(folder, job, jobs)
    return Job(config, plan, saved, device, data, features, part, job, jobs)


def finish_decoding(data: Path, folder: Path, jobs: int) -> str:
    """Scores what the jobs wrote, and updates RESULTS. Returns the new line, and the decoder's remark."""
    work = _in_progress(folder)
    plan, parts = read_plan(work), [part_path(work, job, jobs) for job in range(1, jobs + 1)]
    if missing := [part.name for part in parts if not part.exists()]:
        raise InputError(f"{folder} lacks {some_of(missing)}; run stage 8 again.")
    scores = find_decoder(plan.decoder).score(work, data, plan, parts)
    write_lines(work / WER_FILE, [str(scores.total)])
    for part in parts:
        part.unlink()
    if work != folder:
        if (folder / _LOGS).is_dir():
            (folder / _LOGS).rename(work / _LOGS)
        remove_folder(folder)
        work.rename(folder)
    write_results(folder.parent)
    return "\n".join(filter(None, [f"{scores.total} {folder}", scores.remark]))


def _in_progress(folder: Path) -> Path:
    """Returns where the work goes on: beside `folder`, if that has a result which a failure must not cost."""
    return unfinished(folder) if unfinished(folder).is_dir() else folder

"""Scores what the decoding jobs wrote, and keeps the experiment's RESULTS."""

from pathlib import Path

from ballast.data.features import read_feature_set
from ballast.data.tables import read_transcripts, write_table
from ballast.errors import InputError, some_of, warn
from ballast.storage import INFO_FILE, read_info, replace_folder, write_info, write_lines
from ballast.text.lang import Lang
from ballast.text.scoring import score_transcripts

_WER_FILE = "wer"


def part_path(folder: Path, job: int, jobs: int) -> Path:
    return folder / f"hyp.{job}-of-{jobs}"


def start_decoding(model: Path, data: Path, folder: Path) -> None:
    """Checks the inputs, and only then takes the old result away."""
    if not model.is_dir():
        raise InputError(f"there is no model in {model}; finish training first (--stage 5).")
    read_feature_set(data, stage=2)
    lang = Lang.load(model / "lang", "copy the whole model folder again")
    with replace_folder(folder) as draft:
        # Normalised as the training text was. Passing it through the tokenizer too would hide errors.
        write_table(
            draft / "ref",
            {utt: lang.normalise(text) for utt, text in read_transcripts(data / "text").items()},
        )
        write_info(draft / INFO_FILE, "decode", score_by=lang.text.score_by)
    _write_results(folder.parent)


def finish_decoding(data: Path, folder: Path, jobs: int) -> str:
    """Joins the jobs' hypotheses into `folder`/hyp and scores them. Returns the line of RESULTS."""
    failed = read_feature_set(data, stage=2).failed
    if failed:
        warn(f"{data} has no features for {some_of(failed)}; their words count as deleted.")
    hypotheses = dict.fromkeys(failed, "")
    parts = [part_path(folder, job, jobs) for job in range(1, jobs + 1)]
    for part in parts:
        hypotheses |= read_transcripts(part)
    write_table(folder / "hyp", hypotheses)
    score_by = read_info(folder / INFO_FILE, "decode", "run stage 8 again")["score_by"]
    counts = score_transcripts(read_transcripts(folder / "ref"), hypotheses, score_by)
    write_lines(folder / _WER_FILE, [str(counts)])
    for part in parts:
        part.unlink()
    _write_results(folder.parent)
    return f"{counts} {folder}"


def _write_results(exp: Path) -> None:
    """Dev comes first, so that the last line is a test result."""
    scores = sorted(
        exp.glob(f"decode_*/{_WER_FILE}"), key=lambda p: (not p.parent.name.startswith("decode_dev"), p)
    )
    if scores:
        write_lines(
            exp / "RESULTS", (f"{path.read_text(encoding='utf-8').strip()} {path.parent}" for path in scores)
        )
    else:
        (exp / "RESULTS").unlink(missing_ok=True)

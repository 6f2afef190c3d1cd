"""A full disk is reported with the file that could not be written. Links to /dev/full stand in for one."""

from pathlib import Path

import numpy as np
import pytest

from ballast.data.corpus.matrices import write_archive
from ballast.errors import exit_on_error
from ballast.storage.events import append_record, log_line
from ballast.storage.files import replace_folder, unfinished, write_bytes
from ballast.text.lm.arpa import write_through
from support import ROOT, refusal

FULL = Path("/dev/full")
pytestmark = pytest.mark.skipif(not FULL.exists(), reason="this system has no /dev/full")


def store_features(path):
    with write_archive(path) as writer:
        writer.add("a", np.zeros((1000, 80), np.float32))


def complaint(write, capsys):
    with pytest.raises(SystemExit, match="2"), exit_on_error():
        write()
    return capsys.readouterr().err


@pytest.mark.parametrize("write", [lambda path: write_bytes(path, b"new"), store_features])
def test_a_file_that_is_replaced_is_named_and_keeps_its_old_contents(tmp_path, capsys, write):
    (path := tmp_path / "file").write_text("old")
    unfinished(path).symlink_to(FULL)
    assert f"the disk is full: cannot write {path} (No space left" in complaint(lambda: write(path), capsys)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    "write",
    [
        lambda path: append_record(path, {"step": 1}),
        lambda path: log_line(path.parent, "step 1"),
        lambda path: list(write_through([(["A"], 0.0, 0.0)], path)),
    ],
)
def test_a_log_or_a_file_in_a_new_folder_is_named_by_its_final_path(tmp_path, capsys, write):
    def fill_folder():
        with replace_folder(tmp_path / "out") as draft:
            (draft / "train.log").symlink_to(FULL)
            write(draft / "train.log")

    assert f"cannot write {tmp_path}/out/train.log (" in complaint(fill_folder, capsys)


def test_the_log_of_a_job_is_named(tmp_path):
    (tmp_path / "job.log").symlink_to(FULL)
    assert "job.log: No space left on device" in refusal(ROOT / "utils/run.py", tmp_path / "job.log", "true")

import json

import pytest

from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, read_info, read_text, replace_folder, write_info


def write_folder(path, content):
    with replace_folder(path) as draft:
        (draft / "content").write_text(content)
        write_info(draft / INFO_FILE, "data")


def test_an_interrupted_folder_leaves_the_old_one(tmp_path):
    write_folder(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), replace_folder(tmp_path / "out") as draft:
        (draft / "content").write_text("new")
        raise KeyboardInterrupt
    assert (tmp_path / "out/content").read_text() == "old"
    write_folder(tmp_path / "out", "new")
    assert (tmp_path / "out/content").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_of_the_users_is_never_replaced(tmp_path):
    (tmp_path / "lexicon.txt").write_text("mine")
    with pytest.raises(InputError, match="not written by Ballast"):
        write_folder(tmp_path, "new")
    assert (tmp_path / "lexicon.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"format": "model", "version": 99}), "upgrade Ballast"),
        (json.dumps({"format": "lang", "version": 1}), "a lang folder, not a model folder"),
        ('{"format": "mod', "damaged; the fix"),
    ],
)
def test_a_file_of_another_format_is_named(tmp_path, content, message):
    (tmp_path / INFO_FILE).write_text(content)
    with pytest.raises(InputError, match=message):
        read_info(tmp_path / INFO_FILE, "model", "the fix")


@pytest.mark.parametrize(
    ("encoding", "message"), [("latin-1", "text:2 is not UTF-8"), ("utf-16-le", "text:1 is not UTF-8")]
)
def test_other_encodings_are_refused(tmp_path, encoding, message):
    (tmp_path / "text").write_bytes("a one\nb café\n".encode(encoding))
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "text")


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "text").write_text("a\n" + "x" * 1_000_001)
    with pytest.raises(InputError, match="text:2 is longer than 1,000,000 characters"):
        read_text(tmp_path / "text")

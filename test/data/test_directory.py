from pathlib import Path

import pytest

from ballast.data.directory import Utterance, read_data_dir, write_data_dir
from ballast.errors import InputError

UTTERANCES = [
    Utterance("13_1", Path("/my audio/a.wav"), "ÉTÉ ONE", "13"),
    Utterance("1_2", Path("/b.wav"), "", "1"),
    Utterance("1_3", Path("/c.wav"), "TWO", "1"),
]


@pytest.fixture
def folder(tmp_path):
    write_data_dir(tmp_path / "data", reversed(UTTERANCES))
    return tmp_path / "data"


def test_tables_are_in_kaldis_form_and_order(folder):
    assert (folder / "text").read_text() == "13_1 ÉTÉ ONE\n1_2\n1_3 TWO\n"
    assert (folder / "spk2utt").read_text() == "1 1_2 1_3\n13 13_1\n"
    assert read_data_dir(folder) == UTTERANCES


def test_files_as_people_save_them_read_the_same(folder):
    for name in ("text", "wav.scp", "utt2spk"):
        lines = [line.replace(" ", "\t ", 1) + " " for line in (folder / name).read_text().splitlines()]
        (folder / name).write_bytes("\r\n\r\n".join(reversed(lines)).encode("utf-8-sig"))
    assert read_data_dir(folder) == UTTERANCES


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("text", "1_2 AGAIN", "text:4 repeats the id 1_2"),
        ("text", "9_9 EXTRA", "text and wav.scp disagree on 9_9"),
        ("utt2spk", "9_9 9", "text and utt2spk disagree on 9_9"),
        ("wav.scp", "9_9", "wav.scp:4 has the id 9_9 and no value"),
        ("segments", "1_2 rec 0 1", "segments is not supported"),
    ],
)
def test_a_broken_directory_is_explained(folder, name, line, message):
    with (folder / name).open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=message):
        read_data_dir(folder)


@pytest.mark.parametrize(
    ("utterances", "message"),
    [
        ([], "no utterances"),
        (UTTERANCES * 2, "two utterances"),
        ([Utterance("a b", Path("a.wav"), "", "a")], "without spaces"),
    ],
)
def test_bad_utterances_leave_the_directory_as_it_was(folder, utterances, message):
    with pytest.raises(InputError, match=message):
        write_data_dir(folder, utterances)
    assert read_data_dir(folder) == UTTERANCES

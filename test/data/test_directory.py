from pathlib import Path

import pytest

from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.utterances import Utterance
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
    assert read_data_dir(folder).utterances == UTTERANCES


def test_files_as_people_save_them_read_the_same(folder):
    for name in ("text", "wav.scp", "utt2spk"):
        lines = [line.replace(" ", "\t ", 1) + " " for line in (folder / name).read_text().splitlines()]
        (folder / name).write_bytes("\r\n\r\n".join(reversed(lines)).encode("utf-8-sig"))
    assert read_data_dir(folder).utterances == UTTERANCES


@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("text", "1_3 AGAIN", ("1_3", "duplicate_id", "dropped", "text:4 give this id different values")),
        ("text", "1_3  TWO", ("1_3", "duplicate_id", "fixed", "text:4 are the same; counted once")),
        ("wav.scp", "9_9 /d.wav", ("9_9", "no_text", "dropped", "text has no line for it")),
    ],
)
def test_a_flaw_in_the_tables_is_a_finding_with_its_line(folder, name, line, expected):
    with (folder / name).open("a") as file:
        file.write(line)
    corpus = read_data_dir(folder)
    empty, flaw = corpus.findings
    assert (empty.utt, empty.reason, empty.detail) == (
        "1_2",
        "empty_text",
        f"{folder}/text:2 has no transcript",
    )
    assert (flaw.utt, flaw.reason, flaw.action) == expected[:3]
    assert flaw.detail.endswith(expected[3])
    assert (flaw.utt in [utterance.id for utterance in corpus.utterances]) == (flaw.action == "fixed")


@pytest.mark.parametrize(
    ("line", "message"), [("1_2 rec 0", "segments:1 should be"), ("1_2 rec 0 1,5", "is '1,5'")]
)
def test_a_segment_that_cannot_be_understood_is_refused(folder, line, message):
    (folder / "segments").write_text(line)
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
    assert read_data_dir(folder).utterances == UTTERANCES

import pytest

from ballast.data.corpus.tables import read_table
from support import ROOT, refusal, run

UTTS = ["a-1", "a-2", "a-3", "b-1", "b-2", "c-1"]


def tool(name, *args, check=run):
    return check(ROOT / f"utils/{name}.sh", *args)


def ids(folder):
    return list(read_table(folder / "text"))


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "my data"
    folder.mkdir()
    for name, lines in {
        "text": [f"{utt} HELLO" for utt in UTTS],
        "utt2spk": [f"{utt} {utt[0]}" for utt in UTTS],
        "segments": [f"{utt} rec-{utt[0]} {utt[2]} 9" for utt in UTTS],
        "utt2dur": [f"{utt} {13 - 2 * int(utt[2])}" for utt in UTTS],
        "wav.scp": [f"rec-{speaker} cat {speaker}.wav |" for speaker in "abc"],
        "spk2gender": [f"{speaker} f" for speaker in "abc"],
    }.items():
        (folder / name).write_text("\n".join(reversed(lines)))
    return folder


def test_fix_mends_what_validate_refuses_and_loses_nothing(data):
    assert "6 utterances, 3 speakers" in tool("validate_data_dir", "--no-feats", data).stdout
    (data / "wav.scp").write_text("rec-b b.wav\nrec-a a.wav\nrec-unused u.wav\n")
    assert "wav.scp lacks c-1 (1 incomplete in all)" in tool("validate_data_dir", data, check=refusal)
    original = (data / "text").read_text() + "\na-1 HELLO\na-2 OTHER"
    (data / "text").write_text(original)
    assert "kept 4 of 6 utterances, without a-2, c-1" in tool("fix_data_dir", data).stdout
    tool("fix_data_dir", data)
    assert (data / "spk2utt").read_text() == "a a-1 a-3\nb b-1 b-2\n"
    assert (data / "wav.scp").read_text() == "rec-a a.wav\nrec-b b.wav\n"
    assert (data / ".backup/text").read_text() == original
    assert "4 utterances" in tool("validate_data_dir", data).stdout


@pytest.mark.parametrize(
    ("options", "count", "expected"),
    [
        ([], 2, ["a-2", "b-2"]),
        (["--first"], 2, ["a-1", "a-2"]),
        (["--last"], 1, ["c-1"]),
        (["--shortest"], 1, ["a-3"]),
        (["--speakers"], 2, ["b-1", "b-2"]),
        (["--per-spk"], 1, ["a-2", "b-2", "c-1"]),
    ],
)
def test_subset(data, tmp_path, options, count, expected):
    tool("subset_data_dir", *options, data, count, tmp_path / "out")
    assert ids(tmp_path / "out") == expected
    assert set(read_table(tmp_path / "out/spk2gender")) == {utt[0] for utt in expected}
    assert set(read_table(tmp_path / "out/wav.scp")) == {f"rec-{utt[0]}" for utt in expected}


@pytest.mark.parametrize(("option", "expected"), [("--spk-list", ["b-1", "b-2"]), ("--utt-list", ["c-1"])])
def test_subset_by_a_list(data, tmp_path, option, expected):
    (tmp_path / "list").write_bytes(b"b\r\nc-1 and more\r\n")
    tool("subset_data_dir", option, tmp_path / "list", data, tmp_path / "out")
    assert ids(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("options", "name", "parts"),
    [
        ([], "split3", [UTTS[:3], UTTS[3:5], UTTS[5:]]),
        (["--per-utt"], "split3utt", [UTTS[:2], UTTS[2:4], UTTS[4:]]),
    ],
)
def test_combine_undoes_split(data, tmp_path, options, name, parts):
    tool("split_data", *options, data, 3)
    folders = [data / name / str(number) for number in (1, 2, 3)]
    assert list(map(ids, folders)) == parts
    tool("combine_data", tmp_path / "out", *folders)
    for table in ("text", "segments", "wav.scp", "utt2spk", "utt2dur", "spk2gender"):
        assert read_table(tmp_path / "out" / table) == read_table(data / table)


def test_combine_gives_segments_to_a_source_without_them_and_refuses_clashes(data, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    (other / "text").write_text("z HI\n")
    (other / "wav.scp").write_text("z z.wav\n")
    tool("combine_data", tmp_path / "out", data, other)
    assert read_table(tmp_path / "out/segments")["z"] == "z 0 -1"
    (other / "text").write_text("a-1 HI\n")
    assert "a-1 in text" in tool("combine_data", tmp_path / "out", data, other, check=refusal)


def test_impossible_requests_are_refused(data, tmp_path):
    assert "only 6 utterances" in tool("subset_data_dir", data, 7, tmp_path / "out", check=refusal)
    assert "which is its input" in tool("subset_data_dir", data, 1, data, check=refusal)
    assert "--per-utt" in tool("split_data", data, 4, check=refusal)
    assert "neither wav.scp nor feats.scp" in tool("validate_data_dir", tmp_path, check=refusal)


def test_kaldis_flags_allow_a_directory_without_text_or_audio(data):
    (data / "text").unlink()
    assert "give --no-text" in tool("validate_data_dir", data, check=refusal)
    assert "6 utterances" in tool("validate_data_dir", "--no-text", "--no-feats", data).stdout
    (data / "wav.scp").unlink()
    assert "give --no-wav --no-feats" in tool("validate_data_dir", "--no-text", data, check=refusal)
    assert "6 utterances" in tool("validate_data_dir", "--no-text", "--no-feats", "--no-wav", data).stdout


def test_combining_says_when_it_drops_repeats(data, tmp_path):
    assert "list a-1, a-2, a-3 and 3 more alike" in tool("combine_data", tmp_path / "out", data, data).stderr

"""Every kind of source, clean and as people save it."""

import csv
import gzip
import io
import json
import random
import re

import kaldiio
import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet

from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.joining import join_corpora
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.utterances import Corpus, Utterance
from ballast.errors import InputError
from support import ballast, hum, hum_utterances, read_jsonl

SPOKEN = ['"LOW", she said; ÉTÉ', "MID"]


def kaldi(items):
    return "d", {
        "d/text": [f"{u.id} {text}" for u, text in items],
        "d/wav.scp": [f"{u.id} {u.audio}" for u, _ in items],
        "d/utt2spk": [f"{u.id} {u.speaker}" for u, _ in items],
    }


def kaldi_pipes_and_segments(items):
    return "d", {
        "d/text": [f"{u.id} {text}" for u, text in items],
        "d/wav.scp": [f"r-{u.id} cat '{u.audio}' |" for u, _ in items],
        "d/segments": [f"{u.id} r-{u.id} 0.01 -1" for u, _ in items],
    }


def kaldi_features(items):
    ark, scp = items[0][0].audio.with_name("feats.ark"), io.StringIO()
    kaldiio.save_ark(
        str(ark), {u.id: np.random.default_rng(0).normal(size=(150, 5)) for u, _ in items}, scp=scp
    )
    return "d", {
        "d/text": [f"{u.id} {text}" for u, text in items],
        "d/feats.scp": scp.getvalue().splitlines(),
    }


def nemo(items):
    return "m.json", {
        "m.json": [json.dumps({"audio_filepath": str(u.audio), "text": text}) for u, text in items]
    }


def wenet(items):
    rows = [{"key": u.id, "wav": str(u.audio), "txt": text} for u, text in items]
    return "data.list", {"data.list": [json.dumps(row, ensure_ascii=False) for row in rows]}


def lhotse_sets(items):
    recordings = RecordingSet.from_recordings(Recording.from_file(u.audio) for u, _ in items)
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(u.id, u.id, 0, recordings[u.id].duration, text=text, speaker=u.speaker)
        for u, text in items
    )
    return recordings, supervisions


def lhotse_pair(items):
    names = ("d/recordings_x.jsonl", "d/supervisions_x.jsonl")
    return "d", {
        name: list(map(json.dumps, s.to_dicts())) for name, s in zip(names, lhotse_sets(items), strict=True)
    }


def lhotse_cuts(items):
    return "cuts.jsonl", {
        "cuts.jsonl": list(map(json.dumps, CutSet.from_manifests(*lhotse_sets(items)).to_dicts()))
    }


def spreadsheet(items, separator=",", header=("path", "text", "speaker"), name="list.csv", **options):
    text = io.StringIO()
    rows = [(u.audio, transcript, u.speaker) for u, transcript in items]
    csv.writer(text, delimiter=separator, **options).writerows([header, *rows])
    return name, {name: text.getvalue().splitlines()}


def common_voice(items):
    rows = [f"{u.speaker}\t{u.audio}\t{text}\t2" for u, text in items]
    return "train.tsv", {"train.tsv": ["client_id\tpath\tsentence\tup_votes", *rows]}


def folder(items):
    return "my audio", {f"my audio/{u.id}.txt": [text] for u, text in items}


FORMATS = [kaldi, kaldi_pipes_and_segments, kaldi_features, nemo, wenet, lhotse_pair, lhotse_cuts]
FORMATS += [spreadsheet, common_voice, folder]


@pytest.fixture
def items(tmp_path):
    utterances = hum_utterances(tmp_path / "my audio", "x", 6)
    return [(utterance, SPOKEN[index % 2]) for index, utterance in enumerate(utterances)]


def audit(root, form, untidy=False):
    source, files = form
    for name, lines in files.items():
        head = lines[:1] if name.endswith("sv") else []
        body = lines[len(head) :]
        if untidy:
            random.Random(name).shuffle(body)
            body = [
                line.replace(" ", " \t", 1) + " " if "{" not in line and not head else line for line in body
            ]
        content = "\r\n\r\n".join([*head, *body]) if untidy else "\n".join([*head, *body, ""])
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content.encode("utf-8-sig" if untidy else "utf-8"))
    before = {
        path: path.read_bytes() for path in root.rglob("*") if path.is_file() and "out" not in path.parts
    }
    ballast(
        "audit",
        root / source,
        "--out",
        root / "out",
        "--subsampling",
        1,
        "--set",
        "features.sample_rate=8000",
    )
    assert all(path.read_bytes() == content for path, content in before.items())
    return {path.name: path.read_text() for path in (root / "out").iterdir()}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_output_however_it_was_saved(tmp_path, items, form):
    clean = audit(tmp_path, form(items))
    assert clean["text"] == "".join(sorted(f"{utterance.id} {text}\n" for utterance, text in items))
    assert audit(tmp_path, form(items), untidy=True) == clean


@pytest.mark.parametrize(
    "options",
    [
        {"separator": ";"},
        {"separator": "\t"},
        {"separator": "\t", "name": "list.TSV"},
        {"separator": "|", "quoting": csv.QUOTE_ALL},
        {"header": ("Audio Path", " TRANSCRIPT", "Speaker_ID")},
    ],
)
def test_separators_and_spellings_of_the_header_make_no_difference(tmp_path, items, options):
    assert audit(tmp_path, spreadsheet(items, **options)) == audit(tmp_path, spreadsheet(items))


def test_lhotse_segments_and_channels_are_the_audio_that_lhotse_reads(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.random.default_rng(0).normal(0, 0.1, (24000, 2)), 8000)
    recording = Recording.from_file(tmp_path / "call.wav")
    turns = [SupervisionSegment(f"t{n}", "call", 0.5 + n, 0.75, channel=n, text="HI") for n in (0, 1)]
    cuts = CutSet.from_manifests(
        RecordingSet.from_recordings([recording]), SupervisionSet.from_segments(turns)
    )
    cuts = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    (cuts + cuts.perturb_speed(1.1)).to_file(tmp_path / "cuts.jsonl.gz")
    ballast("audit", tmp_path / "cuts.jsonl.gz", "--out", tmp_path / "out", "--set", "audit.max_drop_share=1")
    for utterance, cut in zip(read_source(tmp_path / "out").utterances, cuts, strict=True):
        np.testing.assert_array_equal(
            read_audio(utterance.audio, utterance.segment).samples, cut.load_audio()[0]
        )
    assert [f["reason"] for f in read_jsonl(tmp_path / "out/findings.jsonl")].count("unsupported") == 2


def test_relative_paths_offsets_and_clashing_names(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "my take.wav", hum(["LOW"] * 4), 8000)
    rows = [{"audio_filepath": "a\\my take.wav", "text": 1, "offset": 0.25, "duration": 0.5}]
    rows += [{"audio_filepath": "b/my take.wav", "text": "2", "duration": 9}]
    (tmp_path / "m.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    first, second = read_source(tmp_path / "m.jsonl.gz").utterances
    assert (first.id, first.text, read_audio(first.audio, first.segment).seconds) == (
        "a-my_take.wav-00000250",
        "1",
        0.5,
    )
    assert (second.id, second.audio, second.stated_seconds) == (
        "b-my_take.wav",
        tmp_path / "b/my take.wav",
        9,
    )


def test_a_plain_path_never_reaches_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("$(touch made); x.wav", "y; touch made |"):
        soundfile.write(tmp_path / name, hum(["LOW"]), 8000, format="WAV")
    (tmp_path / "list.csv").write_text("id,path,text\na,$(touch made); x.wav,A\nb,y; touch made |,B\n")
    ballast("audit", "list.csv", "--out", "once")
    ballast("step", "import", *(f"--{name}=list.csv" for name in ("train", "dev", "test")), "data")
    ballast("audit", "data/train", "--out", "twice")
    assert (tmp_path / "once/text").read_text() == (tmp_path / "twice/text").read_text() == "a A\n"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "clip,line\na.wav,hello\n", "a.csv:1 has no audio path among its columns (clip, line)"),
        ("a.csv", "path,line\na.wav,hello\n", '--set "source.columns={line: text}"'),
        ("a.csv", "path,text\na.wav,hello, you\n", "a.csv:2 has 3 columns"),
        ("a.csv", 'path,text\n\na.wav,"hello, you\nb.wav,you\n', "a.csv:3 has a stray quotation mark"),
        ("a.csv", "path,text\n,hello\n", "a.csv:2 has no audio path"),
        ("a.csv", "path,text\n", "no utterance"),
        ("a.json", '{"wav": "a.wav", "txt": "a"}\n{"wav": "b', "a.json:2 is not JSON"),
        ("a.json", '{"wav": "a.wav", "said": "a"}', "no transcript among its columns (wav, said)"),
        ("supervisions.jsonl", '{"id": "a", "recording_id": "a"}', "with 'recordings', beside it"),
        ("a.json", '[{"wav": "a.wav", "txt": "a"},\n3]', "entry 2 of"),
        ("a.json", '{"a": {"wav": "a.wav", "txt": "a"},\n"a": {"wav": "b.wav"}}', "two entries called a"),
        ("a.xlsx", "", "is a workbook; save its sheet as 'CSV UTF-8'"),
        ("a.tar.gz", "", "is an archive; unpack it"),
        ("data.list", "shards/shards_000.tar\n", "lists tar archives; unpack them"),
        ("a.parquet", "PAR1", "is not a whole Parquet file"),
        ("a.bin", "", "cannot tell what"),
    ],
)
def test_an_ambiguous_file_gets_a_message_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=re.escape(message)):
        read_source(tmp_path / name)


def test_sources_that_cannot_be_joined_are_refused(tmp_path):
    heard = Utterance("a", tmp_path / "a.wav", "YES", "a")
    for other, message in [
        (Utterance("a", tmp_path / "a.wav", "NO", "a"), "give a different transcripts"),
        (Utterance("b", None, "NO", "b", features="b.ark:2"), "one has audio and .*other only features"),
    ]:
        with pytest.raises(InputError, match=message):
            join_corpora({tmp_path / "one": Corpus([heard]), tmp_path / "other": Corpus([other])})

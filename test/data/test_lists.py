"""Lists as other toolkits and spreadsheets write them, and what their columns mean."""

import io
import json
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from ballast.config.files import load_config
from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.sources.reading import Reading
from ballast.errors import InputError
from support import ballast, hum, read_jsonl

NOISE = np.random.default_rng(0).normal(0, 0.1, (8000 * 70, 2))


@pytest.fixture
def read(tmp_path):
    soundfile.write(tmp_path / "long.wav", NOISE[:, 0], 8000)
    soundfile.write(tmp_path / "call.wav", NOISE[:8000], 8000)
    for name in "ab":
        soundfile.write(tmp_path / f"{name}.wav", NOISE[:8000, 0], 8000)

    def read(content, name="list.csv", settings=""):
        (tmp_path / name).write_bytes(content.encode())
        return read_source(tmp_path / name, Reading(load_config(None, settings).source))

    return read


def spans(corpus):
    return [(u.segment.start, u.segment.end) if u.segment else None for u in corpus.utterances]


def said(corpus):
    return [(utterance.audio.name, utterance.text) for utterance in corpus.utterances]


def reasons(corpus):
    return sorted((finding.reason, finding.action) for finding in corpus.findings)


@pytest.mark.parametrize(
    ("header", "first", "second", "settings"),
    [
        ("start_time;end_time", "0;1.5", "61.25;63", ""),
        ("Begin;Stop", "0;1,5", "61,25;63", ""),
        ("start (ms);endMs", "0;1500", "61250;63000", ""),
        ("start_sample;end_sample", "0;12000", "490000;504000", ""),
        ("offset;duration_ms", "0;1500", "61.25;1750", ""),
        ("duration;start;stop", "1.5;0;12000", "1.75;490000;504000", ""),
        ("duration;start;end", "1.5;0;1500", "1.75;61250;63000", ""),
        ("start;end", "0:00;0:01.5", "00:01:01,250;1:03", ""),
        ("von;bis", "0;1500", "61250;63000", "source.columns={von: start_ms, 4: end_ms}"),
    ],
)
def test_times_under_any_name_and_in_any_unit(read, header, first, second, settings):
    corpus = read(f"id;path;{header};text\na;long.wav;{first};x\nb;long.wav;{second};y\n", settings=settings)
    assert (spans(corpus), corpus.findings) == ([(0, 1.5), (61.25, 63)], [])


def test_times_that_say_where_a_clip_was_cut_from_are_not_applied_again(read):
    corpus = read("path,begin_time,end_time,text\na.wav,0.4,1.4,x\nb.wav,300,301,y\nlong.wav,2,3,z\n")
    assert spans(corpus) == [None, None, (2, 3)]


@pytest.mark.parametrize("column", ["t_from", "segStart", "track", "start_time"])
def test_a_column_that_may_cut_the_audio_is_never_ignored_in_silence(read, capsys, column):
    content = f"path,text,{column},gender\na.wav,x,2024-05-01,f\n"
    assert reasons(read(content)) == [("unused_column", "kept")]
    assert f"({column})" in capsys.readouterr().err
    assert not read(content, settings=f"source.columns={{{column}: ignore}}").findings


def test_rows_that_share_a_file_without_times_are_questioned(read, tmp_path):
    rows = [
        "1,long.wav,good morning",
        "2,long.wav,how are you",
        "3,a.wav,the cat sat",
        "4,a.wav,the cat sits",
    ]
    corpus = read("\n".join(["id,path,text", *rows]))
    assert reasons(corpus) == [("shared_audio", "dropped")] * 2 + [("shared_audio", "kept")] * 2
    assert [utterance.id for utterance in corpus.utterances] == ["3", "4"]
    with pytest.raises(InputError, match="name the columns of their times"):
        ballast("audit", tmp_path / "list.csv", "--out", tmp_path / "out")


@pytest.mark.parametrize("sides", ["0 1", "1 2", "A B", "left R", "0.0 1.0"])
def test_channels_however_they_are_counted(read, sides):
    left, right = sides.split()
    corpus = read(f"path,channel,text\ncall.wav,{left},x\ncall.wav,{right},y\na.wav,{right},mono\n")
    mono, *both = corpus.utterances
    assert mono.segment is None
    for channel, utterance in enumerate(both):
        samples = read_audio(utterance.audio, utterance.segment).samples
        np.testing.assert_allclose(samples, NOISE[:8000, channel], atol=1e-4)


def test_a_channel_that_could_be_either_is_asked_about(read):
    with pytest.raises(InputError, match="may count channels from 0 or from 1"):
        read(content := "path,channel,text\ncall.wav,1,x\n")
    assert (
        read(content, settings="source.columns={channel: channel_from_1}").utterances[0].segment.channel == 0
    )
    with pytest.raises(InputError, match="did you mean channel_from_1"):
        read(content, settings="source.columns={channel: channel_form_1}")


def test_a_bad_cell_costs_at_most_its_own_row(read):
    corpus = read("path,start,duration,text\na.wav,,n/a,x\nlong.wav,0,1,y\nlong.wav,soon,1,z\n")
    assert [utterance.text for utterance in corpus.utterances] == ["x", "y"]
    assert reasons(corpus) == [("bad_cell", "fixed"), ("bad_segment", "dropped")]


@pytest.mark.parametrize("separator", "|\t,;")
def test_a_quotation_across_rows_merges_nothing_and_a_quoted_line_break_splits_nothing(read, separator):
    for rows, texts in [
        ('a.wav|"one\nb.wav|two"', ['"one', 'two"']),
        ('a.wav|"one\nmore"\nb.wav|"t|o"', ["one more", f"t{separator}o".replace("\t", " ")]),
    ]:
        assert [text for _, text in said(read(f"path|text\n{rows}\n".replace("|", separator)))] == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "a|No. 1, he said|one two three\nb|4|four\n"),
        ("list.csv", "sep=;\n# made in May, by hand\na.wav;one two three\nb.wav;four\n"),
        ("train.txt", "a.wav|ann|one two three\nb.wav|bob|four\n"),
        ("train.list", "a.wav|one two three|0\nb.wav|four|1\n"),
        ("list.tsv", "one two three\ta.wav\nfour\tb.wav\n"),
        ("list.csv", 'a.wav,"one two three"\nb.wav,four\n'),
        ("list.csv", "path,text\ra.wav,one two three\rb.wav,four\r"),
        ("list.csv", "path,text\r\r\na.wav,one two\rthree\r\r\nb.wav,four\r\r\n"),
        ("list.csv", "ID,wav,wrd\n1,$data_root/a.wav,one two three\n2,.\\b.wav,four\n"),
        ("list.json", '[{"path": "a.wav", "text": "one two three"}, {"path": "b.wav", "text": "four"}]'),
        ("list.json", '{"data": [\n{"wav": "a", "txt": "one two three"},\n{"wav": "b", "txt": "four"}]}'),
        (
            "list.json",
            '{"1": {"wav": "{data_root}/a.wav", "words": "one two three"}, '
            '"2": {"wav": "b.wav", "words": "four"}}',
        ),
        (
            "list.jsonl",
            '{"audio": {"path": "a.wav"}, "text": "one two three"}\n{"audio": "b.wav", "text": "four"}',
        ),
    ],
)
def test_lists_of_other_toolkits(read, name, content):
    assert said(read(content, name)) == [("a.wav", "one two three"), ("b.wav", "four")]


def test_json_on_one_long_line_and_speechbrains_stretches(read):
    entry = {"wav": {"file": "long.wav", "start": 8000, "stop": 12000}, "words": "x", "note": "." * 1_100_000}
    assert spans(read(json.dumps({"a": entry}), "list.json")) == [(1, 1.5)]


def test_a_transcript_file_that_cannot_be_read_costs_its_own_row(read, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    (tmp_path / "b.txt").write_bytes("été".encode("cp1252"))
    corpus = read("path,text_filepath\na.wav,a.txt\nb.wav,b.txt\nlong.wav,none.txt\n")
    assert said(corpus) == [("a.wav", "one two")]
    assert "b.txt:1 is not UTF-8" in corpus.findings[0].detail
    assert reasons(corpus) == [("bad_text", "dropped")] * 2


@pytest.mark.parametrize(("on_disk", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_paths_in_another_unicode_form_or_with_backslashes(read, tmp_path, on_disk, listed):
    (path := tmp_path / "é" / unicodedata.normalize(on_disk, "ñ.wav")).parent.mkdir()
    path.write_bytes((tmp_path / "a.wav").read_bytes())
    written = unicodedata.normalize(listed, "é\\ñ.wav")
    assert read(f"path,text\n{written},x\n").utterances[0].audio == path
    (tmp_path / "text").write_text("a x\rmore\nb y\n")
    (tmp_path / "wav.scp").write_text(f"a {written}\nb long.wav,1.5,2\n")
    corpus = read_source(tmp_path)
    assert (said(corpus), spans(corpus)) == ([(path.name, "x more"), ("long.wav", "y")], [None, (1.5, 2)])


def test_parquet_with_its_audio_inside_outlives_a_second_audit(tmp_path):
    (tmp_path / "set").mkdir()
    for shard, word in enumerate(["LOW", "MID"]):
        soundfile.write(sound := io.BytesIO(), hum([word]), 8000, format="FLAC")
        rows = [
            {
                "file": "/gone/a.flac",
                "audio": {"bytes": sound.getvalue(), "path": "../../a.flac"},
                "sentence": word,
            }
        ]
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows), tmp_path / f"set/train-0000{shard}.parquet"
        )
    for source, out in [("set", "out"), ("set", "out"), ("out", "again")]:
        ballast("audit", tmp_path / source, "--out", tmp_path / out)
    corpus = read_source(tmp_path / "again")
    assert [utterance.text for utterance in corpus.utterances] == ["LOW", "MID"]
    assert all(utterance.audio.is_relative_to(tmp_path / "out_audio") for utterance in corpus.utterances)
    (tmp_path / "set/test-00000.parquet").touch()
    with pytest.raises(InputError, match="several data sets"):
        read_source(tmp_path / "set")


def test_weights_repeat_training_utterances_after_the_other_sets_are_held_out(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(
            "path,text\n" + "".join(f"{name}{n}.wav,x\n" for n in range(40))
        )
    sources = [f"--train={tmp_path}/{name}.csv" for name in "ab"]
    ballast("step", "import", *sources, "--train-weights", "2 5", tmp_path / "data")
    train, *others = (read_source(tmp_path / "data" / name).utterances for name in ("train", "dev", "test"))
    for name, weight in [("a", 1), ("b", 2.5)]:
        own = [utterance.audio for utterance in train if utterance.id[0] == name]
        assert len(own) == int(weight * len(set(own)))
    assert not {utterance.audio for utterance in train} & {item.audio for part in others for item in part}
    for weights in ("1", "1 0", "1 x", "1 1000"):
        with pytest.raises(InputError, match="--train-weights"):
            ballast("step", "import", *sources, "--train-weights", weights, tmp_path / "data")


def test_what_a_list_was_questioned_about_reaches_the_audit_of_its_data_directory(read, tmp_path):
    read("path,text,track\na.wav,x,3\n")
    ballast(
        "step",
        "import",
        *(f"--{name}={tmp_path}/list.csv" for name in ("train", "dev", "test")),
        tmp_path / "d",
    )
    ballast("audit", tmp_path / "d/train", "--out", tmp_path / "out")
    assert "unused_column" in [finding["reason"] for finding in read_jsonl(tmp_path / "out/findings.jsonl")]

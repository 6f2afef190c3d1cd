import json
import re
import unicodedata

import numpy as np
import pytest
import soundfile
import torch

from ballast.data.corpus.sources.timed import read_cues
from ballast.data.corpus.tables import read_transcripts
from ballast.decode import formats
from ballast.errors import InputError
from ballast.transcription import BadAudio, Transcriber, Word
from support import ROOT, TONES, ballast, decode, hum, run

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(("rate", "name"), [(8000, "a.wav"), (22050, "a.flac")])
def test_long_audio_loses_and_repeats_no_word_and_keeps_time(trained, tmp_path, rate, name):
    random, pieces, said, starts = np.random.default_rng(0), [hum([], rate)], [], [0.1]
    while starts[-1] < 310:  # past the limit of an utterance
        said.append(random.choice(list(TONES)))
        pieces.append(hum(said[-1:], rate, seed=len(said))[rate // 10 :])
        starts.append(starts[-1] + len(pieces[-1]) / rate)
    soundfile.write(tmp_path / name, np.concatenate(pieces), rate)
    transcript = Transcriber(trained.exp)(tmp_path / name)
    assert transcript.text.split() == [word.text for word in transcript.words] == said
    for word, start, end in zip(transcript.words, starts, starts[1:], strict=False):
        assert start - 0.2 < word.start < word.end < end + 0.1
        assert 0.3 < word.confidence <= 1


def test_a_long_file_that_breaks_off_is_named(trained, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000 * 80), 8000)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes()[: 16000 * 40])
    with pytest.raises(BadAudio, match="holds 50% of the audio"):
        Transcriber(trained.exp)(tmp_path / "a.wav")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    pause = np.random.default_rng(0).normal(0, 0.003, 8000 * 2)
    soundfile.write(
        tmp_path / "in/my talk.WAV", np.concatenate([hum(["LOW", "MID"]), pause, hum(["HIGH"])]), 8000
    )
    soundfile.write(tmp_path / "in/deep/b.flac", hum(["MID"]), 8000)
    (tmp_path / "in/notes.txt").write_text("not audio")
    return tmp_path / "in"


def test_a_folder_as_json_and_as_ctm(trained, folder, capsys):
    ballast("transcribe", trained.exp, folder, "--format", "json")
    talk, other = map(json.loads, capsys.readouterr().out.splitlines())
    assert (talk["text"], other["audio"]) == ("LOW MID HIGH", str(folder / "deep/b.flac"))
    ballast("transcribe", trained.exp, folder, "--format", "ctm")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [(row[0], float(row[2]), row[4]) for row in rows[:3]] == [
        ("my_talk", w["start"], w["text"]) for w in talk["words"]
    ]


def test_subtitles_break_at_pauses_and_overwrite_nothing(trained, folder):
    ballast("transcribe", trained.exp, folder, "--format", "srt", "--out", folder)
    times = r"00:00:0{},\d\d\d --> 00:00:0\d,\d\d\d"
    cues = f"1\n{times.format(0)}\nLOW MID\n\n2\n{times.format('[23]')}\nHIGH\n\n"
    assert re.fullmatch(cues, (folder / "my talk.srt").read_text())
    assert "MID" in (folder / "deep/b.srt").read_text()
    with pytest.raises(InputError, match="as it exists"):
        ballast("transcribe", trained.exp, folder, "--format", "srt", "--out", folder)


def test_the_manuals_three_lines(trained, tmp_path, monkeypatch, capsys):
    (tmp_path / "exp").symlink_to(trained.root / "exp")
    soundfile.write(tmp_path / "talk.wav", hum(["MID", "LOW"]), 8000)
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/model.md").read_text(), re.S)[0], {})
    assert capsys.readouterr().out == "MID LOW\n"


@pytest.mark.k2
def test_the_search_has_the_runs_beam_and_graph(trained, tmp_path, monkeypatch):
    import k2

    recipe, beams, search = trained.copy_to(tmp_path / "work"), [], k2.intersect_dense_pruned
    recipe.train("train.epochs=12 decode.beam=31")
    recipe.make_graph()
    soundfile.write(tmp_path / "a.wav", hum(["MID", "LOW"]), 8000)
    monkeypatch.setattr(
        k2, "intersect_dense_pruned", lambda *a, **o: beams.append(o["search_beam"]) or search(*a, **o)
    )

    def transcribe():
        return Transcriber(recipe.exp / "final", graph=recipe.data / "graph")(tmp_path / "a.wav").text, beams[
            -1
        ]

    assert transcribe() == ("MID LOW", 31)
    decode(recipe, recipe, "dev", overrides="decode.beam=42 decode.word_penalties=[0]", graph=True)
    ballast("step", "lang", *recipe.options("tokens.kind=char"), recipe.data / "train", recipe.data / "lang")
    recipe.make_graph("tokens.kind=char")  # for another experiment
    assert transcribe() == ("MID LOW", 42)


def test_arrays_in_any_usual_form_and_batches_give_what_files_give(trained, tmp_path):
    samples, transcribe = hum(["MID", "LOW"]), Transcriber(trained.exp)
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    expected, stereo = transcribe(tmp_path / "a.wav"), np.stack([samples] * 2)
    for array in (samples, samples.tolist(), torch.tensor(samples), stereo, stereo.T):
        assert transcribe(array, 8000) == expected
    assert transcribe((hum(["MID", "LOW"], 22050) * 32767).astype(np.int16), 22050).text == "MID LOW"
    mixed = [hum(["HIGH"] * 120), tmp_path / "a.wav", np.zeros(0), hum(["LOW", "HIGH", "MID"])]
    assert transcribe.batch(mixed, 8000) == [transcribe(audio, 8000) for audio in mixed]
    with pytest.raises(InputError, match="needs its rate"):
        transcribe(samples)
    for array, cause in [
        (samples * 32767, "within ±1"),
        (samples * np.nan, "NaN"),
        (np.ones((9, 99)), "shape"),
    ]:
        with pytest.raises(BadAudio, match=cause):
            transcribe(array, 8000)


def test_words_cover_their_sound(trained):
    random, pieces, spans = np.random.default_rng(0), [], []
    for word in ["LOW", "HIGH", "MID", "MID"]:
        start = sum(map(len, pieces)) / 8000 + 0.4
        pieces += [random.normal(0, 0.003, 2400), hum([word], seed=len(spans))]
        spans.append((start, start + len(pieces[-1]) / 8000 - 0.2))
    words = Transcriber(trained.exp)(np.concatenate(pieces), 8000).words
    np.testing.assert_allclose([(word.start, word.end) for word in words], spans, atol=0.03)


def test_standard_input_a_list_and_a_data_directory(trained, prepared, tmp_path, capsys):
    soundfile.write(tmp_path / "a.flac", hum(["MID", "LOW"]), 8000)
    with (tmp_path / "a.flac").open("rb") as file:
        assert run("ballast", "transcribe", trained.exp, "-", stdin=file).stdout == "-\tMID LOW\n"
    (tmp_path / "list.txt").write_text("a.flac\n")
    (tmp_path / "list.csv").write_text("id,path,start\n../up,a.flac,0.35\n")
    ballast("transcribe", trained.exp, tmp_path / "list.txt", tmp_path / "list.csv")
    assert capsys.readouterr().out == "a\tMID LOW\n../up\tLOW\n"
    ballast(
        "transcribe", trained.exp, prepared.data / "test", tmp_path / "list.csv", "--out", tmp_path / "out"
    )
    found = {path.stem: path.read_text().strip() for path in (tmp_path / "out").iterdir()}
    assert found == read_transcripts(prepared.data / "test/text") | {"_up": "LOW"}
    with pytest.raises(InputError, match=r"--set decode\.beam has no effect here"):
        ballast("transcribe", trained.exp, tmp_path / "list.csv", "--set", "decode.beam=5")


@pytest.mark.parametrize("form", ["srt", "vtt", "textgrid"])
def test_markup_in_words_stays_text(tmp_path, form):
    texts = ["R&D", "<i>", "{\\an8}", "&amp;", '"-->"']
    words = [Word(text, 1 + place, 1.5 + place, 1) for place, text in enumerate(texts)]
    lines = (
        formats.textgrid_lines(words, 9) if form == "textgrid" else getattr(formats, f"{form}_lines")(words)
    )
    (path := tmp_path / f"a.{form}").write_text("\n".join(lines))
    shown = " ".join(cue.text for cue in read_cues(path, ()))
    assert unicodedata.normalize("NFKC", shown).replace("\u2060", "").split() == texts
    assert ("R&D" in path.read_text()) == (form != "vtt")

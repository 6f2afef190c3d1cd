"""`ballast audit` on a corpus with one fault of every kind planted in it."""

import base64
import io
import re
import shlex
from html.parser import HTMLParser

import kaldiio
import numpy as np
import pytest
import soundfile

from ballast.config.schema import TextConfig, TokenConfig
from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.data.corpus.utterances import Utterance
from ballast.errors import InputError
from ballast.text.lang import Lang
from support import ROOT, ballast, hum, hum_utterances, read_jsonl, refusal, run

# id: (reason, action, part of the detail)
FAULTS = {
    "repeats": ("unalignable", "dropped", "needs 5 frames (3 tokens + 2 repeats), has 4 at speed 1.0"),
    "essay": ("token_rate", "dropped", "5000 tokens in 3.00 s"),
    "one_letter": ("token_rate", "dropped", "1 tokens in 20.00 s"),
    "bare_id": ("empty_text", "kept", "/text:"),
    "twice": ("duplicate_id", "dropped", "/text:"),
    "cough": ("noise_only", "kept", "'[cough] <unk>' has no words"),
    "zeros": ("silent", "dropped", "samples are 0"),
    "nan": ("not_finite", "dropped", "1 of the samples"),
    "clipped": ("clipped", "kept", "% of its samples are at the limit"),
    "whisper": ("too_quiet", "kept", "dB below full scale"),
    "integers": ("too_loud", "dropped", "times full scale"),
    "cut_short": ("truncated", "dropped", "holds 50% of the audio"),
    "no_bytes": ("empty", "dropped", "has no bytes"),
    "<b>missing": ("unreadable", "dropped", "No such file"),
    "unlisted": ("no_audio", "dropped", "no audio is listed"),
    "untranscribed": ("no_text", "dropped", "has no line for it"),
    "stereo": ("converted", "fixed", "2 channels to 1"),
    "telephone": ("converted", "fixed", "8000 Hz to 16000 Hz"),
    "half_pipe": ("pipe_failed", "dropped", "exited with status 1: disk on fire"),
    "5ms_over": ("segment_clamped", "fixed", "ended 5 ms past"),
    "2s_over": ("bad_segment", "dropped", "of a recording of"),
    "wrong_dur": ("wrong_duration", "fixed", "listed as 99 s"),
}


def plant_faults(good, folder):
    """Writes a Kaldi directory by hand, with the 16 kHz utterances `good` and `FAULTS`."""
    folder.mkdir()
    model = max(good[:20], key=lambda utterance: len(utterance.text))
    speech = soundfile.read(model.audio)[0]
    speech, seconds = 0.5 * speech / np.abs(speech).max(), len(speech) / 16000
    audio = dict.fromkeys(FAULTS, speech) | {
        "repeats": speech[8000:10560],
        "essay": np.resize(speech, 3 * 16000),
        "one_letter": np.resize(speech, 20 * 16000),
        "zeros": 0 * speech,
        "nan": np.append(speech, np.nan),
        "clipped": np.clip(50 * speech, -1, 1),
        "whisper": speech / 300,
        "integers": speech * 32768,
        "stereo": np.stack([speech, speech], axis=1),
        "telephone": speech[::2],
    }
    paths = {utt: folder / f"{utt}.wav" for utt in FAULTS}
    for utt, samples in audio.items():
        soundfile.write(paths[utt], samples, 8000 if utt == "telephone" else 16000, subtype="FLOAT")
    paths["cut_short"].write_bytes(paths["cut_short"].read_bytes()[: 2 * len(speech) + 80])
    paths["no_bytes"].write_bytes(b"")
    paths["<b>missing"].unlink()
    half = (
        f"head -c {2 * len(speech)} {shlex.quote(str(paths['half_pipe']))}; echo disk on fire >&2; exit 1 |"
    )
    sources = paths | {"half_pipe": half} | {utterance.id: utterance.audio for utterance in good}
    texts = dict.fromkeys(FAULTS, model.text) | {utterance.id: utterance.text for utterance in good}
    texts |= {
        "repeats": "OOO",
        "essay": "LO" * 2500,
        "one_letter": "O",
        "bare_id": "",
        "cough": "[cough] <unk>",
    }
    texts["<b>missing"] = "</td><script>alert(1)</script>"
    del sources["unlisted"], texts["untranscribed"]
    ends = {"5ms_over": seconds + 0.005, "2s_over": seconds + 2}
    (folder / "text").write_text(
        "".join(f"{utt} {text}\n\n" for utt, text in [*texts.items(), ("twice", "LOW")])
    )
    (folder / "wav.scp").write_text("".join(f"{utt} {source}\n" for utt, source in sources.items()))
    (folder / "segments").write_text("".join(f"{utt} {utt} 0 {ends.get(utt, -1)}\n" for utt in sources))
    (folder / "utt2dur").write_text("wrong_dur 99\n")
    return folder


def findings_in(folder):
    return {(f["utt"], f["reason"]): f for f in read_jsonl(folder / "findings.jsonl")}


def assert_named(findings, utt):
    reason, action, detail = FAULTS[utt]
    assert findings[utt, reason]["action"] == action
    assert detail in findings[utt, reason]["detail"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root, good = tmp_path_factory.mktemp("planted"), []
    for index in range(40):
        words = np.random.default_rng(index).choice(["LOW", "MID", "HIGH"], 2 + index % 4)
        soundfile.write(root / f"{index}.wav", hum(words, rate=16000, seed=index), 16000)
        good.append(Utterance(f"good{index}", root / f"{index}.wav", " ".join(words), "s"))
    run("ballast", "audit", plant_faults(good, root / "src"), "--out", root / "out", "--nj", 2)
    return root


@pytest.mark.parametrize("utt", FAULTS)
def test_each_fault_is_named_and_dealt_with(planted, utt):
    assert_named(findings_in(planted / "out"), utt)
    assert (utt in read_transcripts(planted / "out/text")) == (FAULTS[utt][1] != "dropped")


def test_the_output_is_a_sound_data_directory_of_what_was_measured(planted, tmp_path):
    assert not [utt for utt, _ in findings_in(planted / "out") if utt.startswith("good")]
    kept = 40 + sum(action != "dropped" for _, action, _ in FAULTS.values())
    assert f"{kept} utterances" in run(ROOT / "utils/validate_data_dir.sh", planted / "out").stdout
    assert read_transcripts(planted / "out/text")["cough"] == ""
    assert float(read_table(planted / "out/utt2dur")["wrong_dur"]) == pytest.approx(
        soundfile.info(planted / "src/wrong_dur.wav").duration, abs=1e-6
    )
    ballast("audit", planted / "out", "--out", tmp_path / "again")
    assert not {"segment_clamped", "wrong_duration"} & {
        reason for _, reason in findings_in(tmp_path / "again")
    }
    assert (tmp_path / "again/segments").read_text() == (planted / "out/segments").read_text()


def test_one_job_gives_what_two_do(planted, tmp_path):
    ballast("audit", planted / "src", "--out", tmp_path / "out")
    for name in ("findings.jsonl", "report.html", "text", "segments"):
        assert (tmp_path / "out" / name).read_text() == (planted / "out" / name).read_text()


def test_stage_4_names_the_same_faults(planted, recipe):
    ballast(
        "step",
        "import",
        "--train",
        planted / "src",
        "--dev",
        planted / "out",
        "--test",
        planted / "out",
        recipe.data,
    )
    recipe.run_stages_2_to_4("tokens.kind=char features.sample_rate=16000")
    findings = findings_in(recipe.data / "train_clean")
    for utt in FAULTS:
        assert_named(findings, utt)
    assert str(planted / "src/text") in findings["bare_id", "empty_text"]["detail"]
    assert read_transcripts(recipe.data / "train_clean/text")["sp0.9-cough"] == ""


def test_one_setting_drops_clips_without_words(planted, tmp_path):
    ballast("audit", planted / "src", "--out", tmp_path / "out", "--set", "audit.wordless=drop")
    lost = read_transcripts(planted / "out/text").keys() - read_transcripts(tmp_path / "out/text").keys()
    assert lost == {"bare_id", "cough"}
    assert findings_in(tmp_path / "out")["cough", "noise_only"]["action"] == "dropped"


def test_a_wrong_reco2dur_is_overruled(tmp_path):
    write_data_dir(tmp_path / "src", hum_utterances(tmp_path / "audio", "x", 3))
    (tmp_path / "src/reco2dur").write_text("x0-00 0.01\n")
    ballast("audit", tmp_path / "src", "--out", tmp_path / "out")
    assert findings_in(tmp_path / "out")["x0-00", "wrong_duration"]["action"] == "fixed"
    assert len(read_transcripts(tmp_path / "out/text")) == 3


def test_a_mild_outlier_is_flagged_and_kept(tmp_path):
    soundfile.write(tmp_path / "slow.wav", hum(["LOW"] * 3), 8000)
    slow = Utterance("slow", tmp_path / "slow.wav", "LOW", "s")
    write_data_dir(tmp_path / "src", [slow, *hum_utterances(tmp_path / "audio", "x", 30)])
    ballast("audit", tmp_path / "src", "--out", tmp_path / "out")
    assert findings_in(tmp_path / "out")["slow", "token_rate"]["action"] == "kept"


def test_given_features_are_read_too(tmp_path):
    good = np.random.default_rng(0).normal(size=(40, 5)).astype(np.float32)
    matrices = {"a": good, "b": good, "nan": good * np.nan, "flat": 0 * good, "wide": np.tile(good, 2)}
    kaldiio.save_ark(str(tmp_path / "f.ark"), matrices, scp=str(tmp_path / "feats.scp"))
    with (tmp_path / "feats.scp").open("a") as file:
        file.write(f"slice f.ark:2[0:3]\nstray {tmp_path}/f.ark:7\n")
    (tmp_path / "text").write_text("".join(f"{utt} AB\n" for utt in [*matrices, "slice", "stray"]))
    ballast("audit", tmp_path, "--out", tmp_path / "out")
    expected = {"nan": "not_finite", "flat": "silent", "wide": "wrong_dimension", "slice": "unalignable"}
    assert set(findings_in(tmp_path / "out")) == {*expected.items(), ("stray", "unreadable")}


def test_the_report_needs_no_other_file_and_keeps_text_as_text(planted):
    page, tags = (planted / "out/report.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    names = [tag for tag, _ in tags]
    assert not {"script", "link", "img", "b"} & set(names)
    assert "&lt;script&gt;alert(1)" in page
    assert names.count("svg") == 4
    clips = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(clips) >= 8
    for clip in clips:
        assert (
            0
            < soundfile.info(
                io.BytesIO(base64.b64decode(clip.removeprefix("data:audio/wav;base64,")))
            ).duration
            <= 10
        )
    lost = sum(map(int, re.findall(r'dropped<td>\w+<td class="number">(\d+)', page)))
    assert lost == sum(action == "dropped" for _, action, _ in FAULTS.values())


def test_a_systematic_cause_stops_the_audit_until_the_threshold_is_raised(prepared, tmp_path):
    command = ["ballast", "audit", prepared.data / "train", "--out", tmp_path / "out", "--subsampling", 16]
    pattern = r"\d+% cannot be aligned with characters at subsampling 16; at subsampling 8, 8.3%; use --sub"
    assert re.search(pattern, refusal(*command))
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "ballast.json",
        "findings.jsonl",
        "report.html",
    ]
    command[-1] = 10
    refusal(*command)
    run(*command, "--set", "audit.max_drop_share=0.9")
    assert (tmp_path / "out/text").exists()


@pytest.mark.parametrize("kind", ["char", "bpe", "word"])
def test_a_tokenizer_of_another_case_is_named_with_its_cure(prepared, tmp_path, kind):
    Lang.train(TokenConfig(kind=kind), ["low mid high"], TextConfig()).save(tmp_path / "lang")
    command = ["audit", prepared.data / "train", "--out", tmp_path / "out", "--lang", tmp_path / "lang"]
    with pytest.raises(
        InputError,
        match=r"% of the tokens are <unk>, as the tokenizer lacks .*H.*; with text\.case=lower, 0%",
    ):
        ballast(*command)
    ballast(*command, "--set", "text.case=lower")
    assert "low" in (tmp_path / "out/text").read_text()


def test_characters_that_the_tokenizer_lacks_are_listed(prepared, tmp_path):
    Lang.train(TokenConfig(kind="char"), ["LOW HIGH"], TextConfig()).save(tmp_path / "lang")
    with pytest.raises(InputError, match="lacks M, D; learn the tokens from this text"):
        ballast("audit", prepared.data / "train", "--out", tmp_path / "out", "--lang", tmp_path / "lang")


def test_the_source_is_never_the_output(recipe):
    with pytest.raises(InputError, match="which is its input"):
        ballast("audit", recipe.data / "train", "--out", recipe.data / "train")


def test_real_speech_keeps_99_per_cent_with_and_without_planted_faults(corpora, tmp_path):
    run(ROOT / "local/an4.py", "prepare", corpora / "an4", tmp_path / "an4")
    run(ROOT / "local/librispeech.py", "mini", "prepare", corpora / "LibriSpeech", tmp_path / "libri")
    for name, size in [("an4", 1078), ("libri", 64)]:
        good = [
            u for part in ("train", "dev", "test") for u in read_data_dir(tmp_path / name / part).utterances
        ]
        write_data_dir(tmp_path / name / "all", good)
        for source in ["all", "planted"] if name == "an4" else ["all"]:
            if source == "planted":
                plant_faults(good, tmp_path / name / source)
            ballast("audit", tmp_path / name / source, "--out", tmp_path / name / "out")
            kept = read_transcripts(tmp_path / name / "out/text").keys() & {
                utterance.id for utterance in good
            }
            assert len(kept) >= 0.99 * size
    for utt in FAULTS:
        assert_named(findings_in(tmp_path / "an4/out"), utt)

"""The recipes for a user's own corpus, LibriSpeech, Common Voice and AISHELL."""

import hashlib
import shutil
import tarfile

import pytest
import soundfile

from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.tables import read_transcripts
from ballast.data.download import Archive, download_corpus
from support import CONFIG, ROOT, Recipe, hum, hum_utterances, read_jsonl, refusal, run

TINY = "model.options={dim: 16, layers: 1, frontend_channels: 4} train.epochs=1 train.precision=fp32"
TINY += " decode.max_active=100 decode.lattice_beam=2"  # or an untrained model makes huge lattices


def run_sh(name, work, *options, check=run, **more):
    return check(
        ROOT / "egs" / name / "run.sh", "--work-dir", work, "--num-jobs", 1, "--nj", 1, *options, **more
    )


def last_result(work):
    fields = (work / "exp/ctc/RESULTS").read_text().splitlines()[-1].split()
    return float(fields[1]), int(fields[5].rstrip(","))


def test_a_spreadsheet_of_messy_text_becomes_a_model(tmp_path):
    utterances = hum_utterances(tmp_path / "my corpus/audio", "x", 60)
    rows = [f'audio/{u.audio.name};"{u.text.capitalize()}, [hum]!"' for u in utterances] + [
        "audio/gone.wav;Low"
    ]
    (tmp_path / "my corpus/list.csv").write_text("\r\n".join(["File;Sentence", *rows]), encoding="utf-8-sig")
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/hiss.wav", hum([]), 8000)
    (tmp_path / "tones.yaml").write_text(CONFIG + "text: {case: lower, punctuation: remove}")
    settings = "train.epochs=12 features.storage=compressed augment.noise_dir=noise"
    options = ["--train", "my corpus/list.csv", "--config-yaml", "tones.yaml", "--set", settings]
    result = run_sh("custom", "work", *options, cwd=tmp_path)
    assert "has no audio for gone." in result.stderr
    assert result.stdout.count("held out of the training data by utterance") == 2
    assert (tmp_path / "work/data/lang/tokens.txt").read_text().split()[4::2] == ["high", "low", "mid"]
    assert last_result(tmp_path / "work")[0] < 15


def test_a_directory_of_features_alone_becomes_a_model(prepared, tmp_path):
    for name in ("train", "dev", "test"):
        (tmp_path / name).mkdir()
        for table in ("text", "feats.scp"):
            shutil.copy(prepared.data / name / table, tmp_path / name)
    (tmp_path / "tones.yaml").write_text(CONFIG.replace("num_bins: 16", "num_bins: 80"))
    options = ["--train", "train", "--dev", "dev", "--test", "test", "--config-yaml", "tones.yaml"]
    run_sh("custom", "work", *options, "--stage", 1, "--stop-stage", 1, cwd=tmp_path)
    Recipe(tmp_path / "work").run_stages_2_to_9(tmp_path / "tones.yaml", "train.epochs=12")
    assert last_result(tmp_path / "work")[0] < 15
    assert sorted(path.name for path in (tmp_path / "train").iterdir()) == ["feats.scp", "text"]
    assert "another tool's features" in refusal("ballast", "transcribe", tmp_path / "work/exp/ctc", "a.wav")


@pytest.mark.parametrize(
    ("name", "sample", "yaml"),
    [("librispeech", "LibriSpeech", "mini.yaml"), ("commonvoice", "commonvoice/tw", "default.yaml")],
)
def test_a_real_sample_runs_through_all_stages(corpora, tmp_path, name, sample, yaml):
    run_sh(name, tmp_path, "--corpus", corpora / sample, "--stop-stage", 1)
    Recipe(tmp_path).run_stages_2_to_9(ROOT / "egs" / name / "conf" / yaml, TINY)
    references = read_transcripts(tmp_path / "exp/ctc/decode_test_greedy/ref")
    assert references.keys() == read_transcripts(tmp_path / "data/test/text").keys()
    assert last_result(tmp_path)[1] == len(" ".join(references.values()).split()) > 100


def test_librispeech_has_the_standard_sets(tmp_path):
    parts = ["train-clean-100", "dev-clean", "dev-other", "test-clean", "test-other"]
    for speaker, part in enumerate(parts):
        chapter = tmp_path / "corpus" / part / part / f"{speaker}/7"  # as stage 0 unpacks it
        chapter.mkdir(parents=True)
        (chapter / f"{speaker}-7.trans.txt").write_text(f"{speaker}-7-0000 HELLO THERE\n")
        soundfile.write(chapter / f"{speaker}-7-0000.flac", hum(["LOW"]), 8000)
    options = ["--corpus", tmp_path / "corpus", "--stage", 1, "--stop-stage", 2]
    output = run_sh("librispeech", tmp_path, "--size", 100, *options).stdout
    assert "data/dev: features for 2" in output
    assert "data/test-other: features for 1" in output
    assert "has no train-clean-360" in run_sh("librispeech", tmp_path, "--size", 960, *options, check=refusal)


def test_aishell_is_unpacked_prepared_and_scored_by_character(server, tmp_path):
    root, lines = tmp_path / "packing/data_aishell", []
    for folder in ("wav", "transcript"):
        (root / folder).mkdir(parents=True)
    for part, speaker in [("train", "S0002"), ("train", "S0003"), ("dev", "S0724"), ("test", "S0764")]:
        with tarfile.open(root / f"wav/{speaker}.tar.gz", "w:gz") as tar:
            for number in range(3):
                utt = f"BAC009{speaker}W012{number}"
                soundfile.write(tmp_path / "a.wav", hum(["LOW", "MID", "LOW"], 16000, len(lines)), 16000)
                tar.add(tmp_path / "a.wav", f"{part}/{speaker}/{utt}.wav")
                lines.append(f"{utt}  而 对 楼市 \uff41\n")
    (root / "transcript/aishell_transcript_v0.8.txt").write_text("".join(lines[1:]))
    with tarfile.open(server.root / "a.tgz", "w:gz") as tar:
        tar.add(root, root.name)
    assert "unpack the .tar.gz files" in run_sh(
        "aishell", tmp_path, "--corpus", root, "--stage", 1, check=refusal
    )

    md5 = hashlib.md5((server.root / "a.tgz").read_bytes()).hexdigest()
    download_corpus(Archive(f"{server.url}/a.tgz", md5, nested="wav/*.tar.gz"), tmp_path / "download/aishell")
    run_sh("aishell", tmp_path, "--stage", 1, "--stop-stage", 1)
    Recipe(tmp_path).run_stages_2_to_9(ROOT / "egs/aishell/conf/default.yaml", TINY)
    assert {u.speaker for u in read_data_dir(tmp_path / "data/train").utterances} == {"S0002", "S0003"}
    findings = read_jsonl(tmp_path / "data/train_clean/findings.jsonl")
    assert [(f["utt"], f["reason"]) for f in findings] == [("BAC009S0002W0120", "no_text")]
    assert set(read_transcripts(tmp_path / "exp/ctc/decode_test_greedy/ref").values()) == {"而对楼市A"}
    assert last_result(tmp_path)[1] == 3 * 5


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("custom", [], "--train SRC"),
        ("custom", ["--stage", 1, "--train", "nowhere.csv"], "nowhere.csv does not exist"),
        ("custom", ["--stage", 1, "--train", "data/train"], "which is its input"),
        ("custom", ["--train", "a", "--corpus", "."], "give each source with --train"),
        ("yesno", ["--corpus", ".", "--corpus", ".."], "--corpus takes one value"),
        ("librispeech", ["--size", 5], "--size takes mini, 100 or 960"),
        ("commonvoice", [], "accept its terms"),
    ],
)
def test_bad_input_gets_one_sentence(tmp_path, name, options, message):
    assert message in run_sh(name, ".", *options, check=refusal, cwd=tmp_path)


def test_a_source_option_that_is_repeated_joins_its_sources(tmp_path):
    said = {}
    for source, name, count in [("a", "x", 4), ("b & c", "x", 6), ("dev", "d", 2), ("more", "m", 3)]:
        for utterance in hum_utterances(tmp_path / source, name, count):
            utterance.audio.with_suffix(".txt").write_text(
                said.setdefault(utterance.audio, f"{source} {utterance.text}")
            )
    options = ["--train", "a", "--train=b & c", "--train", tmp_path / "a", "--dev", "dev", "--dev", "more"]
    run_sh("custom", "work", *options, "--test", "dev", "--stage", 1, "--stop-stage", 1, cwd=tmp_path)
    train, dev = (read_data_dir(tmp_path / "work/data" / name) for name in ("train", "dev"))
    assert (len(train.utterances), len(dev.utterances)) == (10, 5)
    assert {u.audio: u.text for u in train.utterances + dev.utterances} == said
    assert sum("renamed" in finding.detail for finding in train.findings) == 4


def test_common_voice_with_only_validated_clips_holds_its_sets_out(tmp_path):
    (tmp_path / "cv").mkdir()
    rows = "".join(f"s{n % 2}\t{n}.mp3\tword\n" for n in range(20))
    (tmp_path / "cv/validated.tsv").write_text("client_id\tpath\tsentence\n" + rows)
    run(ROOT / "local/commonvoice.py", "prepare", tmp_path / "cv", tmp_path / "data")
    sizes = [
        len((tmp_path / "data" / name / "text").read_text().splitlines()) for name in ("train", "dev", "test")
    ]
    assert sizes == [17, 1, 2]

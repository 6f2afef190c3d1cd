"""The recipes' own corpora and configurations."""

import sys
import tarfile

import pytest
import soundfile
import torch

from ballast.config.files import load_config
from ballast.criteria.choice import find_criterion_class
from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.directory import read_data_dir
from ballast.models.spec import ModelSpec
from support import ROOT, build_model, refusal, run


def read_sets(data):
    return [read_data_dir(data / name).utterances for name in ("train", "dev", "test")]


def assert_disjoint(sets, field):
    groups = [{getattr(utterance, field) for utterance in utterances} for utterances in sets]
    assert len(set.union(*groups)) == sum(map(len, groups))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("egs/*/conf/*.yaml")), ids=lambda path: f"{path.parts[-3]}-{path.stem}"
)
def test_every_shipped_configuration_builds_its_model(path):
    config = load_config(path)
    model = ModelSpec.of(config, vocab_size=100).build()
    logits, lengths, _ = model(torch.zeros(1, 80, config.features.num_bins), torch.tensor([80]))
    assert logits.shape == (1, lengths[0], find_criterion_class(config.criterion.class_name).output_size(100))


def test_the_yardstick_is_fixed():
    config = load_config(ROOT / "egs/an4/conf/quick.yaml")
    assert (config.tokens.kind, config.optim.name, config.optim.lr) == ("word", "adamw", 0.003)
    train = config.train
    assert (train.epochs, train.batch_seconds, train.accumulate, train.checkpoint_every) == (20, 30, 1, 0)
    assert sum(p.numel() for p in build_model(config.model, config.features.num_bins, 110).parameters()) < 1e6


def test_the_demo_keeps_test_voices_and_sentences_out_of_training(tmp_path):
    output = run(ROOT / "egs/demo/run.sh", "--work-dir", tmp_path, "--stop-stage", 1).stdout
    assert "not real speech" in output
    sets = read_sets(tmp_path / "data")
    assert_disjoint(sets, "speaker")
    assert_disjoint(sets, "text")
    assert len({utterance.speaker for utterance in sets[0]}) > 30
    assert all(soundfile.info(utterance.audio).duration > 0.5 for utterance in sets[2])


def test_the_demo_breathes_alike_whatever_the_time():
    whisper = (
        "import time, zlib, demo; time.sleep(1); "  # so that the two runs start in different seconds
        "print(zlib.crc32(demo.Espeak().speak('open the door', 'en+whisper', 160, 50)))"
    )
    first, second = (run(sys.executable, "-c", whisper, cwd=ROOT / "local").stdout for _ in range(2))
    assert first == second


def test_an4_is_downloaded_and_dev_is_speakers_of_its_training_set(corpora, server, tmp_path):
    with tarfile.open(server.root / "an4.tar.gz", "w:gz", compresslevel=0) as tar:
        tar.add(corpora / "an4", "an4-master")
    run(
        ROOT / "egs/an4/run.sh",
        "--work-dir",
        tmp_path / "work",
        "--stop-stage",
        1,
        "--url",
        f"{server.url}/an4.tar.gz",
    )
    train, dev, test = sets = read_sets(tmp_path / "work/data")
    assert_disjoint(sets, "speaker")
    assert (len(train) + len(dev), len(test)) == (948, 130)
    assert sum(len(utterance.text.split()) for utterance in test) == 773
    assert all("an4_clstk" in utterance.audio.parts for utterance in dev)
    assert not any("<" in utterance.text for utterance in train)
    assert "APOSTROPHE" in (tmp_path / "work/data/lexicon.txt").read_text()


def test_an4s_older_release_in_sphere_files_is_read(tmp_path):
    (tmp_path / "etc").mkdir()
    for part, speakers in [("train", range(9)), ("test", [9])]:
        names = [f"clstk/s{n}/an1-s{n}-b" for n in speakers]
        (tmp_path / f"etc/an4_{part}.fileids").write_text("\n".join(names))
        (tmp_path / f"etc/an4_{part}.transcription").write_text(
            "".join(f"<s> GO </s> (an1-s{n}-b)\r\n" for n in speakers)
        )
        for name in names:
            (tmp_path / "wav" / name).parent.mkdir(parents=True)
            soundfile.write(tmp_path / f"wav/{name}.sph", [0.0] * 800, 16000, format="NIST")
    run(ROOT / "local/an4.py", "prepare", tmp_path, tmp_path / "data")
    (utterance,) = read_data_dir(tmp_path / "data/test").utterances
    assert (utterance.id, utterance.text, len(read_audio(utterance.audio).samples)) == ("s9-an1-b", "GO", 800)


@pytest.mark.parametrize("name", ["an4", "yesno", "aishell"])
def test_a_recipe_refuses_a_download_that_is_not_its_corpus(name, server, tmp_path):
    (server.root / "corpus.tar.gz").write_text("<html>Please log in</html>")
    command = [ROOT / "egs" / name / "run.sh", "--work-dir", tmp_path, "--url", f"{server.url}/corpus.tar.gz"]
    assert "failed its checksum" in refusal(*command)


def test_librispeech_asks_a_mirror_for_each_archive_by_name(server, tmp_path):
    (server.root / "train-clean-5.tar.gz").write_text("not the corpus")
    line = refusal(ROOT / "local/librispeech.py", "mini", "get", tmp_path / "download", "--url", server.url)
    assert f"{server.url}/train-clean-5.tar.gz failed its checksum" in line


def test_yesno_is_learned(corpora, tmp_path):
    run(ROOT / "egs/yesno/run.sh", "--corpus", corpora / "waves_yesno", "--work-dir", tmp_path, "--nj", 1)
    assert_disjoint(read_sets(tmp_path / "data"), "id")
    _, wer, _, _, _, words, *_ = (tmp_path / "exp/ctc/RESULTS").read_text().splitlines()[-1].split()
    assert words == "240,"
    assert float(wer) <= 2

import csv
import shutil
import signal

import pytest
import soundfile
import torch

from ballast.config.files import load_config
from ballast.errors import InputError
from ballast.models.saved import SavedModel
from ballast.pretrained.importing import import_model
from ballast.pretrained.settings import write_settings
from ballast.storage.locking import is_locked
from ballast.system import processor
from ballast.transcription import Transcriber
from published_models import prepare, publish
from support import ROOT, Recipe, hum, hum_utterances, read_jsonl, run, same_tensors, started, wait_until

pytestmark = pytest.mark.torch
SHORT = "train.epochs=2 train.batch_seconds=6 train.log_every=1 features.speeds=[1.0]"


def changed_weights(recipe, init):
    before, after = SavedModel.load(init).weights, recipe.final_weights()
    return {
        name
        for name in after
        if name.startswith("network") and not torch.equal(before.get(name, 0 * after[name]), after[name])
    }


def test_one_option_takes_a_corpus_in_lower_case_through_all_stages(tmp_path):
    publish("wav2vec2", tmp_path / "source")
    with (tmp_path / "corpus.csv").open("w") as table:
        rows = [(u.audio, f"{u.text.lower()}.") for u in hum_utterances(tmp_path / "audio", "a", 40)]
        csv.writer(table).writerows([("path", "text"), *rows])
    options = ["--train", "corpus.csv", "--init", "source", "--work-dir", "work", "--nj", 1]
    command = [ROOT / "egs/custom/run.sh", *options, "--set", "train.epochs=2 model.options.layers=1"]
    recipe = Recipe(tmp_path / "work")
    run(*command, "--stop-stage", 2, cwd=tmp_path)
    shown = load_config(recipe.exp / "fine_tuning.yaml")
    assert "decode_test_greedy" in run(*command, "--stage", 3, cwd=tmp_path).stdout
    assert shown == load_config(recipe.exp / "fine_tuning.yaml"), "its epochs fit the data from stage 2 on"
    (init,) = recipe.events("init")
    assert init["new_tokens"] == [] and all(".layers.1." in name for name in init["unused"])
    assert recipe.events("phase")[-1]["workers"] == (2 if torch.cuda.is_available() else 1)
    assert (recipe.exp / "onnx/model.onnx").exists()
    for folder in (tmp_path / "source", recipe.root / "pretrained", recipe.data):
        shutil.rmtree(folder)
    Transcriber(shutil.move(recipe.exp / "final", tmp_path / "moved"))(rows[0][0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", ["wav2vec2", "wavlm", "w2v-bert", "parakeet"])
def test_each_architecture_starts_from_its_output_and_learns(name, precision, recipe):
    settings = f"{SHORT} train.epochs=3 optim.lr=0.01 model.options.gradient_checkpointing=true"
    settings += f" train.precision={precision}"
    init = prepare(recipe, name, settings)
    recipe.train(settings, init=init)
    assert recipe.events("init")[0]["reproduced"]
    assert not recipe.events("precision"), "no step had to be redone in fp32"
    first, *_, last = recipe.metrics()
    assert last["loss"] < 0.8 * first["loss"]
    changed = changed_weights(recipe, init)
    assert any(".layers.0." in key for key in changed)
    assert not any(
        part in key for key in changed for part in ("feature_extractor", "subsampling", "running_")
    )


@pytest.mark.parametrize(("what", "part"), [("lora", "lora_"), ("adapters", "adapter_layer")])
def test_only_lora_or_the_adapters_are_trained_with_the_output(what, part, recipe):
    settings = f"{SHORT} model.options.train_only={what}"
    init = prepare(recipe, "mms", settings)
    recipe.train(settings, init=init)
    in_body = {name for name in changed_weights(recipe, init) if ".body." in name}
    assert in_body and all(part in name for name in in_body)
    assert all(w.any() for name, w in recipe.final_weights().items() if name.endswith("lora_up"))


def test_text_that_the_tokens_do_not_cover_gets_characters_which_keep_their_rows(recipe, capsys):
    for name in ("train", "dev"):
        path = recipe.data / name / "text"
        path.write_text(path.read_text().replace("LOW", "lɔw"))
    init = prepare(recipe, "wav2vec2", SHORT)
    assert "tokens lack Ɔ" in capsys.readouterr().err
    recipe.train(f"{SHORT} optim.lr=0", init=init)
    assert recipe.events("init")[0]["new_tokens"] == ["Ɔ"]
    old, new = SavedModel.load(init), SavedModel.load(recipe.exp)
    for token in ("<blk>", "<space>", "W"):
        rows = [
            model.weights["network.output.weight"][model.lang.tokens.index(token)] for model in (old, new)
        ]
        assert torch.equal(*rows)


def test_a_case_that_the_tokens_lack_stops_the_audit_which_names_the_setting(recipe):
    with pytest.raises(InputError, match=r"text\.case=upper"):
        prepare(recipe, "wav2vec2", f"{SHORT} text.case=lower")


def test_the_audit_counts_the_encoders_own_frames(recipe):
    """The first half second of this clip gives the encoder 23 frames, though it lasts for 25."""
    utt, path = (recipe.data / "train/wav.scp").read_text().split()[:2]
    soundfile.write(short := recipe.root / "short.wav", hum(["LOW", "MID", "HIGH"])[:4000], 8000)
    for table, old, new in (("wav.scp", path, str(short)), ("text", None, f"{utt} {'LOW MID ' * 2}LOW HIGH")):
        file = recipe.data / "train" / table
        file.write_text(file.read_text().replace(old or file.read_text().split("\n")[0], new, 1))
    prepare(recipe, "wav2vec2", SHORT)
    (finding,) = (
        f for f in read_jsonl(recipe.data / "train_clean/findings.jsonl") if f["reason"] == "unalignable"
    )
    assert finding["utt"] == utt and "24" in finding["detail"] and "23" in finding["detail"]


def test_the_epochs_follow_the_device_the_data_and_the_tokens(tmp_path, monkeypatch):
    publish("wav2vec2", tmp_path / "source")
    import_model(str(tmp_path / "source"), tmp_path / "init")

    def epochs(hours, has_gpu, overrides=""):
        (tmp_path / "utt2num_frames").write_text(f"a {round(hours * 3600 * 8000)}\n")
        return load_config(
            write_settings(tmp_path / "init", tmp_path, tmp_path / "exp", overrides, has_gpu)
        ).train.epochs

    assert epochs(1 / 6, True) > epochs(1, True) > epochs(100, True) > epochs(100, False) >= 1
    assert epochs(1, True, "train.device=cpu") == epochs(1, False)
    monkeypatch.setattr(processor, "cpu_traits", lambda: {"avx512_bf16"})
    assert epochs(1, True) > epochs(1, False) > (slow := epochs(1, False, "train.precision=fp32"))
    monkeypatch.setattr(processor, "cpu_traits", lambda: {"avx2"})
    assert epochs(1, False) == slow
    with_own_tokens = epochs(1, True)
    (tmp_path / "text").write_text("a lɔw\n")
    assert epochs(1, True) == 2 * with_own_tokens


def test_only_new_tokens_on_a_cpu_go_without_dropout(tmp_path):
    publish("wav2vec2", tmp_path / "source")
    import_model(str(tmp_path / "source"), tmp_path / "init")

    def dropout(has_gpu):
        settings = write_settings(tmp_path / "init", tmp_path, tmp_path / "exp", "", has_gpu)
        return load_config(settings).model.options.get("dropout")

    assert dropout(True) is None and dropout(False) is None
    (tmp_path / "text").write_text("a lɔw\n")
    assert dropout(True) is None and dropout(False) == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_run_ends_on_the_same_weights(workers, recipe):
    settings = (
        f"{SHORT} train.epochs=8 parallel.warm_share=0.05 parallel.period=2 model.options.layer_drop=0.2"
    )
    init = prepare(recipe, "wav2vec2", settings)
    for exp in ("calm", "killed"):
        recipe.warm_start(settings, exp, init)
    run(*recipe.train_command(settings, "calm", workers=workers))
    command = recipe.train_command(settings, "killed", workers=workers)
    with started(*command) as process:
        wait_until(lambda: len(recipe.events("dev", "killed")) >= 3)
    assert process.returncode == -signal.SIGKILL and not (recipe.paths("killed").exp / "final").exists()
    wait_until(lambda: not is_locked(recipe.paths("killed").exp))
    run(*command)
    assert same_tensors(recipe.final_weights("calm"), recipe.final_weights("killed"))


def test_the_drill_raises_only_the_encoders_rate_and_starts_each_run_from_the_model(recipe):
    prepare(recipe, "wav2vec2", SHORT)
    options = ["--init", recipe.root / "source", "--work-dir", recipe.root, "--set", SHORT]
    assert "NOT PASSED" in run("ballast", "drill", *options, status=1).stdout  # a random model knows nothing
    for part, scale in (("clean", 0.08), ("off", 8), ("on", 8)):
        folder = f"drills/encoder-rate/{part}"
        optim = load_config(recipe.root / "exp" / folder / "config.yaml").optim
        assert (optim.lr, optim.groups[0].lr_scale) == (0.001, scale)
        assert recipe.events("init", folder)[0]["reproduced"]

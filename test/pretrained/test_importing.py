import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file

from ballast.decode.recogniser import Recogniser
from ballast.errors import InputError
from ballast.models.published.library import import_transformers
from ballast.models.saved import SavedModel
from ballast.pretrained.importing import import_model
from ballast.pretrained.source import Source
from ballast.pretrained.tokens import read_vocabulary
from ballast.system import compat
from ballast.transcription import Transcriber
from published_models import ARCHITECTURES, VOCAB, publish
from support import ballast, hum, read_jsonl, refusal, same_tensors

pytestmark = pytest.mark.torch
CPU = torch.device("cpu")


def speech(rate, words="LOW MID HIGH MID"):
    return (0.05 + hum(words.split(), rate)).astype(np.float32)


@pytest.fixture
def source(tmp_path):
    publish("wav2vec2", tmp_path / "source")
    return tmp_path / "source"


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(source, change):
    weights = load_file(source / "model.safetensors")
    change(weights)
    save_file(weights, source / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_imported_model_gives_the_librarys_output_alone_and_in_any_batch(name, tmp_path):
    original, extractor = publish(name, tmp_path / "source")
    ballast("import", tmp_path / "source", "--out", tmp_path / "model")
    shutil.rmtree(tmp_path / "source")
    recognise, rate = Recogniser(SavedModel.load(tmp_path / "model"), CPU), extractor.sampling_rate
    samples = speech(rate)
    clips = [samples[: len(samples) - cut * rate // 100] for cut in (0, 31, 32, 33, 34, 50)]
    features = [recognise.front_end(clip, rate) for clip in clips]
    blank = original.config.pad_token_id
    rows = [blank, 0, *range(1, blank)] if name == "parakeet" else [blank, blank - 1, *range(blank - 1)]
    for clip, matrix, in_batch in zip(clips, features, recognise(features), strict=True):
        (alone,) = recognise([matrix])
        torch.testing.assert_close(in_batch, alone, atol=1e-4, rtol=1e-4)
        inputs = extractor(clip, sampling_rate=rate, return_tensors="pt")
        expected = original(**inputs).logits[0, : len(alone), rows].log_softmax(-1)
        if name != "w2v-bert-strided" or len(matrix) % 2 == 0:  # else the library pads, and hears that
            torch.testing.assert_close(alone, expected, atol=2e-3, rtol=2e-3)
        assert [len(alone)] == recognise.saved.spec.output_frames([len(matrix)])


@pytest.mark.parametrize("name", ["wav2vec2", "wavlm", "w2v-bert-strided", "parakeet"])
def test_it_exports_as_onnx(name, tmp_path):
    if name == "wavlm" and compat.TORCH_VERSION < (2, 0):
        pytest.skip("torch 1.13 exports WavLM's masking wrongly, which the export's own check finds")
    publish(name, tmp_path / "source")
    import_model(str(tmp_path / "source"), tmp_path / "model")
    ballast("export", tmp_path / "model", "--out", tmp_path / "onnx")  # which compares it with torch
    assert (tmp_path / "onnx/model.onnx").stat().st_size > 50_000


@pytest.mark.parametrize("name", ["wav2vec2", "wavlm", "w2v-bert", "parakeet"])
def test_the_librarys_pipeline_reads_an_export_with_lora_and_fewer_layers(name, tmp_path):
    rate = publish(name, tmp_path / "source")[1].sampling_rate
    import_model(str(tmp_path / "source"), tmp_path / "imported")
    saved = SavedModel.load(tmp_path / "imported")
    spec = saved.spec.with_options(layers=1, train_only="lora", lora_rank=2)
    model = spec.build()
    model.load_state_dict(saved.weights, strict=False)
    for key, weight in model.state_dict().items():
        if key.endswith("lora_up"):
            weight.normal_(0, 0.3)
    model.network.output.bias.data[1] = -30  # the pipeline would print <unk> in its own way
    replace(saved, weights=model.state_dict(), model_config=spec.config).save(tmp_path / "model")
    ballast("export", tmp_path / "model", "--out", tmp_path / "out", "--format", "transformers")
    samples = speech(rate)[: rate + rate // 40 * (name == "w2v-bert") + 8]
    soundfile.write(tmp_path / "a.wav", samples, rate, subtype="FLOAT")
    pipeline = import_transformers().pipeline(
        "automatic-speech-recognition", str(tmp_path / "out"), device="cpu"
    )
    ours = Transcriber(tmp_path / "model", device="cpu")(tmp_path / "a.wav").text
    assert len(ours) > 1
    assert " ".join(pipeline(samples)["text"].split()) == ours


def test_the_tokens_bring_their_case_and_the_rate_is_the_models_own(source, tmp_path):
    import_model(str(source), tmp_path / "model")
    saved = SavedModel.load(tmp_path / "model")
    assert saved.lang.tokens == ["<blk>", "<unk>", *"LOW", "<space>", *"MIDHG'"]
    assert saved.lang.normalise("Low, mid!") == "LOW MID"
    assert (saved.feature_config.kind, saved.feature_config.sample_rate) == ("waveform", 8000)


def test_a_weight_for_training_that_the_files_lack_is_made_and_listed(source, tmp_path):
    change_weights(source, lambda weights: weights.pop("wav2vec2.masked_spec_embed"))
    assert "lacks them: masked_spec_embed" in import_model(str(source), tmp_path / "a")
    import_model(str(source), tmp_path / "b")
    first, second = (SavedModel.load(tmp_path / name).weights for name in "ab")
    assert (
        0
        <= first["network.body.masked_spec_embed"].min()
        < first["network.body.masked_spec_embed"].max()
        <= 1
    )
    assert same_tensors(first, second)


def test_a_bare_encoder_is_imported_but_does_not_transcribe(tmp_path):
    original, _ = publish("hubert", tmp_path / "source", has_head=False)
    assert "no CTC head" in import_model(str(tmp_path / "source"), tmp_path / "model")
    stored = SavedModel.load(tmp_path / "model").weights["network.body.feature_projection.projection.weight"]
    assert torch.equal(stored, original.hubert.feature_projection.projection.weight)
    with pytest.raises(InputError, match="fine-tune it"):
        Transcriber(tmp_path / "model")


def test_an_adapter_of_mms_brings_its_own_weights_and_tokens(tmp_path):
    source = tmp_path / "source"
    original, _ = publish("mms", source)
    french = {token: row for row, token in enumerate(["[PAD]", "[UNK]", "|", "é", "a"])}
    (source / "vocab.json").write_text(json.dumps({"eng": VOCAB, "fra": french}))
    settings = {"unk_token": "[UNK]", "pad_token": "[PAD]", "target_lang": "eng"}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    adapter = {name: weight + 1 for name, weight in original.state_dict().items() if "adapter_layer" in name}
    head = {"lm_head.weight": torch.randn(5, 32), "lm_head.bias": torch.zeros(5)}
    save_file(adapter | head, source / "adapter.fra.safetensors")
    import_model(str(source), tmp_path / "model", "fra")
    saved = SavedModel.load(tmp_path / "model")
    assert saved.lang.tokens[2:] == ["<space>", "é", "a"] and saved.source["adapter"] == "fra"
    for name, weight in adapter.items():
        assert torch.equal(saved.weights[name.replace("wav2vec2.", "network.body.")], weight)
    with pytest.raises(InputError, match=r"no adapter\.deu\.safetensors"):
        import_model(str(source), tmp_path / "model", "deu")


def test_no_code_of_the_source_is_run(source, tmp_path):
    (source / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name in ("config.json", "preprocessor_config.json", "tokenizer_config.json"):
        classes = dict.fromkeys(
            ["AutoConfig", "AutoModel", "AutoModelForCTC", "AutoFeatureExtractor"], "mine.X"
        )
        settings = json.loads((source / name).read_text())
        (source / name).write_text(json.dumps(settings | {"auto_map": classes}))
    import_model(str(source), tmp_path / "model")
    SavedModel.load(tmp_path / "model").build()
    assert not (tmp_path / "ran").exists()


def test_a_pickle_is_read_only_by_a_torch_that_does_it_safely(source, tmp_path):
    torch.save(load_file(source / "model.safetensors"), source / "pytorch_model.bin")
    (source / "model.safetensors").unlink()
    if compat.LOADS_PICKLES_SAFELY:
        assert "reproduces" in import_model(str(source), tmp_path / "model")
    else:
        with pytest.raises(InputError, match="can run code"):
            import_model(str(source), tmp_path / "model")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: (s / "config.json").unlink(), "no config.json"),
        (lambda s: (s / "config.json").write_text('{"model_type": "whisper"}'), "type whisper"),
        (lambda s: (s / "config.json").write_text('{"model_type": '), "is not JSON"),
        (lambda s: (s / "preprocessor_config.json").unlink(), "gives the rate"),
        (lambda s: (s / "vocab.json").unlink(), "neither vocab.json"),
        (lambda s: change_json(s / "vocab.json", L="0"), 'vocab.json has "0" for L'),
        (lambda s: change_json(s / "vocab.json", L=math.nan), "vocab.json has NaN for L"),
        (lambda s: change_json(s / "vocab.json", L=-1), "vocab.json has -1 for L"),
        (lambda s: change_json(s / "config.json", hidden_size=32.0), "32.0 for hidden_size"),
        (lambda s: change_json(s / "config.json", final_dropout="0.1"), '"0.1" for final_dropout'),
        (lambda s: change_json(s / "config.json", final_dropout=math.nan), "NaN for final_dropout"),
        (lambda s: change_json(s / "config.json", final_dropout=None), "null for final_dropout"),
        (
            lambda s: (s / "model.safetensors").write_text("version https://git-lfs"),
            "cannot load the weights",
        ),
        (
            lambda s: change_weights(s, lambda w: w.pop("wav2vec2.encoder.layer_norm.bias")),
            "lack encoder.layer",
        ),
        (lambda s: change_weights(s, lambda w: w["lm_head.weight"].fill_(np.nan)), "does not reproduce"),
    ],
)
def test_a_broken_source_is_refused_and_nothing_is_written(source, tmp_path, spoil, message):
    spoil(source)
    with pytest.raises(InputError, match=message):
        import_model(str(source), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_an_unknown_name_and_a_missing_network_get_one_sentence(server, tmp_path):
    command = ["ballast", "import", "nobody/nothing", "--out", tmp_path / "model"]
    hub = {"HF_HOME": tmp_path / "cache", "HF_ENDPOINT": server.url}
    assert "no such model" in refusal(*command, env=hub)
    server.shutdown()
    server.server_close()
    assert "cannot reach" in refusal(*command, env=hub)


def test_parakeets_real_tokenizer_is_rebuilt_exactly():
    from tokenizers import Tokenizer

    source = Source.find("nvidia/parakeet-ctc-0.6b")
    vocabulary = read_vocabulary(source, 1025, 1024, None)
    text = vocabulary.lang.normalise(
        "The quartz judge's information wasn't considered by American zoologists."
    )
    rows = [vocabulary.rows[vocabulary.lang.tokens[label]] for label in vocabulary.lang.encode(text)]
    assert rows == Tokenizer.from_file(str(source.folder / "tokenizer.json")).encode(text).ids
    assert vocabulary.rows["<blk>"] == 1024


def test_the_real_wav2vec2_transcribes_and_finds_a_wrong_transcript(corpora, tmp_path):
    ballast("import", "facebook/wav2vec2-base-960h", "--out", tmp_path / "model")
    assert len(SavedModel.load(tmp_path / "model").source["revision"]) == 40
    lines = [line for path in (corpora / "LibriSpeech").rglob("*.trans.txt") for line in path.open()]
    texts = dict(line.strip().split(" ", 1) for line in sorted(lines, key=len)[:4])
    first, *_, last = texts
    (tmp_path / "corpus").mkdir()
    for utt, text in (texts | {first: texts[last]}).items():
        shutil.copy(next((corpora / "LibriSpeech").rglob(f"{utt}.flac")), tmp_path / "corpus")
        (tmp_path / f"corpus/{utt}.txt").write_text(text.capitalize() + ".")
    ballast("audit", tmp_path / "corpus", "--out", tmp_path / "checked", "--model", tmp_path / "model")
    (finding,) = read_jsonl(tmp_path / "checked/findings.jsonl")
    assert (finding["reason"], finding["action"]) == ("wrong_transcript", "kept") and first in finding["utt"]
    assert f"heard '{texts[first]}'" in finding["detail"]
    assert "the model heard" in (tmp_path / "checked/report.html").read_text()

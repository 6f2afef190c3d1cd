"""Stages 7 and 8 with a graph."""

import gzip
import json
import random
import re

import pytest
import soundfile

from ballast.config.schema import GraphConfig, TextConfig, TokenConfig
from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.decode.graph.folder import GraphInfo
from ballast.decode.graph.language import make_graph
from ballast.decode.plan import read_plan
from ballast.errors import InputError
from ballast.system import installed
from ballast.system.installed import k2_is_installed
from ballast.text.lang import Lang
from ballast.transcription import Transcriber
from support import ballast, decode, hum, read_jsonl, sherpa_words

ARPA = "\\data\\\nngram 1=5\n\n\\1-grams:\n-99 <s>\n-1 </s>\n-0.5 low\n-0.5 mid\n-0.5 {}\n\\end\\\n"


ENGINES = pytest.mark.parametrize("engine", [pytest.param("k2", marks=pytest.mark.k2), "flashlight"])


@ENGINES
def test_weights_are_chosen_on_dev_and_applied_to_test(recipe, trained, engine):
    recipe.make_graph(f"graph.engine={engine}")
    grid = (
        "decode.lm_weights=[0.5] decode.word_penalties=[0, 9, 10, 11] decode.beam=99 decode.lattice_beam=99"
        " decode.prior_weights=[0.4]"
    )
    tuned = decode(recipe, trained, "dev", 2, grid, graph=True)
    test = decode(recipe, trained, "test", 1, f"{grid} decode.nbest=3", graph=True)
    assert read_plan(tuned).trials[0] == ((0.5, 10) if engine == "k2" else (0.5, 0))
    assert read_plan(test).prior_weight == read_plan(tuned).prior_weight == (None if engine == "k2" else 0.4)
    assert read_plan(test).trials == [read_plan(tuned).chosen] == [(0.5, 0)]
    texts = read_transcripts(recipe.data / "test/text")
    assert read_transcripts(test / "hyp") == texts
    lists = read_jsonl(test / "nbest.jsonl")
    assert {line["utt"]: line["nbest"][0]["text"] for line in lists} == texts
    assert all(len({item["text"] for item in line["nbest"]}) == 3 for line in lists)


@ENGINES
@pytest.mark.parametrize(("mislabel", "last"), [(False, "greedy"), (True, "graph")])
def test_a_users_model_and_lexicon_and_the_best_method_on_dev_last(recipe, trained, engine, mislabel, last):
    (recipe.root / "lm.arpa.gz").write_bytes(
        gzip.compress(ARPA.format("TOP").replace("low", "LOW").replace("mid", "MID").encode())
    )
    (recipe.root / "lexicon.txt").write_text("TOP HIGH HIGH HIGH HIGH HIGH\nTOP(2) HIGH\n")
    files = f"graph.arpa={recipe.root}/lm.arpa.gz graph.lexicon={recipe.root}/lexicon.txt"
    recipe.make_graph(f"{files} graph.engine={engine}")
    texts = read_transcripts(recipe.data / "dev/text")
    renamed = {utt: text.replace("HIGH", "TOP") for utt, text in texts.items()}
    write_table(recipe.data / "dev/text", renamed if mislabel else texts)
    decode(recipe, trained, "dev")
    folder = decode(recipe, trained, "dev", overrides="decode.word_penalties=[0]", graph=True)
    assert read_transcripts(folder / "hyp") == renamed
    assert (recipe.exp / "RESULTS").read_text().endswith(f"decode_dev_{last}\n")


@pytest.mark.parametrize(
    "overrides",
    [
        "tokens.kind=phone",
        "tokens.kind=phone tokens.word_ends=marked",
        "tokens.kind=bpe",
        "tokens.kind=bpe graph.units=token",
    ],
)
def test_other_units_decode_to_words(recipe, overrides):
    (recipe.root / "dict").write_text("LOW l\nMID m\nHIGH h\nHIGH(2) l h\nHI h\n")
    overrides += f" tokens.lexicon={recipe.root}/dict train.epochs=25"
    recipe.run_stages_3_and_4(overrides)
    recipe.train(overrides)
    texts = read_transcripts(recipe.data / "dev/text")
    assert read_transcripts(decode(recipe, recipe, "dev") / "hyp") == texts
    for engine in ["flashlight", *["k2"] * k2_is_installed()]:
        settings = f"{overrides} graph.engine={engine}"
        recipe.make_graph(settings)
        assert (
            read_transcripts(decode(recipe, recipe, "dev", overrides=settings, graph=True) / "hyp") == texts
        )
        transcribe = Transcriber(recipe.exp, graph=recipe.data / "graph")
        for utt, path in read_table(recipe.data / "dev/wav.scp").items():
            assert [word.text for word in transcribe(path).words] == texts[utt].split()
    if k2_is_installed():
        ballast("export", recipe.exp, "--out", export := recipe.root / "onnx")
        assert (export / "sherpa/graph.fst").exists()
        assert sherpa_words(export, read_table(recipe.data / "dev/wav.scp").values()) == list(texts.values())


@pytest.mark.k2
@pytest.mark.parametrize(
    ("overrides", "outcome"),
    [
        ("", r"arcs, from [^;]*text; k2 will"),
        ("graph.max_arcs=100", r"n-grams, from [^;]*text; flashlight will"),
        ("graph.max_arcs=100 graph.engine=k2", "histories, to fit graph.max_arcs; k2 will"),
    ],
)
def test_a_model_too_large_for_k2_stays_whole_unless_k2_is_demanded(
    recipe, trained, capsys, overrides, outcome
):
    recipe.make_graph(overrides)
    assert re.search(outcome, capsys.readouterr().out)
    hypotheses = decode(recipe, trained, "dev", overrides=overrides, graph=True) / "hyp"
    assert read_transcripts(hypotheses) == read_transcripts(recipe.data / "dev/text")


@pytest.mark.parametrize("name", ["more.txt", "more.txt.gz"])
def test_added_text_brings_words_and_lowers_the_perplexity_and_is_watched(recipe, trained, capsys, name):
    train = read_transcripts(recipe.data / "train/text")
    write_table(recipe.data / "train/text", {utt: text.replace("MID", "LOW") for utt, text in train.items()})
    recipe.make_graph()
    assert re.search(r"flashlight will search it. On dev, .* lacks [1-9]\d", capsys.readouterr().out)
    content = "\ufeff" + "\r\n\r\n".join(read_transcripts(recipe.data / "dev/text").values())
    (recipe.root / name).write_bytes(gzip.compress(content.encode()) if "gz" in name else content.encode())
    recipe.make_graph(overrides := f"graph.text=[{recipe.root / name}]")
    assert re.search(r"at a weight of 0.0\d, and the \d+ in .* lacks 0.00%", capsys.readouterr().out)
    assert GraphInfo.read(recipe.data / "graph").perplexity < 3
    (recipe.root / name).write_bytes(b"")
    with pytest.raises(InputError, match=f"{name} has changed since .* --stage 7"):
        decode(recipe, trained, "dev", overrides=overrides, graph=True)
    with pytest.raises(InputError, match=f"{name} has no words"):
        recipe.make_graph(overrides)


def test_hotwords_reach_the_command_line(recipe, trained, capsys):
    """The language model knows the sound of MID only as TOP."""
    (recipe.root / "lm.arpa").write_text(
        ARPA.format("TOP").replace("low", "LOW").replace("-0.5 TOP", "-5 TOP")
    )
    (recipe.root / "dict").write_text("TOP MID")
    recipe.make_graph(f"graph.arpa={recipe.root}/lm.arpa graph.lexicon={recipe.root}/dict")
    soundfile.write(audio := recipe.root / "a.wav", hum(["LOW", "MID"]), 8000)
    (recipe.root / "hot.txt").write_text("\ufeffMID\r\n\r\nZebra\r\n")
    command = ["transcribe", trained.exp, audio, "--hotwords", recipe.root / "hot.txt", "--lm-weight", 0.1]
    for boost, text in [(0, "LOW MID"), (-3, "LOW TOP")]:
        ballast(*command, "--graph", recipe.data / "graph", "--hotword-boost", boost)
        printed = capsys.readouterr()
        assert printed.out.endswith(f"\t{text}\n")
        assert "cannot spell 1 of the hotwords (Zebra)" in printed.err
    with pytest.raises(InputError, match="--hotwords needs a language model"):
        ballast(*command[:5])


def test_mistakes_are_named_and_leave_the_old_graph(recipe, trained):
    recipe.make_graph()
    (recipe.root / "lm.arpa").write_text(ARPA.format("high"))
    (recipe.root / "dict").write_text("LOW L OW")
    with pytest.raises(
        InputError, match=r"no word of .* can be spelled .*\(low, mid, high\); check its case"
    ):
        recipe.make_graph(f"graph.arpa={recipe.root}/lm.arpa")
    with pytest.raises(InputError, match=r"not among the model's tokens \(L, OW\)"):
        recipe.make_graph(f"graph.lexicon={recipe.root}/dict")
    with pytest.raises(InputError, match=r"text file .*none.txt does not exist"):
        recipe.make_graph("graph.text=none.txt")
    with pytest.raises(InputError, match="set only one of them"):
        recipe.make_graph(f"graph.text=[{recipe.root}/dict] graph.arpa={recipe.root}/lm.arpa")
    path = recipe.data / "graph/ballast.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokens": "those of another lang"}))
    with pytest.raises(InputError, match="built for other tokens"):
        decode(recipe, trained, "dev", graph=True)


@pytest.mark.torch
@pytest.mark.skipif(k2_is_installed(), reason="k2 is installed")
def test_without_k2_flashlight_decodes(recipe, trained):
    recipe.make_graph()
    hypotheses = decode(recipe, trained, "dev", graph=True) / "hyp"
    assert read_transcripts(hypotheses) == read_transcripts(recipe.data / "dev/text")
    with pytest.raises(InputError, match="engine=k2 needs k2"):
        recipe.make_graph("graph.engine=k2")


def test_without_either_engine_it_says_what_is_unavailable(recipe, capsys, monkeypatch):
    for name in ("k2", "flashlight"):
        monkeypatch.setattr(installed, f"{name}_is_installed", lambda: False)
    recipe.make_graph()
    assert "greedy: a language model needs k2, or the package flashlight-text" in capsys.readouterr().out
    assert not (recipe.data / "graph").exists()


@pytest.mark.k2
@pytest.mark.parametrize("kind", ["char", "bpe", "unspaced"])
def test_k2s_graph_is_cut_only_when_it_is_nearly_too_large_and_then_fits(tmp_path, kind):
    draw = random.Random(0)
    if kind == "unspaced":
        units, space = [chr(0x4E00 + n) for n in range(200)], ""
    else:
        units, space = ["".join(draw.choices("abcdefghijkl", k=draw.randint(2, 7))) for _ in range(400)], " "
    zipf = [1 / rank for rank in range(1, len(units) + 1)]
    texts = [space.join(draw.choices(units, zipf, k=12)) for _ in range(300)]
    tokens = TokenConfig(kind="bpe", vocab_size=100) if kind == "bpe" else TokenConfig(kind="char")
    Lang.train(tokens, texts, TextConfig()).save(tmp_path / "lang")
    (tmp_path / "train").mkdir()
    (tmp_path / "train/text").write_text("".join(f"u{n} {text}\n" for n, text in enumerate(texts)), "utf-8")

    def build(limit, engine="k2"):
        config = GraphConfig(engine=engine, max_arcs=int(limit))
        message = make_graph(config, tmp_path / "train", tmp_path / "lang", tmp_path / "graph")
        return int(re.search(r"and (\d+) ", message)[1]), message

    whole, _ = build(1e8)
    assert build(1.7 * whole)[0] == whole
    assert "flashlight will" in build(whole - 1, "auto")[1]
    for share in (0.95, 0.6):
        arcs, message = build(share * whole)
        assert 0.5 * share * whole < arcs <= share * whole
        assert "histories, to fit" in message

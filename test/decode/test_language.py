"""Stages 7 and 8 with a graph."""

import gzip
import json

import pytest

from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.decode.plan import read_plan
from ballast.errors import InputError
from ballast.system.installed import k2_is_installed
from ballast.transcription import Transcriber
from support import decode, read_jsonl

ARPA = "\\data\\\nngram 1=5\n\n\\1-grams:\n-99 <s>\n-1 </s>\n-0.5 low\n-0.5 mid\n-0.5 {}\n\\end\\\n"


@pytest.mark.k2
def test_weights_are_chosen_on_dev_and_applied_to_test(recipe, trained, capsys):
    recipe.make_graph()
    grid = (
        "decode.lm_weights=[0.5] decode.word_penalties=[0, 9, 10, 11] decode.beam=99 decode.lattice_beam=99"
    )
    tuned = decode(recipe, trained, "dev", 2, grid, graph=True)
    test = decode(recipe, trained, "test", 1, f"{grid} decode.nbest=3", graph=True)
    assert read_plan(tuned).trials[0] == (0.5, 10)
    assert read_plan(test).trials == [read_plan(tuned).chosen] == [(0.5, 0)]
    texts = read_transcripts(recipe.data / "test/text")
    assert read_transcripts(test / "hyp") == texts
    lists = read_jsonl(test / "nbest.jsonl")
    assert {line["utt"]: line["nbest"][0]["text"] for line in lists} == texts
    assert all(len({item["text"] for item in line["nbest"]}) == 3 for line in lists)


@pytest.mark.k2
@pytest.mark.parametrize(("mislabel", "last"), [(False, "greedy"), (True, "graph")])
def test_a_users_model_and_lexicon_and_the_best_method_on_dev_last(recipe, trained, mislabel, last):
    (recipe.root / "lm.arpa.gz").write_bytes(
        gzip.compress(ARPA.format("TOP").replace("low", "LOW").replace("mid", "MID").encode())
    )
    (recipe.root / "lexicon.txt").write_text("TOP HIGH HIGH HIGH HIGH HIGH\nTOP(2) HIGH\n")
    recipe.make_graph(f"graph.arpa={recipe.root}/lm.arpa.gz graph.lexicon={recipe.root}/lexicon.txt")
    texts = read_transcripts(recipe.data / "dev/text")
    renamed = {utt: text.replace("HIGH", "TOP") for utt, text in texts.items()}
    write_table(recipe.data / "dev/text", renamed if mislabel else texts)
    decode(recipe, trained, "dev")
    folder = decode(recipe, trained, "dev", overrides="decode.word_penalties=[0]", graph=True)
    assert read_transcripts(folder / "hyp") == renamed
    assert (recipe.exp / "RESULTS").read_text().endswith(f"decode_dev_{last}\n")


@pytest.mark.k2
@pytest.mark.parametrize(
    "overrides", ["tokens.kind=phone", "tokens.kind=bpe", "tokens.kind=bpe graph.units=token"]
)
def test_other_units_decode_to_words(recipe, overrides):
    (recipe.root / "dict").write_text("LOW l\nMID m\nHIGH h\nHIGH(2) l h\nHI h\n")
    overrides += f" tokens.lexicon={recipe.root}/dict train.epochs=25"
    recipe.run_stages_3_and_4(overrides)
    recipe.train(overrides)
    recipe.make_graph(overrides)
    texts = read_transcripts(recipe.data / "dev/text")
    for graph in (False, True):
        assert read_transcripts(decode(recipe, recipe, "dev", graph=graph) / "hyp") == texts
    transcribe = Transcriber(recipe.exp, graph=recipe.data / "graph")
    for utt, path in read_table(recipe.data / "dev/wav.scp").items():
        assert [word.text for word in transcribe(path).words] == texts[utt].split()


@pytest.mark.k2
def test_a_graph_that_would_be_too_large_loses_histories_and_says_so(recipe, trained, capsys):
    recipe.make_graph("graph.max_arcs=100")
    assert "histories, to fit graph.max_arcs" in capsys.readouterr().out
    assert read_transcripts(decode(recipe, trained, "dev", graph=True) / "hyp") == read_transcripts(
        recipe.data / "dev/text"
    )


@pytest.mark.k2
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
    path = recipe.data / "graph/ballast.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tokens": "those of another lang"}))
    with pytest.raises(InputError, match="built for other tokens"):
        decode(recipe, trained, "dev", graph=True)


@pytest.mark.torch
@pytest.mark.skipif(k2_is_installed(), reason="k2 is installed")
def test_without_k2_it_says_what_is_unavailable(recipe, capsys):
    recipe.make_graph()
    assert "greedy: language models and n-best lists need k2" in capsys.readouterr().out
    assert not (recipe.data / "graph").exists()

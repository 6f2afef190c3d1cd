"""flashlight's search, on scores that are written down by hand."""

import gzip
import random
from pathlib import Path

import pytest
import torch

from ballast.config.schema import DecodeConfig, GraphConfig, TextConfig, TokenConfig
from ballast.decode.graph.beam import BeamSearch
from ballast.decode.graph.hotwords import spell_hotwords
from ballast.decode.graph.language import make_graph
from ballast.decode.graph.tuning import climb
from ballast.decode.plan import Weights
from ballast.errors import InputError
from ballast.text.lang import Lang

TEXTS = ["the cat sat", "the cat sat on the mat", "a cat ate the rat", "the rat sat too"] * 3
KINDS = pytest.mark.parametrize("kind", ["char", "bpe"])


class Reader:
    """A graph folder for some texts, and a search through it."""

    def __init__(self, folder, kind, texts=TEXTS, **graph):
        self.lang = Lang.train(TokenConfig(kind=kind, vocab_size=24), texts, TextConfig())
        self.lang.save(folder / "lang")
        (folder / "train").mkdir()
        (folder / "train/text").write_text("".join(f"u{n} {text}\n" for n, text in enumerate(texts)))
        config = GraphConfig(engine="flashlight", **graph)
        self.notice = make_graph(config, folder / "train", folder / "lang", folder / "graph")
        self.search = BeamSearch(folder / "graph", self.lang)

    def scores(self, text, margin=14.0, frames=1):
        path = [label for token in self.lang.encode(text) for label in [token] * frames + [0]]
        return (
            float(margin) * torch.nn.functional.one_hot(torch.tensor(path), len(self.lang.tokens))
        ).log_softmax(-1)

    def read(self, *scores, hotwords=(), of_tokens=False):
        guests = spell_hotwords(hotwords, self.lang, of_tokens)
        results = self.search(scores, DecodeConfig(), [Weights()], 0.0, guests)
        assert [len(result.best[0].path) for result in results] == list(map(len, scores))
        return [result.best[0].text for result in results]

    def between(self, first, second, lean):
        """Scores that favour the first of two texts of one length, by `lean` in each token that differs."""
        return torch.logaddexp(self.scores(first), self.scores(second) - lean).log_softmax(-1)


@KINDS
@pytest.mark.parametrize("frames", [1, 3])
def test_clear_speech_is_read_however_long_its_tokens_last(tmp_path, kind, frames):
    reader, texts = Reader(tmp_path, kind), ["the cat sat too", "rat rat a a mat"]
    assert reader.read(*(reader.scores(text, frames=frames) for text in texts)) == texts


def test_the_language_model_decides_where_the_sound_does_not(tmp_path):
    reader = Reader(tmp_path, "char")
    assert reader.read(reader.between("the mat sat on the cat", "the cat sat on the mat", 0.5)) == [TEXTS[1]]


@KINDS
def test_a_clear_word_outside_the_model_is_written_and_then_forgotten(tmp_path, kind):
    reader = Reader(tmp_path, kind)
    assert reader.read(reader.scores("the chess sat")) == ["the chess sat"]
    assert reader.search.words.trie.search(reader.lang.encode("chess")[:-1]) is None


def test_hotwords_and_phrases_win_a_close_call_but_not_a_clear_one_and_leave_no_trace(tmp_path):
    reader = Reader(tmp_path, "char")
    close, clear = (reader.between("the rat sat a mat", "the ram set a mat", lean) for lean in (-2.5, 9))
    for hotwords, text in [([], "the rat sat a mat"), (["ram set", "mate"], "the ram set a mat")] * 2:
        assert reader.read(close, clear, hotwords=hotwords) == [text, "the rat sat a mat"]


def test_five_thousand_characters_with_repeats_and_a_hotword(tmp_path):
    draw, characters = random.Random(0), [chr(0x4E00 + n) for n in range(5000)]
    texts = ["".join(characters[n : n + 10]) for n in range(0, 5000, 10)]
    reader = Reader(tmp_path, "char", texts)
    assert "5000 words" in reader.notice and "without" not in reader.notice
    said = "".join(draw.sample(characters, 4)) + 2 * characters[7]
    assert reader.read(reader.scores(said, 20, frames=2)) == [said]
    name = texts[3][0] + texts[9][4] + texts[3][2]
    close = reader.between(name, texts[3][:3], 1)
    assert reader.read(close) == [texts[3][:3]]
    assert reader.read(close, hotwords=[name], of_tokens=True) == [name]


@KINDS
def test_huge_and_broken_scores_and_no_frames_are_borne(tmp_path, kind):
    reader = Reader(tmp_path, kind)
    size = len(reader.lang.tokens)
    found = reader.read(reader.scores("a rat", 1e6), torch.full((4, size), torch.nan), torch.zeros(0, size))
    assert found == ["a rat", "", ""]


def test_a_model_that_kenlm_would_refuse_as_it_is_saved_is_taken(tmp_path):
    """It has spaces for tabs, wrong counts, no <s>, a probability above 1, and a word without a unigram."""
    lines = [
        "\\data\\",
        "ngram 1=9",
        "\\1-grams:",
        "0.1 cat",
        "-1 rat",
        "\\2-grams:",
        "-1 cat dog",
        "\\end\\",
    ]
    (tmp_path / "my.arpa").write_text("\r\n".join(lines))
    reader = Reader(tmp_path, "char", arpa=str(tmp_path / "my.arpa"))
    assert reader.read(reader.between("rat", "cat", 0.5)) == ["cat"]


@pytest.mark.parametrize("name", ["lm.arpa", "spellings.txt"])
def test_a_damaged_folder_is_named(tmp_path, name):
    reader, path = Reader(tmp_path, "char"), Path(tmp_path, "graph", name)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-4]))
    with pytest.raises(InputError, match=f"{name}.* run stage 7"):
        BeamSearch(tmp_path / "graph", reader.lang)


def test_too_many_hotwords_are_refused(tmp_path):
    with pytest.raises(InputError, match="there may be 10,000 hotwords"):
        spell_hotwords(iter(lambda: "cat", ""), Reader(tmp_path, "char").lang, False)


def test_the_climb_finds_the_bottom_of_a_bowl_without_trying_the_whole_grid():
    tried = []

    def errors(weights, prior_weight):
        tried.append(weights)
        return abs(weights.lm_weight - 1.5) + abs(weights.word_penalty + 1) + abs(prior_weight - 0.2)

    trials, prior_weight = climb(DecodeConfig(), errors)
    assert (trials[0], prior_weight, len(trials)) == ((1.5, -1), 0.2, 6)
    assert len(tried) < 25


def test_files_in_the_form_of_librispeechs_own_are_taken_as_they_are(tmp_path):
    """Its lexicon has stress and tabs, and its models spell <UNK> in capitals."""
    config = TokenConfig(kind="phone", lexicon=str(tmp_path / "own"), stress="remove", word_ends="marked")
    (tmp_path / "own").write_text("CAT K AE1 T\nAT AE2 T\n")
    lang = Lang.train(config, ["CAT AT"], TextConfig())
    lang.save(tmp_path / "lang")
    (tmp_path / "text").write_text("u CAT AT\n")
    (tmp_path / "lexicon.txt").write_text("TACK  T AE1 K\nAT\tAE0 T\n")
    unigrams = "-2\t<UNK>\t-0.1\n-99\t<s>\t-0.3\n-1\t</s>\n-1\tAT\t-0.2\n-1\tCAT\n-2\tTACK\n"
    arpa = f"\\data\\\nngram 1=6\nngram 2=1\n\n\\1-grams:\n{unigrams}\n\\2-grams:\n-1\tAT <UNK>\n\n\\end\\\n"
    (tmp_path / "lm.arpa.gz").write_bytes(gzip.compress(arpa.encode()))
    files = {"arpa": str(tmp_path / "lm.arpa.gz"), "lexicon": str(tmp_path / "lexicon.txt")}
    make_graph(GraphConfig(engine="flashlight", **files), tmp_path, tmp_path / "lang", tmp_path / "graph")
    path = [
        lang.labels.get(phone, 0) for phone in ["T", "AE", "K_E", "K_E", "AE", "T_E", "-", "K", "AE", "T_E"]
    ]
    scores = (9 * torch.eye(len(lang.tokens))[path]).log_softmax(-1)
    (found,) = BeamSearch(tmp_path / "graph", lang)([scores], DecodeConfig(), [Weights()], 0.4)
    assert found.best[0].text == "TACK AT CAT"

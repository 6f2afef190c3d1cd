import io

import pytest
import sentencepiece

from ballast.config.schema import TextConfig, TokenConfig
from ballast.errors import InputError
from ballast.text.lang import UNKNOWN_ID, Lang

KINDS = ["bpe", "unigram", "char", "word"]
TEXTS = ["one two two three", "", "ﬁn de l'été", "می\u200cخواهم", "你好 世界", "three " * 2000 + "Ω"]  # noqa: RUF001


def train(config, texts):
    return Lang.train(config, texts, TextConfig(noise_tags=()))


@pytest.mark.parametrize("kind", KINDS)
def test_text_survives_tokens_and_the_disk(kind, tmp_path):
    train(TokenConfig(kind=kind), TEXTS).save(tmp_path)
    lang = Lang.load(tmp_path)
    assert (tmp_path / "tokens.txt").read_text().startswith("<blk> 0\n<unk> 1\n")
    assert [lang.decode(lang.encode(text)) for text in TEXTS] == TEXTS


@pytest.mark.parametrize("kind", KINDS)
def test_blank_is_never_a_label(kind):
    lang = train(TokenConfig(kind=kind), [*TEXTS, "a <blk> b <unk> <space>"])
    for text in ["<blk>", "one <blk> two", "<unk>", "unseen Ж"]:
        assert lang.encode(text)
        assert all(0 < label < len(lang.tokens) for label in lang.encode(text))
    assert lang.encode("Ж")[-1] == UNKNOWN_ID
    assert len(set(lang.tokens)) == len(lang.tokens)


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_the_vocabulary_shrinks_to_the_text_and_states_its_minimum(kind):
    digits = ["zero one two three four", "five six seven eight nine"]
    assert len(train(TokenConfig(kind=kind, vocab_size=500), digits).tokens) < 500
    with pytest.raises(InputError, match="set at least 18"):
        train(TokenConfig(kind=kind, vocab_size=8), digits)
    assert len(train(TokenConfig(kind=kind, vocab_size=18), digits).tokens) == 18


def test_an_edited_token_table_is_refused(tmp_path):
    train(TokenConfig(kind="word"), ["a b"]).save(tmp_path)
    (tmp_path / "tokens.txt").write_text("<blk> 0\n<unk> 1\nb 3\n")
    with pytest.raises(InputError, match="changed or damaged"):
        Lang.load(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"user_defined_symbols": ["<blk>", "<sos/eos>"], "unk_id": 2, "bos_id": -1, "eos_id": -1},
        {"byte_fallback": True},
    ],
    ids=["unk is 0", "as icefall", "byte fallback"],
)
def test_another_toolkits_sentencepiece_model_never_gives_blank(options, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one two", "three"]),
        model_writer=model,
        vocab_size=300,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    (tmp_path / "bpe.model").write_bytes(model.getvalue())
    Lang.build(TokenConfig(source=str(tmp_path)), [], TextConfig()).save(tmp_path / "ours")
    lang = Lang.load(tmp_path / "ours")
    assert all(0 < label < len(lang.tokens) for label in lang.encode("one <blk> Ж <unk>"))
    assert lang.decode(lang.encode("two Ж")) == ("two Ж" if "byte_fallback" in options else "two <unk>")


def test_another_toolkits_token_table_is_numbered_anew(tmp_path):
    (tmp_path / "tokens.txt").write_text("<blank> 0\n<unk> 1\n\u2581 2\nb 3\na 4\n<sos/eos> 5\n#0 6\n")
    assert Lang.adopt(tmp_path).encode("ab c") == [4, 3, 2, UNKNOWN_ID]

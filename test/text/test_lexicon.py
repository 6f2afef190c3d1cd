import pytest

from ballast.config.schema import TextConfig, TokenConfig
from ballast.errors import InputError
from ballast.text.lang import UNKNOWN_ID, Lang


def phones(tmp_path, content):
    (tmp_path / "dict").write_bytes(content.encode())
    config = TokenConfig(kind="phone", lexicon=str(tmp_path / "dict"))
    Lang.build(config, ["red read", "red"], TextConfig(case="lower")).save(tmp_path / "lang")
    return Lang.load(tmp_path / "lang")


@pytest.mark.parametrize(
    "content",
    [
        "read R IY D\nread R EH D\nred R EH D\n<unk> SPN\n",
        "\ufeff;;; CMUdict\r\nREAD  R IY D\r\nREAD(1)\tR EH D # past\r\n\r\nRED R EH D\r\nRED R EH D",
        "read 0.4 R EH D\nread 1.0 R IY D\nred 1 R EH D\n",
    ],
)
def test_the_usual_forms_give_the_same_phones(tmp_path, content):
    lang = phones(tmp_path, content)
    assert [lang.tokens[label] for label in lang.encode("read red")] == [
        "R",
        "IY",
        "D",
        "<space>",
        "R",
        "EH",
        "D",
    ]
    assert lang.lexicon["read"] == [("R", "IY", "D"), ("R", "EH", "D")]
    assert lang.decode(lang.encode("read red")) == "read red"  # of homophones, the commoner
    assert lang.decode(lang.encode("red")[:2]) == "red"
    assert lang.decode(lang.encode("red")[:1]) == "<unk>"
    assert (lang.encode("blue"), lang.unknown_units("red blue")) == ([UNKNOWN_ID], ["blue"])


def test_a_word_without_a_pronunciation_is_refused(tmp_path):
    with pytest.raises(InputError, match="dict:2 has no pronunciation"):
        phones(tmp_path, "red R EH D\nread\n")

# ruff: noqa: RUF001
import pytest

from ballast.config.schema import TextConfig
from ballast.text.normalisation import normalise

PLAIN = TextConfig(case="lower", punctuation="remove")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("“Don’t,” she said — it's 3.5%, 'well-known'!", "don't she said it's 3.5% well known"),
        ("CAFE\u0301\ufeff\u00a0Ɛnyɛ", "caf\u00e9 ɛnyɛ"),
        ("हिन्दी, में।", "हिन्दी में"),
        ("مُحَمَّد، می\u200cخواهم؟", "مُحَمَّد می\u200cخواهم"),
        ("น้ำแข็ง ที่นี่", "น้ำแข็ง ที่นี่"),
        ("你好，世界。「はい」", "你好世界はい"),
        ("col·legi ג׳ירפה", "col·legi ג׳ירפה"),
        ("[noise] a<UNK> ++breath++ b <blk>, c < d > e", "a b c < d > e"),
    ],
)
def test_letters_and_marks_stay_and_the_rest_goes(text, expected):
    assert normalise(text, PLAIN) == normalise(expected, TextConfig(noise_tags=()))
    assert normalise(normalise(text, PLAIN), PLAIN) == normalise(text, PLAIN)


def test_the_default_changes_only_tags_and_the_unicode_form():
    assert normalise("Cafe\u0301, <sil> ﬁn!", TextConfig()) == "Caf\u00e9, ﬁn!"


def test_other_forms_and_tags():
    config = TextConfig(unicode="NFKC", case="upper", noise_tags=("SIL", "(*)"))
    assert normalise("ａ sil silver (cough) <b>", config) == "A SILVER <B>"


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("İzmir I\u0307yi ILIK", {"case": "lower"}, "izmir iyi ilik"),
        ("İzmir ILIK", {"case": "lower", "language": "tr"}, "izmir ılık"),
        ("izmir ılık", {"case": "upper", "language": "az-Latn"}, "İZMİR ILIK"),
        ("it’s dogs’ o‘z d´or", {}, "it's dogs' o'z d'or"),
    ],
)
def test_one_letter_or_apostrophe_has_one_form(text, settings, expected):
    assert normalise(text, TextConfig(**settings)) == expected

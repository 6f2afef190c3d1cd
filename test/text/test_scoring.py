import random

import pytest

from ballast.errors import InputError
from ballast.text.scoring import compare_transcripts, count_errors


def score_transcripts(*args, **options):
    comparison = compare_transcripts(*args, **options)
    comparison.announce()
    return comparison.total


def distance(left, right):
    if not left or not right:
        return len(left) + len(right)
    substitute = distance(left[1:], right[1:]) + (left[0] != right[0])
    return min(substitute, distance(left[1:], right) + 1, distance(left, right[1:]) + 1)


def test_errors_are_the_unit_cost_edit_distance():
    chance = random.Random(0)
    for _ in range(200):
        reference, hypothesis = (chance.choices("abc", k=chance.randint(0, 5)) for _ in range(2))
        counts = count_errors(reference, hypothesis)
        assert counts.errors == distance(reference, hypothesis)
        assert counts.insertions - counts.deletions == len(hypothesis) - len(reference)


def test_missing_hypotheses_are_deletions(capsys):
    references = {"a": "one two three", "b": "four five", "c": "", "d": "six"}
    hypotheses = {"a": "one too three", "c": "um", "d": "", "z": "stray"}
    assert str(score_transcripts(references, hypotheses)) == "%WER 83.33 [ 5 / 6, 1 ins, 3 del, 1 sub ]"
    warnings = capsys.readouterr().err
    assert "no hypothesis for b" in warnings
    assert "no reference for z" in warnings


@pytest.mark.parametrize(
    ("references", "message"), [({"a": ""}, "no words"), ({"b": "one"}, "no hypothesis has an id")]
)
def test_files_that_cannot_be_compared_are_refused(references, message):
    with pytest.raises(InputError, match=message):
        score_transcripts(references, {"a": "one"})


def test_languages_without_spaces_are_scored_by_character():
    references, hypotheses = {"a": "今天 天气 好 ok"}, {"a": "今天天很好ok"}
    assert str(score_transcripts(references, hypotheses)) == "%WER 14.29 [ 1 / 7, 0 ins, 0 del, 1 sub ]"
    assert score_transcripts(references, hypotheses, by="word").words == 4
    assert score_transcripts({"a": "안녕 하세요"}, {"a": ""}).words == 2

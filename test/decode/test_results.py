import pytest
import soundfile

from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.tables import read_transcripts, write_table
from ballast.data.corpus.utterances import Utterance
from ballast.errors import InputError
from support import ballast, decode, hum


def results(recipe):
    return (recipe.exp / "RESULTS").read_text().splitlines()


@pytest.mark.parametrize("jobs", [1, 12])
def test_results_has_a_line_per_set_with_dev_first(recipe, trained, jobs):
    for name in ("test", "dev", "test"):
        decode(recipe, trained, name, jobs)
    expected = []
    for name in ("dev", "test"):
        texts = read_transcripts(recipe.data / name / "text")
        assert read_transcripts(recipe.exp / f"decode_{name}_greedy/hyp") == texts
        words = len(" ".join(texts.values()).split())
        expected.append(f"%WER 0.00 [ 0 / {words}, 0 ins, 0 del, 0 sub ] {recipe.exp}/decode_{name}_greedy")
    assert results(recipe) == expected


def test_an_undecodable_utterance_counts_as_deleted_words(recipe, trained):
    lost = Utterance("lost", recipe.root / "lost.wav", "LOW HIGH LOW", "lost")
    click = Utterance("click", recipe.root / "click.wav", "[noise] MID", "click")
    soundfile.write(click.audio, hum([])[:320], 8000)  # 40 ms
    write_data_dir(recipe.data / "test", [click, *read_data_dir(recipe.data / "test").utterances, lost])
    recipe.make_features("test")
    decode(recipe, trained, "test", jobs=1)
    assert "0 ins, 4 del, 0 sub" in results(recipe)[0]


def test_words_that_the_tokenizer_lacks_stay_in_the_reference(recipe, trained):
    texts = read_transcripts(recipe.data / "test/text") | {"test0-00": "UNHEARD <unk>"}
    write_table(recipe.data / "test/text", texts)
    decode(recipe, trained, "test", jobs=1)
    assert read_transcripts(recipe.exp / "decode_test_greedy/ref")["test0-00"] == "UNHEARD"
    assert "0 del, 1 sub" in results(recipe)[0]


def test_an_interrupted_decoding_has_no_result(recipe, trained):
    ballast(
        "step", "decode-start", trained.exp / "final", recipe.data / "test", recipe.exp / "decode_test_greedy"
    )
    decode(recipe, trained, "dev")
    assert [line.rpartition("/")[2] for line in results(recipe)] == ["decode_dev_greedy"]


def test_a_failed_decoding_leaves_the_earlier_result_until_one_succeeds(recipe, trained):
    folder = decode(recipe, trained, "test")
    before, hypotheses = results(recipe), (folder / "hyp").read_text()
    recipe.make_features("test", "features.num_bins=20")
    with pytest.raises(InputError, match="num_bins was 20"):
        decode(recipe, trained, "test")
    assert (results(recipe), (folder / "hyp").read_text()) == (before, hypotheses)

    write_table(recipe.data / "test/text", read_transcripts(recipe.data / "test/text") | {"test0-00": "X"})
    recipe.make_features("test")
    (folder / "log").mkdir()
    decode(recipe, trained, "test")
    assert "1 sub" in results(recipe)[0]
    assert (folder / "log").is_dir()
    assert sorted(path.name for path in recipe.exp.iterdir()) == ["RESULTS", "decode_test_greedy"]


def test_features_that_the_model_was_not_trained_on_are_refused(recipe, trained):
    recipe.make_features("test", "features.sample_rate=16000")
    with pytest.raises(InputError, match="sample_rate was 16000 and is now 8000"):
        decode(recipe, trained, "test", jobs=1)

import numpy as np
import pytest
import soundfile

from ballast.data.directory import Utterance, read_data_dir, write_data_dir
from ballast.data.tables import read_transcripts
from ballast.errors import InputError
from support import read_jsonl


@pytest.fixture
def planted(recipe):
    """0.16 s is 16 frames, 4 after subsampling; 0.175 s gives 5 at speed 1.0 and 4 at 1.1."""
    extras = []
    for utt, seconds, text in [
        ("fits", 0.16, "LOW MID LOW MID"),
        ("repeats", 0.14, "LOW LOW LOW"),
        ("tight", 0.175, "LOW LOW LOW"),
        ("wordless", 0.16, ""),
    ]:
        path = recipe.root / f"{utt}.wav"
        soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, int(8000 * seconds)), 8000)
        extras.append(Utterance(utt, path, text, utt))
    extras.append(Utterance("lost", recipe.root / "lost.wav", "LOW", "lost"))
    write_data_dir(recipe.data / "train", read_data_dir(recipe.data / "train") + extras)
    recipe.run_stages_2_to_4()
    return recipe


def findings_of(recipe):
    return {finding.pop("utt"): finding for finding in read_jsonl(recipe.data / "train_clean/findings.jsonl")}


def test_what_cannot_be_aligned_is_dropped_with_its_reason(planted):
    findings = findings_of(planted)
    assert set(findings) == {"lost", "repeats", "sp0.9-repeats", "sp1.1-repeats", "sp1.1-tight"}
    assert findings["lost"]["reason"] == "bad_audio"
    assert findings["sp1.1-tight"] == {
        "reason": "unalignable",
        "action": "dropped",
        "detail": "needs 5 frames (3 tokens + 2 repeats), has 4 (16 before subsampling)",
    }
    everything = read_transcripts(planted.data / "train_sp/text").keys()
    assert read_transcripts(planted.data / "train_clean/text").keys() == everything - findings.keys()


def test_the_models_own_subsampling_decides(planted):
    planted.run_stages_3_and_4("model.options.subsampling=2")
    assert set(findings_of(planted)) == {"lost"}
    planted.run_stages_3_and_4(
        "model.class=user_models:Plain"
    )  # rounds down where the built-in models round up
    assert {"tight", "sp1.1-fits"} < set(findings_of(planted))


def test_dropping_everything_names_the_setting(recipe):
    with pytest.raises(InputError, match="subsampling"):
        recipe.run_stages_3_and_4("model.class=user_models:Plain model.options.stride=149 tokens.kind=char")

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from ballast.audit.alignment import FrameRate
from ballast.audit.result import judge
from ballast.config.files import load_config
from ballast.config.schema import CriterionConfig, FeatureConfig, TextConfig, TokenConfig
from ballast.criteria.choice import build_criterion
from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.tables import read_table, read_transcripts
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.feature_set import Example
from ballast.data.front_ends.base import front_end_for
from ballast.errors import InputError
from ballast.models.spec import BUILT_IN, ModelSpec
from ballast.text.lang import Lang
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
    utterances = read_data_dir(recipe.data / "train").utterances
    # Quick speech all round, so that the short clips do not stand out by their rate.
    quick = [replace(u, text=" ".join(["LOW MID"] * (1 + len(u.text.split())))) for u in utterances]
    write_data_dir(recipe.data / "train", quick + extras)
    recipe.run_stages_2_to_4()
    return recipe


def findings_of(recipe):
    findings = read_jsonl(recipe.data / "train_clean/findings.jsonl")
    return {finding.pop("utt"): finding for finding in findings if finding["action"] == "dropped"}


def test_what_cannot_be_aligned_is_dropped_with_its_reason(planted):
    findings = findings_of(planted)
    assert set(findings) == {"lost", "repeats", "sp0.9-repeats", "sp1.1-repeats", "sp1.1-tight"}
    assert findings["lost"]["reason"] == "unreadable"
    assert findings["sp1.1-tight"] == {
        "reason": "unalignable",
        "action": "dropped",
        "detail": "needs 5 frames (3 tokens + 2 repeats), has 4 at speed 1.1",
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


def test_a_systematic_cause_stops_with_a_setting_that_was_tried(recipe):
    for path in (recipe.data / name / "text" for name in ("train", "train_sp", "dev")):
        path.write_text(path.read_text().replace("LOW", "LOWER"))
    settings = "tokens.kind=char model.options.subsampling=8"
    tried = r"\d+% cannot be aligned with characters at subsampling 8; at subsampling 4, 0%"
    with pytest.raises(InputError, match=rf"{tried}; use model\.options\.subsampling=4"):
        recipe.run_stages_3_and_4(settings)
    assert (recipe.data / "train_clean/report.html").exists()
    with pytest.raises(InputError, match="run stage 4"):
        recipe.warm_start(settings)
    recipe.run_stages_3_and_4("tokens.kind=char model.options.subsampling=4")
    assert findings_of(recipe) == {}


def test_a_model_without_that_option_is_offered_larger_units(recipe):
    with pytest.raises(
        InputError, match=r"by this model; with up to 500 BPE pieces, 0%; use tokens\.kind=bpe"
    ):
        recipe.run_stages_3_and_4("tokens.kind=char model.class=user_models:Plain model.options.stride=10")


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("subsampling", [1, 2, 4, 8])
@pytest.mark.parametrize("backend", ["torch", pytest.param("k2", marks=pytest.mark.k2)])
@torch.no_grad()
def test_the_loss_is_finite_exactly_for_what_is_not_dropped_as_unalignable(name, subsampling, backend):
    config = load_config(
        None, f"model.class={name} model.options={{dim: 8, layers: 1, subsampling: {subsampling}}}"
    )
    bins = 1 if name == "basecaller" else 6  # it makes frames of the bins too
    spec = ModelSpec(config.model, front_end_for(FeatureConfig(num_bins=bins)), 4)
    model, random = spec.build().eval(), np.random.default_rng(subsampling)
    lang = Lang(TokenConfig(kind="word"), ["a", "b"], TextConfig())
    examples = [
        Example(
            f"u{n}", f"u{n}", "s", " ".join(random.choice(["a", "b"], random.integers(0, 7))), "", int(frames)
        )
        for n, frames in enumerate(random.integers(1, 9 * subsampling, 150))
    ]
    result = judge(examples, {}, [], lang, FrameRate(100, spec.output_frames), config.audit)
    lengths = torch.tensor([example.frames for example in examples])
    criterion = build_criterion(CriterionConfig(backend=backend), torch.device("cpu"))
    losses = criterion(
        *model(torch.randn(150, int(lengths.max()), bins), lengths)[:2],
        [lang.encode(e.text) for e in examples],
    )
    finite = {example.id for example, loss in zip(examples, losses, strict=True) if loss.isfinite()}
    unalignable = {finding.utt for finding in result.findings if finding.reason == "unalignable"}
    assert min(len(result.kept), len(unalignable)) > 20
    assert {example.id for example in result.kept} <= finite
    assert unalignable == {example.id for example in examples} - finite


def test_the_audit_builds_no_model_that_states_its_lengths_even_to_try_other_settings(recipe):
    with pytest.raises(InputError, match=r"at subsampling 40; .* use model\.options\.subsampling=\d+"):
        recipe.run_stages_3_and_4("model.class=user_models:Unbuildable model.options.subsampling=40")


def test_the_page_counts_each_utterance_and_its_hours_once(prepared):
    frames = read_table(prepared.data / "train/utt2num_frames").values()
    row = f'<td>all<td class="number">48<td class="number">{sum(map(int, frames)) / 360_000:.4f}'
    assert row in (prepared.data / "train_clean/report.html").read_text()

import math
import re

import pytest
import torch

from ballast.config.files import load_config
from ballast.config.schema import FeatureConfig
from ballast.data.front_ends.base import front_end_for
from ballast.errors import InputError
from ballast.models.spec import BUILT_IN, ModelSpec
from ballast.system import devices
from user_models import Plain

pytestmark = pytest.mark.torch


def spec_of(overrides):
    return ModelSpec(
        load_config(None, overrides).model, front_end_for(FeatureConfig(num_bins=13)), vocab_size=7
    )


def build(overrides):
    torch.manual_seed(0)
    return spec_of(overrides).build()


def small(name, more=""):
    channels = "model.options.frontend_channels=4" * (name != "basecaller")
    blocks = "model.options.frontend_blocks=2" * (name == "gconv")
    return build(f"model.class={name} model.options={{dim: 16, layers: 2}} {channels} {blocks} {more}")


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("subsampling", [1, 2, 4, 8])
@torch.no_grad()
def test_padding_never_changes_an_output(name, subsampling, device):
    more = f"model.options.subsampling={subsampling} model.subtract_utterance_mean={subsampling == 2}"
    model = small(name, more).to(device)
    lengths = torch.tensor([1, 2, 3, 7, 8, 9, 30, 41, 16], device=device)
    features = 3 * torch.randn(len(lengths), 50, 13, device=device)  # the padding is noise, too
    model(features + 1, lengths)  # gives batch norm statistics that do not map zero to zero
    # The network is called directly as well, since it must not rely on its wrapper to clear the padding.
    for module in (model.eval(), model.network):
        together, together_lengths = module(features, lengths)[:2]
        inputs = lengths * (13 if name == "basecaller" else 1)  # which takes a row for a run of samples
        assert together_lengths.tolist() == [math.ceil(count / subsampling) for count in inputs.tolist()]
        assert torch.equal(together_lengths, module.output_lengths(lengths))
        for row, length in enumerate(lengths.tolist()):
            alone, *_ = module(features[row : row + 1, :length], lengths[row : row + 1])
            tolerance = 1e-4 if device.type == "cpu" else 1e-2  # cuDNN convolves in TF32
            torch.testing.assert_close(
                together[row, : together_lengths[row]], alone[0], atol=tolerance, rtol=0
            )


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_weight_gets_an_fp32_gradient(name, precision, device):
    try:
        devices.check_precision(device, precision)
    except InputError as error:
        pytest.skip(str(error))
    model = small(name).to(device)
    with devices.autocast(device, precision):
        logits, *_ = model(torch.randn(2, 40, 13, device=device), torch.tensor([40, 25], device=device))
    assert logits.dtype == {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    logits.float().square().mean().backward()
    for parameter in model.parameters():
        assert parameter.grad.dtype == torch.float32
        assert 0 < parameter.grad.norm() < math.inf


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_batch_of_one_frame_can_be_trained_on(name):
    logits, *_ = small(name)(torch.randn(1, 3, 13), torch.tensor([3]))
    assert logits.isfinite().all()


def test_a_users_class_gets_its_options():
    spec = spec_of("model.class=user_models:Plain model.options.stride=3")
    model = spec.check(spec.build())
    assert model.output_lengths(torch.tensor([10])).tolist() == [3]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.class=confomer", "did you mean conformer?"),
        ("model.class=nowhere:Net", "cannot import nowhere"),
        ("model.class=user_models:Absent", "no Module called Absent"),
        ("model.class=torch.nn:Linear", "needs a method output_lengths"),
        ("model.class=user_models:WrongLengths", "output_lengths says [50, 37]"),
        ("model.class=user_models:WrongRule", "length_rule says [203, 150]"),
        ("model.class=user_models:TimeFirst", "here (2, 50, 7)"),
        ("model.class=user_models:LogitsOnly", "should return a pair"),
        ("model.class=user_models:Faulty", "missing 2 required"),
        ("model.class=conv model.options.layer=2", "did you mean layers?"),
        ("model.class=conv model.options.subsampling=3", "model.options.subsampling cannot be 3"),
        ("model.class=conv model.options.kernel_size=4", "should be odd"),
        ("model.options.dim=100", "multiple of twice the heads"),
    ],
)
def test_a_bad_model_is_explained(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        spec_of(overrides).check(build(overrides))


def test_output_lengths_are_known_without_building():
    assert spec_of("model.class=user_models:Unbuildable").output_frames([9, 40]) == [2, 10]
    for name in BUILT_IN:
        spec, before = spec_of(f"model.class={name} model.options.subsampling=2"), torch.get_rng_state()
        frames = spec.output_frames([1, 7, 200])
        assert torch.equal(before, torch.get_rng_state())  # building would have drawn weights
        assert frames == spec.with_options(dim=8, layers=1).build().output_frames([1, 7, 200])


@pytest.mark.parametrize(
    ("kinds", "configured", "chosen"),
    [("waveform", "waveform", "waveform"), (("waveform", "matrices"), "filterbank", "matrices")],
)
def test_before_there_is_data_a_model_is_tried_on_an_input_that_it_may_get(
    monkeypatch, kinds, configured, chosen
):
    monkeypatch.setattr(Plain, "input_kinds", kinds, raising=False)
    config = load_config(None, f"model.class=user_models:Plain features.kind={configured}")
    assert ModelSpec.of(config, vocab_size=7).front_end.name == chosen

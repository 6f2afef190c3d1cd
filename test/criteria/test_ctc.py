import math
from itertools import groupby, product

import pytest
import torch

from ballast.config.schema import CriterionConfig
from ballast.criteria.choice import build_criterion
from ballast.criteria.ctc import Ctc, K2Ctc, TorchCtc
from ballast.data.batches.padding import pad_features
from ballast.data.features.feature_set import load_features, read_feature_set
from ballast.models.saved import SavedModel
from ballast.system.installed import k2_is_installed

pytestmark = pytest.mark.torch


@pytest.fixture(params=["torch", pytest.param("k2", marks=pytest.mark.k2)])
def criterion(request, device):
    return build_criterion(CriterionConfig(backend=request.param), device)


def loss_and_gradient(criterion, logits, lengths, targets):
    logits = logits.detach().requires_grad_()
    losses = criterion(logits, lengths, targets)
    # Unequal weights, so that a gradient sent to the wrong utterance would show.
    losses.backward(torch.linspace(0.5, 1, len(losses), device=losses.device, dtype=losses.dtype))
    return losses.detach().double(), logits.grad.double()


def torch_in_fp64(logits, lengths, targets):
    return TorchCtc(logits.device)._losses(logits.double().log_softmax(-1), lengths.tolist(), targets)


def assert_matches_torch(criterion, logits, lengths, targets):
    loss, gradient = loss_and_gradient(criterion, logits, lengths, targets)
    assert loss.isfinite().all()
    # torch's fp32 loss rounds at every frame, so its fp64 one is the finer judge.
    for reference, tolerance in [(torch_in_fp64, 2e-5), (TorchCtc(logits.device), 5e-3)]:
        expected_loss, expected_gradient = loss_and_gradient(reference, logits, lengths, targets)
        torch.testing.assert_close(loss, expected_loss, rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=tolerance)


def random_case(frames, tokens, classes, scale, device):
    torch.manual_seed(frames)
    lengths = torch.tensor([frames // 2, frames, 1, frames - 3, 5, frames // 2])
    targets = [torch.randint(1, classes, (n,)).tolist() for n in (tokens // 4, tokens, 0, 0, 0, tokens // 3)]
    targets[4] = [2, 2, 2]  # fits its five frames in exactly one way
    return scale * torch.randn(6, frames, classes, device=device), lengths, targets


@pytest.mark.k2
@pytest.mark.parametrize("shape", [(70, 20, 32, 1), (300, 60, 500, 1), (400, 180, 32, 1), (60, 15, 3, 10)])
def test_k2_matches_torch_on_random_outputs(shape, device):
    assert_matches_torch(K2Ctc(device), *random_case(*shape, device))


@pytest.mark.k2
@pytest.mark.parametrize("scale", [1e3, 1e7])
def test_the_beam_loses_nothing_to_rounding_when_logits_are_huge(scale, device):
    case = random_case(200, 40, 32, scale, device)
    torch.testing.assert_close(K2Ctc(device)(*case).double(), torch_in_fp64(*case), rtol=1e-5, atol=0)


@pytest.mark.k2
def test_k2_matches_torch_when_it_splits_a_batch(device):
    assert_matches_torch(K2Ctc(device, states_per_call=500), *random_case(70, 20, 32, 1, device))


@pytest.mark.k2
@pytest.mark.parametrize("transcripts", ["right", "wrong"])
def test_k2_matches_torch_on_trained_outputs(trained, transcripts, device):
    saved = SavedModel.load(trained.exp)
    examples = read_feature_set(trained.data / "train", 2).examples
    logits, lengths, _ = saved.build()(*pad_features([load_features(example) for example in examples]))
    targets = [saved.lang.encode(example.text) for example in examples]
    assert Ctc.best_path(logits, lengths) == targets
    assert any(Ctc.min_frames(target) > len(target) for target in targets)
    assert lengths.tolist() != sorted(lengths.tolist(), reverse=True)
    if transcripts == "wrong":
        targets = [*targets[1:], []]
    assert_matches_torch(K2Ctc(device), logits.to(device), lengths, targets)


@pytest.mark.parametrize("target", [[], [1], [1, 1], [2, 1, 2], [1, 1, 1]])
def test_the_loss_sums_over_all_paths(criterion, target, device):
    torch.manual_seed(0)
    logits = torch.randn(1, 4, 3, device=device)
    probabilities = logits[0].softmax(-1).tolist()
    total = sum(
        math.prod(frame[label] for frame, label in zip(probabilities, path, strict=True))
        for path in product(range(3), repeat=4)
        if [label for label, _ in groupby(path) if label] == target
    )
    assert math.exp(-criterion(logits, torch.tensor([4]), [target])) == pytest.approx(total, rel=1e-5)


@pytest.mark.k2
def test_no_beam_can_leave_a_target_without_a_path(device):
    import k2

    # The model is sure of blank throughout, so every path that emits the target starts far behind the best.
    logits, lengths, targets = torch.zeros(1, 40, 4, device=device), torch.tensor([40]), [[1, 2, 3] * 4]
    logits[:, :, 0] = 60
    scores = k2.DenseFsaVec(logits.log_softmax(-1), torch.tensor([[0, 0, 40]], dtype=torch.int32))
    pruned = k2.intersect_dense_pruned(k2.ctc_graph(targets, device=device), scores, 20, 8, 1, 1000)
    assert pruned.get_tot_scores(True, True).isinf()
    assert_matches_torch(K2Ctc(device), logits, lengths, targets)


def test_min_frames_is_exactly_where_the_loss_becomes_finite(criterion, device):
    torch.manual_seed(0)
    for _ in range(20):
        target = torch.randint(1, 3, (int(torch.randint(2, 8, ())),)).tolist()
        needs = Ctc.min_frames(target)
        losses = criterion(
            torch.randn(2, needs, 3, device=device), torch.tensor([needs - 1, needs]), [target] * 2
        )
        assert losses.isinf().tolist() == [True, False]


@pytest.mark.parametrize("rows", [[1], [0, 1, 2]])
def test_a_nan_spoils_only_its_own_loss(criterion, rows, device):
    logits = torch.zeros(3, 6, 4, device=device)
    logits[rows, 2] = math.nan
    losses = criterion(logits.requires_grad_(), torch.tensor([5, 6, 4]), [[1], [2], [3]])
    assert losses.isnan().tolist() == [row in rows for row in range(3)]
    losses.sum().backward()


@pytest.mark.parametrize("label", [0, 4, -1])
def test_a_label_out_of_range_is_refused(criterion, label, device):
    with pytest.raises(ValueError, match="between 1 and 3"):
        criterion(torch.zeros(1, 5, 4, device=device), torch.tensor([5]), [[1, label]])


def test_half_precision_logits_give_an_fp32_loss(criterion, device):
    logits = torch.randn(1, 9, 4, device=device).bfloat16()
    losses = [criterion(scores, torch.tensor([9]), [[1, 2]]) for scores in (logits, logits.float())]
    assert losses[0].dtype == torch.float32
    assert losses[0] == losses[1]


def test_k2_is_the_default_wherever_it_is_installed():
    assert build_criterion(CriterionConfig(), torch.device("cpu")).backend == (
        "k2" if k2_is_installed() else "torch"
    )


def test_the_best_path_merges_repeats_and_ignores_padding():
    logits = torch.nn.functional.one_hot(torch.tensor([[1, 1, 0, 1, 2, 2, 0, 3]])).float()
    assert Ctc.best_path(logits, torch.tensor([7])) == [[1, 1, 2]]

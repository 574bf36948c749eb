import functools
import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import (
    FLOATS,
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    misaligned,
    needs_torchscript,
    strided,
    with_gradients,
)

REDUCTIONS = ["none", "mean", "sum"]


def both_passes(module, inputs, targets, **options):
    """The loss, and the gradients of whatever is floating."""
    loss = functools.partial(module.sigmoid_focal_loss, **options)
    if targets.is_floating_point():
        return with_gradients(loss, inputs, targets)
    return with_gradients(functools.partial(loss, targets=targets), inputs)


def test_hand_computed(backend):
    loss = backend(rcnn_ops.sigmoid_focal_loss, torch.zeros(3, 2), torch.tensor([1, 2, -1]))
    assert_close(loss, math.log(2) / 4 * torch.tensor([[0.75, 0.25], [0.75, 0.75], [0, 0]]))


@given(
    seed=SEEDS,
    shape=st.lists(st.integers(0, 19), max_size=3),
    alpha=st.sampled_from([-1, 0, 0.25, 1]),
    gamma=st.sampled_from([0, 0.5, 1, 2, 3.5]),
    reduction=st.sampled_from(REDUCTIONS),
    layout=st.sampled_from([torch.clone, misaligned, strided]),
    classes=st.booleans(),
)
def test_matches_reference(backend, seed, shape, alpha, gamma, reduction, layout, classes):
    torch.manual_seed(seed)
    inputs = 4 * torch.randn(shape, dtype=torch.float64)
    targets = (2 * torch.rand_like(inputs) - 0.5).clamp(0, 1)
    if classes and shape:
        targets = torch.randint(-1, shape[-1] + 1, shape[:-1])
    options = {"alpha": alpha, "gamma": gamma, "reduction": reduction}
    actual = backend(both_passes, rcnn_ops, layout(inputs), layout(targets), **options)
    assert_close(actual, both_passes(reference, inputs, targets, **options))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("gamma", [2, 1.5])
@pytest.mark.parametrize(("rows", "classes"), [(999, 7), (4099, 1), (3, 2501), (999, None)])
def test_dtypes_across_blocks(backend, dtype, reduction, gamma, rows, classes):
    inputs = (2 * torch.randn(rows, classes or 5)).to(dtype)
    targets = torch.randint(-1, classes + 1, (rows,)) if classes else torch.rand_like(inputs)
    options = {"gamma": gamma, "reduction": reduction}
    actual = backend(both_passes, rcnn_ops, inputs, targets, **options)
    expected = both_passes(reference, inputs.double(), targets, **options)
    assert_close(actual, [one.to(dtype) for one in expected], looser=2)


@pytest.mark.parametrize("gamma", [0, 1, 2, 3])
def test_matches_torchvision_even_outside_0_to_1(backend, gamma):
    inputs, targets = 3 * torch.randn(300, 9), torch.randint(-1, 3, (300, 9)).float()
    actual = backend(both_passes, rcnn_ops, inputs, targets, gamma=gamma)
    assert_close(actual, both_passes(torchvision.ops, inputs, targets, gamma=gamma))


@pytest.mark.parametrize("gamma", [2, 0.5])
@pytest.mark.parametrize("target", [False, True])
def test_small_losses_keep_their_digits(backend, gamma, target):
    inputs = torch.linspace(-25, 25, 2001)
    targets = torch.full(inputs.shape, target)
    actual = backend(both_passes, rcnn_ops, inputs, targets, gamma=gamma)
    expected = both_passes(reference, inputs.double(), targets, gamma=gamma)
    torch.testing.assert_close(actual, expected, rtol=5e-6, atol=0, check_dtype=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("gamma", [2, 0.5, 0])
def test_huge_logits(backend, dtype, gamma):
    largest = torch.finfo(dtype).max / 2
    inputs = torch.tensor([2000, -2000, largest, -largest], dtype=dtype, device=backend.device)
    for target in (0, 1):
        logits = inputs.clone().requires_grad_()
        loss = rcnn_ops.sigmoid_focal_loss(logits, torch.full_like(inputs, target), -1, gamma)
        loss.backward(torch.ones_like(loss))
        wrong = (inputs > 0) != target
        assert_close(loss.detach() / inputs.abs(), wrong.to(dtype))
        assert_close(logits.grad, inputs.sign() * wrong)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_negative_has_the_same_bits_whatever_its_neighbours(backend, dtype):
    def passes(targets):
        loss = functools.partial(rcnn_ops.sigmoid_focal_loss, targets=backend.move(targets))
        return [one[::2] for one in backend(with_gradients, loss, inputs)]

    inputs = torch.cat([torch.linspace(-120, 120, 999), 3 * torch.randn(999)]).to(dtype)
    inputs[:6:2] = torch.tensor([INF, -INF, NAN])
    assert_same(passes(torch.zeros_like(inputs)), passes((torch.arange(1998) % 2).to(dtype)))


def test_infinite_and_nan_logits(backend):
    inputs = torch.tensor([[INF, -INF], [-INF, INF], [NAN, NAN], [NAN, INF]])
    loss, gradient = backend(both_passes, rcnn_ops, inputs, torch.tensor([0, 0, 0, -1]))
    assert_same(loss, torch.tensor([[0, 0], [INF, INF], [NAN, NAN], [0, 0]]))
    assert_same(gradient[[0, 2, 3]], torch.tensor([[0, 0], [NAN, NAN], [0, 0]]))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float64])
def test_dtypes_of_targets(backend, dtype):
    inputs, targets = torch.randn(5, 5), torch.eye(5).to(dtype)
    expected = reference.sigmoid_focal_loss(inputs, targets)
    assert_close(backend(rcnn_ops.sigmoid_focal_loss, inputs, targets), expected)
    classes = torch.arange(5, dtype=torch.int16)
    assert_close(backend(rcnn_ops.sigmoid_focal_loss, inputs, classes), expected.float())


def test_each_backward_pass_has_its_own_scale(backend):
    inputs = torch.randn(9, 4, device=backend.device, requires_grad=True)
    classes = torch.arange(9, device=backend.device) % 6 - 1
    loss = rcnn_ops.sigmoid_focal_loss(inputs, classes, reduction="sum")
    first, second = (torch.autograd.grad(k * loss, inputs, retain_graph=True)[0] for k in (3, 1))
    assert_close(first, 3 * second)
    loss = rcnn_ops.sigmoid_focal_loss(inputs, classes, reduction="sum")
    assert not torch.autograd.grad(INF * loss, inputs)[0][classes < 0].any()


def test_autocast_gives_float32(backend):
    inputs = torch.full((400, 100), 8.0, dtype=torch.float16, device=backend.device)
    inputs.requires_grad_()
    with torch.autocast(backend.device, torch.float16):
        loss = rcnn_ops.sigmoid_focal_loss(inputs, torch.zeros_like(inputs), reduction="sum")
    loss.backward()
    expected = reference.sigmoid_focal_loss(torch.tensor(8.0), torch.tensor(0.0)) * 40_000
    assert_close(loss.cpu(), expected)  # beyond the range of float16
    assert inputs.grad.dtype == torch.float16


@pytest.mark.parametrize("label", [-2, 4])
def test_a_class_out_of_range_is_refused(label):
    with pytest.raises(RuntimeError, match=f"class {label}, expected -1 .* from 0 to 3"):
        rcnn_ops.sigmoid_focal_loss(torch.zeros(2, 3), torch.tensor([0, label]))


@needs_torchscript
def test_scripts():
    inputs, targets = torch.randn(4, 3), torch.rand(4, 3)
    scripted = torch.jit.script(rcnn_ops.sigmoid_focal_loss)
    assert_same(scripted(inputs, targets), rcnn_ops.sigmoid_focal_loss(inputs, targets))


@pytest.mark.parametrize(
    ("error", "targets", "options", "message"),
    [
        (RuntimeError, torch.ones(3), {}, r"shape \[3\], expected \[2, 3\] like inputs, or \[2\]"),
        (RuntimeError, torch.ones(2), {}, "as class indices, has dtype Float, expected an integer"),
        (ValueError, torch.ones(2, 3), {"alpha": 2}, "alpha is 2, expected a number from 0 to 1"),
        (ValueError, torch.ones(2, 3), {"gamma": -1}, "gamma is -1, expected a finite number"),
        (ValueError, torch.ones(2, 3), {"reduction": "all"}, "reduction is 'all'"),
    ],
)
def test_errors(error, targets, options, message):
    with pytest.raises(error, match=message):
        rcnn_ops.sigmoid_focal_loss(torch.ones(2, 3), targets, **options)

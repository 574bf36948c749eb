import functools
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import rcnn_ops
from rcnn_ops import reference
from support import (
    FLOATS,
    INF,
    NAN,
    SEEDS,
    assert_close,
    misaligned,
    spoil,
    strided,
    with_gradients,
)

REDUCTIONS = ["none", "mean", "sum"]


def test_hand_computed(backend):
    input, target = torch.tensor([0.5, -3.0, 2.0]), torch.zeros(3)
    assert backend(rcnn_ops.SmoothL1Loss(1.0, "none"), input, target).tolist() == [0.125, 2.5, 1.5]
    assert backend(rcnn_ops.SmoothL1Loss(0.0, "sum"), input, target).item() == 5.5
    weight = torch.tensor([8.0, 2, 0])
    assert backend(rcnn_ops.SmoothL1Loss(), input, target, weight).item() == 2


@given(
    seed=SEEDS,
    shape=st.lists(st.integers(0, 19), max_size=3),
    beta=st.sampled_from([0.0, 1 / 9, 1.0]),
    reduction=st.sampled_from(REDUCTIONS),
    layout=st.sampled_from([torch.clone, misaligned, strided]),
)
def test_matches_reference(backend, seed, shape, beta, reduction, layout):
    torch.manual_seed(seed)
    weight_shape = [size if torch.rand(()) < 0.5 else 1 for size in shape][seed % 2 :]
    inputs = [
        layout(torch.randn(one, dtype=torch.float64).round(decimals=1))
        for one in (shape, shape, weight_shape)
    ]
    ours, theirs = (
        functools.partial(module.smooth_l1_loss, beta=beta, reduction=reduction)
        for module in (rcnn_ops, reference)
    )
    assert_close(backend(with_gradients, ours, *inputs), with_gradients(theirs, *inputs))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("weight_shape", [(), (3, 1), (7,), (999, 1, 1), (999, 1, 7), (999, 3, 7)])
def test_dtypes_and_weights(backend, dtype, reduction, weight_shape):
    input, target = torch.randn(2, 999, 3, 7).to(dtype)
    weight = torch.rand(weight_shape).to(dtype)

    def run(module, input, target, weight):
        return with_gradients(
            lambda *pair: module.smooth_l1_loss(*pair, weight, 0.5, reduction), input, target
        )

    loss, *gradients = run(reference, input, target, weight)
    assert_close(backend(run, rcnn_ops, input, target, weight), (loss.to(dtype), *gradients))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(backend, reduction):
    inputs = [backend.move(torch.randn(n, 4).double()).requires_grad_() for n in (3, 3, 1)]
    loss = functools.partial(rcnn_ops.smooth_l1_loss, reduction=reduction)
    assert torch.autograd.gradcheck(loss, inputs)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_zero_weight_hides_nan(backend, dtype):
    input = torch.tensor([NAN, 1.0, 3.0], requires_grad=True)
    target, weight = torch.tensor([0, INF, 0]), torch.tensor([0, 0, 1], dtype=dtype)
    loss = backend(rcnn_ops.smooth_l1_loss, input, target, weight, reduction="sum")
    loss.backward()
    assert loss.item() == 2.5
    assert input.grad.tolist() == [0, 0, 1]
    assert backend(rcnn_ops.smooth_l1_loss, input, target).isnan()


def test_the_mean_of_nothing_is_zero(backend):
    assert backend(rcnn_ops.smooth_l1_loss, torch.ones(0, 4), torch.ones(0, 4)).item() == 0


def test_autocast_gives_float32(backend):
    input = torch.full((100_000,), 3.0, dtype=torch.float16, requires_grad=True)
    with torch.autocast(backend.device, torch.float16):
        loss = backend(rcnn_ops.smooth_l1_loss, input, torch.zeros_like(input), reduction="sum")
    loss.backward()
    assert (loss.dtype, loss.item()) == (torch.float32, 250_000)
    assert (input.grad == 1).all()


@given(seed=SEEDS, beta=st.sampled_from([0.0, 0.5]))
def test_any_numbers(backend, seed, beta):
    torch.manual_seed(seed)
    arguments = *(spoil(torch.randn(200), 0.2) for _ in range(3)), beta, "none"
    actual, expected = (
        backend(rcnn_ops.smooth_l1_loss, *arguments),
        reference.smooth_l1_loss(*arguments),
    )
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_a_second_backward_pass_and_a_scaled_one(backend):
    input = backend.move(torch.tensor([0.5, -3.0])).requires_grad_()
    loss = rcnn_ops.smooth_l1_loss(input, torch.zeros_like(input))
    for scale in (4, 1, 1):
        (gradient,) = torch.autograd.grad(scale * loss, input, retain_graph=True)
        assert gradient.tolist() == [scale / 4, -scale / 2]
        gradient.zero_()


def test_a_batch_of_upstream_gradients(backend):
    input = backend.move(torch.tensor([0.5, -3.0])).requires_grad_()
    loss = rcnn_ops.smooth_l1_loss(input, torch.zeros_like(input))
    scales = backend.move(torch.tensor([1.0, 4]))
    (gradients,) = torch.autograd.grad(loss, input, scales, is_grads_batched=True)
    assert gradients.tolist() == [[0.25, -0.5], [1, -2]]


def test_checkpointing_frees_the_early_gradient():
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            if "and_gradient" in op.__name__:
                gradients.append(weakref.ref(result[1].untyped_storage()))
            return result

    input, gradients = torch.tensor([0.5, -3.0], requires_grad=True), []
    with Watcher():
        loss = checkpoint(rcnn_ops.smooth_l1_loss, input, torch.zeros(2), use_reentrant=False)
    assert [gradient() for gradient in gradients] == [None]
    loss.backward()
    assert input.grad.tolist() == [0.25, -0.5]

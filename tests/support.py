"""Inputs and comparisons that many tests share."""

import math

import pytest
import torch
from hypothesis import strategies as st

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SEEDS = st.integers(0, 2**31)
NAN, INF = math.nan, math.inf

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


def boxes(*shape, extent=100.0, size=40.0, dtype=torch.float32):
    corners = torch.rand(*shape, 2, dtype=torch.float64) * extent
    return torch.cat([corners, corners + 1 + torch.rand_like(corners) * size], -1).to(dtype)


def grid_boxes(*shape):
    """On a small integer grid, so that ties, touching, empty and inverted boxes are common."""
    corners = torch.randint(-2, 6, (*shape, 2))
    return torch.cat([corners, corners + torch.randint(-1, 6, (*shape, 2))], -1).float()


def spoil(tensor, share=0.05, values=(NAN, INF, -INF, 1e30, -1e30, 0.0, -0.0, 1e-40)):
    """A copy with some entries replaced by awkward values."""
    awkward = torch.tensor(values)[torch.randint(len(values), tensor.shape)].to(tensor.dtype)
    return torch.where(torch.rand(tensor.shape) < share, awkward, tensor)


def rois(count, images, height, width, dtype=torch.float32):
    """RoIs of all sizes, some of them partly or wholly off the map."""
    sides = torch.tensor([width, height])
    corners = (torch.rand(count, 2) * 1.3 - 0.25) * sides
    ends = corners + torch.rand(count, 2) ** 2 * 1.2 * sides
    return torch.cat([torch.randint(images, (count, 1)), corners, ends], 1).to(dtype)


def misaligned(tensor):
    """Contiguous, but one element past an aligned address."""
    return torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape)


def strided(tensor):
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def with_gradients(function, *inputs):
    """The result, then the gradients of a fixed random weighting of it."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    generator = torch.Generator().manual_seed(1)
    weights = torch.randn(result.shape, generator=generator).bfloat16().to(result)
    return result.detach(), *torch.autograd.grad(result, inputs, weights)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_close(actual, expected, looser=1):
    """To within rounding, judged against the tensor's scale, since its sums may cancel."""
    if not isinstance(expected, torch.Tensor):
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, looser)
        return
    rounding = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 5e-6}
    tolerance = rounding.get(expected.dtype, 1e-12) * looser
    finite = expected[expected.isfinite()]
    scale = max(float(finite.detach().abs().max()), 1e-3) if finite.numel() else 1
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)

"""The smooth-L1 loss, with weights."""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from rcnn_ops.ops._define import FIRST_ORDER_ONLY, Gradient, define


def _result_dtype(*tensors: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, [t.dtype for t in tensors if t is not None])


def _fake(input: Tensor, target: Tensor, weight: Tensor | None, _: float, reduction: str) -> Tensor:
    shape = input.shape if reduction == "none" else ()
    return input.new_empty(shape, dtype=_result_dtype(input, target, weight))


def _fake_backward(grad: Tensor | None, input: Tensor, *rest: Any) -> Tensor:
    return input.new_empty(input.shape, dtype=_result_dtype(grad, input, *rest[:2]))


def _save(ctx: Any, _: Tensor, *arguments: Any) -> None:
    ctx.save_for_backward(*arguments[:3])
    ctx.options, ctx.ready = arguments[3:], None


def _eager_forward(
    ctx: Any, input: Tensor, target: Tensor, weight: Tensor | None, beta: float, reduction: str
) -> Tensor:
    """Takes the gradient of a reduced loss in the same pass, which spares reading the input twice.

    Half precision does not: its gradient would underflow before a loss scale reached it. Nor does
    a GPU, where looking at that scale would mean waiting.
    """
    if reduction != "none" and input.itemsize > 2 and input.is_cpu:
        loss, ctx.ready = _loss_and_gradient(input, target, weight, beta, reduction)
    else:
        loss, ctx.ready = _loss(input, target, weight, beta, reduction), None
    ctx.save_for_backward(input, target, weight)
    ctx.options = beta, reduction
    return loss


def _is_plain(grad: Tensor) -> bool:
    """Not part of a second derivative, of a batch of gradients, or of a trace."""
    batched = torch._C._functorch.is_legacy_batchedtensor(grad)
    watched = torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling()
    return type(grad) is Tensor and not (batched or watched or torch.is_grad_enabled())


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    input, target, weight = ctx.saved_tensors
    beta, reduction = ctx.options
    needed = ctx.needs_input_grad
    by_input, ctx.ready = ctx.ready, None  # given away, so a second backward pass recomputes it
    usable = by_input is not None and _is_plain(grad)
    scale = grad.item() if usable else 0
    if not (usable and math.isfinite(scale)):  # an infinite scale must leave zero weights at 0
        by_input = _backward(grad, input, target, weight, beta, reduction)
    elif scale != 1:
        by_input.mul_(grad)
    by_weight = None
    if needed[2]:
        count = max(input.numel(), 1) if reduction == "mean" else 1
        by_weight = _loss(input, target, None, beta, "none") * (grad / count)
        by_weight = by_weight.masked_fill((weight == 0) & ~by_weight.isfinite(), 0)
    return by_input, -by_input if needed[1] else None, by_weight


_loss = define(
    "smooth_l1_loss(Tensor input, Tensor target, Tensor? weight, float beta, str reduction)"
    " -> Tensor",
    _fake,
    Gradient(_save, _gradients, _eager_forward),
    float32_autocast=True,
)
_loss_and_gradient = define(
    "smooth_l1_loss_and_gradient(Tensor input, Tensor target, Tensor? weight, float beta,"
    " str reduction) -> (Tensor, Tensor)",
    lambda *arguments: (_fake(*arguments), _fake_backward(None, *arguments)),
)
_backward = define(
    "smooth_l1_loss_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, float beta,"
    " str reduction) -> Tensor",
    _fake_backward,
    FIRST_ORDER_ONLY,
)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    beta: float = 1.0,
    reduction: str = "mean",
) -> Tensor:
    """`weight` times `d * d / (2 * beta)` where `d = |input - target| < beta`, else `d - beta / 2`.

    Args:
        input: any shape.
        target: the shape of `input`.
        weight: broadcasts to that shape. Where it is 0 the entry adds exactly 0, even if it is NaN.
        beta: 0 gives the L1 loss. Caffe's sigma is `beta = 1 / sigma**2`.
        reduction: "none", "sum" or "mean", which divides by the element count and is 0 if empty.
    """
    return _loss(input, target, weight, beta, reduction)


class SmoothL1Loss(nn.Module):
    """`smooth_l1_loss` as a module."""

    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.beta = beta
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return smooth_l1_loss(input, target, weight, self.beta, self.reduction)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, reduction={self.reduction!r}"

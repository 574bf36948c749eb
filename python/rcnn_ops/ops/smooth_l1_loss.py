"""The smooth-L1 loss, with weights."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from rcnn_ops.ops import _early_gradient
from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, Op

_loss = DifferentiableOp(
    "smooth_l1_loss(Tensor input, Tensor target, Tensor? weight, float beta, str reduction)"
    " -> Tensor",
    float32_autocast=True,
)
_loss_and_gradient = Op(
    "smooth_l1_loss_and_gradient(Tensor input, Tensor target, Tensor? weight, float beta,"
    " str reduction) -> (Tensor, Tensor)"
)
_loss_backward = BackwardOp(
    "smooth_l1_loss_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, float beta,"
    " str reduction) -> Tensor"
)


def _result_dtype(*tensors: Tensor | None) -> torch.dtype:
    return functools.reduce(torch.promote_types, [t.dtype for t in tensors if t is not None])


@_loss.fake
def _fake(
    input: Tensor, target: Tensor, weight: Tensor | None, beta: float, reduction: str
) -> Tensor:
    shape = input.shape if reduction == "none" else ()
    return input.new_empty(shape, dtype=_result_dtype(input, target, weight))


@_loss_and_gradient.fake
def _fake_with_gradient(
    input: Tensor, target: Tensor, weight: Tensor | None, beta: float, reduction: str
) -> tuple[Tensor, Tensor]:
    loss = _fake(input, target, weight, beta, reduction)
    return loss, loss.new_empty(input.shape)


@_loss_backward.fake
def _fake_backward(
    grad: Tensor, input: Tensor, target: Tensor, weight: Tensor | None, beta: float, reduction: str
) -> Tensor:
    return input.new_empty(input.shape, dtype=_result_dtype(grad, input, target, weight))


@_loss.save
def _save(
    ctx: Any,
    output: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    beta: float,
    reduction: str,
) -> None:
    ctx.save_for_backward(input, target, weight, None)
    ctx.beta, ctx.reduction, ctx.has_early_gradient = beta, reduction, False


@_loss.eager_forward
def _eager_forward(
    ctx: Any, input: Tensor, target: Tensor, weight: Tensor | None, beta: float, reduction: str
) -> Tensor:
    if _early_gradient.is_worthwhile(input, reduction):
        loss, early_gradient = _loss_and_gradient.kernel(input, target, weight, beta, reduction)
    else:
        loss, early_gradient = _loss.kernel(input, target, weight, beta, reduction), None
    ctx.save_for_backward(input, target, weight, early_gradient)
    ctx.beta, ctx.reduction, ctx.has_early_gradient = beta, reduction, early_gradient is not None
    return loss


@_loss.backward
def _backward(ctx: Any, grad: Tensor) -> Gradients:
    input, target, weight, early_gradient = ctx.saved_tensors
    grad_input = grad_target = grad_weight = None
    if ctx.has_early_gradient:
        ctx.has_early_gradient = False  # it is given away, so a second backward pass recomputes it
        grad_input = _early_gradient.scaled(early_gradient, grad)
    if grad_input is None:
        grad_input = _loss_backward(grad, input, target, weight, ctx.beta, ctx.reduction)
    if ctx.needs_input_grad[1]:
        grad_target = -grad_input
    if ctx.needs_input_grad[2]:
        count = max(input.numel(), 1) if ctx.reduction == "mean" else 1
        grad_weight = _loss(input, target, None, ctx.beta, "none") * (grad / count)
        grad_weight = grad_weight.masked_fill((weight == 0) & ~grad_weight.isfinite(), 0)
    return grad_input, grad_target, grad_weight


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

    Returns:
        A loss for each entry, or one number.

    Example:
        >>> smooth_l1_loss(torch.tensor([0.5, 3.0]), torch.zeros(2), reduction="none")
        tensor([0.1250, 2.5000])
    """
    return _loss(input, target, weight, beta, reduction)


class SmoothL1Loss(nn.Module):
    """`smooth_l1_loss` as a module.

    Args:
        beta: the difference at which the loss turns from quadratic to linear.
        reduction: "none", "sum" or "mean".

    Example:
        >>> loss = SmoothL1Loss(reduction="sum")
        >>> loss(torch.tensor([0.5, 3.0]), torch.zeros(2), weight=torch.tensor([0.0, 2.0]))
        tensor(5.)
    """

    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        super().__init__()
        self.beta = beta
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """Gives a loss for each entry, or one number.

        Args:
            input: any shape.
            target: the shape of `input`.
            weight: broadcasts to that shape.
        """

        return smooth_l1_loss(input, target, weight, self.beta, self.reduction)

    def extra_repr(self) -> str:
        return f"beta={self.beta}, reduction={self.reduction!r}"

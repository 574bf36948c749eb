"""The focal loss of one-stage detectors (Lin et al. 2017)."""

from typing import Any

import torch
from torch import Tensor

from rcnn_ops.ops import _early_gradient
from rcnn_ops.ops._define import BackwardOp, DifferentiableOp, Gradients, Op

_loss = DifferentiableOp(
    "sigmoid_focal_loss(Tensor inputs, Tensor targets, float alpha, float gamma, str reduction)"
    " -> Tensor",
    float32_autocast=True,
)
_loss_and_gradient = Op(
    "sigmoid_focal_loss_and_gradient(Tensor inputs, Tensor targets, float alpha, float gamma,"
    " str reduction) -> (Tensor, Tensor)"
)
_loss_backward = BackwardOp(
    "sigmoid_focal_loss_backward(Tensor grad, Tensor inputs, Tensor targets, float alpha,"
    " float gamma, str reduction, bool by_targets) -> Tensor"
)


@_loss.fake
def _fake(inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str) -> Tensor:
    shape = inputs.shape if reduction == "none" else ()
    return inputs.new_empty(shape, dtype=torch.promote_types(inputs.dtype, targets.dtype))


@_loss_and_gradient.fake
def _fake_with_gradient(
    inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> tuple[Tensor, Tensor]:
    loss = _fake(inputs, targets, alpha, gamma, reduction)
    return loss, loss.new_empty(inputs.shape)


@_loss_backward.fake
def _fake_backward(
    grad: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    reduction: str,
    by_targets: bool,
) -> Tensor:
    loss_dtype = torch.promote_types(inputs.dtype, targets.dtype)
    return inputs.new_empty(inputs.shape, dtype=torch.promote_types(loss_dtype, grad.dtype))


@_loss.save
def _save(
    ctx: Any,
    output: Tensor,
    inputs: Tensor,
    targets: Tensor,
    alpha: float,
    gamma: float,
    reduction: str,
) -> None:
    ctx.save_for_backward(inputs, targets, None)
    ctx.alpha, ctx.gamma, ctx.reduction, ctx.has_early_gradient = alpha, gamma, reduction, False


@_loss.eager_forward
def _eager_forward(
    ctx: Any, inputs: Tensor, targets: Tensor, alpha: float, gamma: float, reduction: str
) -> Tensor:
    if ctx.needs_input_grad[0] and _early_gradient.is_worthwhile(inputs, reduction):
        loss, early_gradient = _loss_and_gradient.kernel(inputs, targets, alpha, gamma, reduction)
    else:
        loss, early_gradient = _loss.kernel(inputs, targets, alpha, gamma, reduction), None
    ctx.save_for_backward(inputs, targets, early_gradient)
    ctx.alpha, ctx.gamma, ctx.reduction = alpha, gamma, reduction
    ctx.has_early_gradient = early_gradient is not None
    return loss


@_loss.backward
def _backward(ctx: Any, grad: Tensor) -> Gradients:
    inputs, targets, early_gradient = ctx.saved_tensors
    grad_inputs = grad_targets = None
    if ctx.has_early_gradient:
        ctx.has_early_gradient = False  # it is given away, so a second backward pass recomputes it
        grad_inputs = _early_gradient.scaled(early_gradient, grad)
    if grad_inputs is None and ctx.needs_input_grad[0]:
        grad_inputs = _loss_backward(
            grad, inputs, targets, ctx.alpha, ctx.gamma, ctx.reduction, False
        )
    if ctx.needs_input_grad[1]:
        grad_targets = _loss_backward(
            grad, inputs, targets, ctx.alpha, ctx.gamma, ctx.reduction, True
        )
    return grad_inputs, grad_targets


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> Tensor:
    """Binary cross-entropy, times the probability of the wrong answer to the power `gamma`.

    Args:
        inputs: logits of any shape, such as `[N, C]`.
        targets: values from 0 to 1, of the shape of `inputs`. Or an integer class for each row,
            such as `[N]`: class `C` is the background, and a row of class -1 adds exactly 0.
        alpha: the weight of a positive target; a negative one has `1 - alpha`. With -1, both are 1.
        gamma: 0 gives the plain cross-entropy.
        reduction: "none", "sum" or "mean", which divides by the number of logits and is 0 if empty.

    Returns:
        A loss for each logit, or one number.

    Example:
        >>> logits, classes = torch.zeros(3, 2), torch.tensor([1, 2, -1])
        >>> sigmoid_focal_loss(logits, classes)
        tensor([[0.1300, 0.0433],
                [0.1300, 0.1300],
                [0.0000, 0.0000]])
    """
    if not torch.jit.is_scripting():
        return _loss(inputs, targets, alpha, gamma, reduction)
    return torch.ops.rcnn_ops.sigmoid_focal_loss(inputs, targets, alpha, gamma, reduction)

import torch
from torch import Tensor

from rcnn_ops.reference._precision import widen


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    beta: float = 1.0,
    reduction: str = "mean",
) -> Tensor:
    """In float32 or float64, whatever the inputs are."""
    input, target, weight = widen(input, target, input.new_ones(()) if weight is None else weight)
    difference = input - target
    distance = torch.where((weight == 0) & ~difference.isfinite(), 0, difference).abs()
    loss = distance - beta / 2
    if beta > 0:
        loss = torch.where(distance < beta, distance.clamp(max=beta).square() / (2 * beta), loss)
    loss = loss * weight
    if reduction == "none":
        return loss
    return loss.sum() / (max(loss.numel(), 1) if reduction == "mean" else 1)

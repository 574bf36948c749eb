import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rcnn_ops.reference._precision import widen


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: str = "none",
) -> Tensor:
    """In float32 or float64, whatever the inputs are."""
    counted = torch.tensor(True)
    if targets.shape != inputs.shape:
        counted = targets[..., None] >= 0
        targets = targets[..., None] == torch.arange(inputs.shape[-1])
    inputs, targets = widen(inputs.where(counted, 0), targets)
    cross_entropy = -targets * logsigmoid(inputs) - (1 - targets) * logsigmoid(-inputs)
    miss = targets * torch.sigmoid(-inputs) + (1 - targets) * torch.sigmoid(inputs)
    loss = cross_entropy * miss**gamma * counted
    if alpha >= 0:
        loss = loss * (alpha * targets + (1 - alpha) * (1 - targets))
    if reduction == "none":
        return loss
    return loss.sum() / (max(loss.numel(), 1) if reduction == "mean" else 1)

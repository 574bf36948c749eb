"""The gradient of a reduced loss, taken in the pass that gives the loss and scaled later."""

import math

from torch import Tensor

from rcnn_ops.ops._define import is_last_derivative


def is_worthwhile(input: Tensor, reduction: str) -> bool:
    """Not in half precision, where the gradient would underflow before a loss scale reached it.
    Nor on a GPU, where looking at that scale would mean waiting."""
    return input.is_cpu and reduction != "none" and input.itemsize > 2


def scaled(early_gradient: Tensor, grad: Tensor) -> Tensor | None:
    """`early_gradient` times `grad`, in place, or None if that is no job for plain arithmetic."""
    if not is_last_derivative(grad):
        return None
    try:
        scale = grad.item()
    except RuntimeError:  # a batch of gradients, from `is_grads_batched`
        return None
    if not math.isfinite(scale):  # entries that are switched off must still give 0
        return None
    # Through `data`, later changes to it do not count as changes to a saved tensor.
    return early_gradient.data if scale == 1 else early_gradient.data.mul_(grad)

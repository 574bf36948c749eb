"""From a mask head's small masks to masks of the image's size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rcnn_ops.ops._define import OpLackingGradient

_paste_masks = OpLackingGradient(
    "paste_masks(Tensor masks, Tensor boxes, SymInt height, SymInt width, float? threshold,"
    " bool aligned) -> Tensor",
    refused="derivatives of paste_masks",
)


@_paste_masks.fake
def _fake(
    masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float | None, aligned: bool
) -> Tensor:
    dtype = masks.dtype if threshold is None else torch.bool
    return masks.new_empty((masks.shape[0], height, width), dtype=dtype)


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: Sequence[int],
    threshold: float | None = None,
    aligned: bool = False,
) -> Tensor:
    """Stretches each mask over its box, bilinearly, on an image of zeros.

    Args:
        masks: `[N, M, M]` floats, such as probabilities. They need not be square.
        boxes: `[N, 4]`, in the image's pixels. One that is not finite pastes nothing.
        image_size: `(H, W)`.
        threshold: if given, no image of floats is made, and a pixel is true where its value is
            above this or, with `aligned`, equal to it.
        aligned: False snaps the box to whole pixels, as torchvision does. True keeps it exact, as
            detectron2 and mmdetection do.

    Returns:
        `[N, H, W]`, of the masks' dtype, or bool if there is a threshold.

    Example:
        >>> box = torch.tensor([[1.0, 0.0, 3.0, 1.0]])
        >>> paste_masks(torch.ones(1, 28, 28), box, (2, 4), threshold=0.5, aligned=True)
        tensor([[[False,  True,  True, False],
                 [False, False, False, False]]])
    """
    if len(image_size) != 2:
        raise ValueError(f"image_size is {image_size}, expected (height, width)")
    height, width = image_size
    return _paste_masks(masks, boxes, height, width, threshold, aligned)

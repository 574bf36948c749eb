"""Boxes, IoU, NMS and run-length encoding of binary masks.

Masks have any real or bool dtype, and a pixel is set where it is not 0.
"""

from typing import TypedDict

import torch
from torch import Tensor

from rcnn_ops.ops._define import Op

_masks_to_boxes = Op("masks_to_boxes(Tensor masks) -> Tensor")
_mask_iou = Op("mask_iou(Tensor masks1, Tensor masks2) -> Tensor")
_mask_nms = Op("mask_nms(Tensor masks, Tensor scores, float iou_threshold, Tensor? idxs) -> Tensor")
_encode_masks = Op("encode_masks(Tensor masks) -> Tensor")


class RunLengths(TypedDict):
    """A mask in COCO's compressed form."""

    size: list[int]
    counts: bytes


@_masks_to_boxes.fake
def _fake_boxes(masks: Tensor) -> Tensor:
    return masks.new_empty((masks.shape[0], 4), dtype=torch.float32)


@_mask_iou.fake
def _fake_iou(masks1: Tensor, masks2: Tensor) -> Tensor:
    return masks1.new_empty((masks1.shape[0], masks2.shape[0]), dtype=torch.float32)


@_mask_nms.fake
def _fake_nms(masks: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None) -> Tensor:
    return masks.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_encode_masks.fake
def _fake_text(masks: Tensor) -> Tensor:
    length = torch.library.get_ctx().new_dynamic_size()
    return masks.new_empty(length, dtype=torch.uint8, device="cpu")


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The float32 boxes `[N, 4]` around masks; zeros for an empty mask.

    As in torchvision, `x2` and `y2` are the last column and row that have a set pixel, so the box
    of one pixel has no width. Add 1 to them for a box that covers its pixels.

    Args:
        masks: `[N, H, W]`, of any dtype. A pixel is set where it is not 0.

    Example:
        >>> masks_to_boxes(torch.tensor([[[0, 1, 1], [0, 1, 0]]]))
        tensor([[1., 0., 2., 1.]])
    """
    if not torch.jit.is_scripting():
        return _masks_to_boxes(masks)
    return torch.ops.rcnn_ops.masks_to_boxes(masks)


def mask_iou(masks1: Tensor, masks2: Tensor) -> Tensor:
    """The float32 IoU `[N, M]` of each mask of one set with each of another.

    An empty mask overlaps nothing, not even itself.

    Args:
        masks1: `[N, H, W]`, of any dtype. A pixel is set where it is not 0.
        masks2: `[M, H, W]`.

    Example:
        >>> mask_iou(torch.eye(2)[None], torch.ones(1, 2, 2))
        tensor([[0.5000]])
    """
    return _mask_iou(masks1, masks2)


def mask_nms(
    masks: Tensor, scores: Tensor, iou_threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """As `nms`, but by the IoU of masks.

    Args:
        masks: `[N, H, W]`.
        scores: `[N]`. Equal scores rank by index, and NaN ranks last.
        iou_threshold: a mask is dropped if its IoU with a better kept mask is above this.
        idxs: `[N]` group ids. Only masks with the same id suppress each other.

    Returns:
        The int64 indices of the kept masks, best first.

    Example:
        >>> masks = torch.tensor([[[1, 1, 1, 0]], [[1, 1, 0, 0]], [[0, 0, 0, 1]]])
        >>> mask_nms(masks, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        tensor([0, 2])
    """
    return _mask_nms(masks, scores, iou_threshold, idxs)


def encode_masks(masks: Tensor) -> list[RunLengths]:
    """Each mask in COCO's run-length form, as `pycocotools.mask.encode` gives it.

    For JSON, turn `counts` into a string with `.decode()`.

    Args:
        masks: `[N, H, W]`, of any dtype. A pixel is set where it is not 0.

    Example:
        >>> encode_masks(torch.eye(2)[None])
        [{'size': [2, 2], 'counts': b'0120'}]
    """
    text = _encode_masks(masks).numpy().tobytes()
    _, height, width = masks.shape
    return [{"size": [height, width], "counts": counts} for counts in text.split()]

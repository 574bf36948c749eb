from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case

SIZE = 800, 1333


def head_outputs(count: int, size: Sequence[int] = SIZE) -> tuple[Tensor, Tensor]:
    """Rounded blobs on 28 x 28 cells, and their boxes."""
    cells = torch.linspace(-1, 1, 28)
    bumps = torch.nn.functional.interpolate(torch.randn(count, 1, 5, 5), 28, mode="bicubic")[:, 0]
    masks = torch.sigmoid(6 * (0.8 - cells**2 - cells[:, None] ** 2) + 2 * bumps)
    scale = torch.tensor([size[1] / inputs.WIDTH, size[0] / inputs.HEIGHT]).repeat(2)
    return masks, inputs.clustered(count) * scale


def pasted(count: int, size: Sequence[int] = SIZE) -> tuple[Tensor]:
    return (rcnn_ops.paste_masks(*head_outputs(count, size), size, 0.5),)


def scored(count: int, size: Sequence[int] = SIZE) -> tuple[Tensor, Tensor]:
    return *pasted(count, size), inputs.distinct_scores(count)


def torchvision_paste(
    masks: Tensor, boxes: Tensor, image_size: Sequence[int], threshold: float | None = None
) -> Tensor:
    images = paste_masks_in_image(masks[:, None], boxes, image_size)[:, 0]
    return images if threshold is None else images > threshold


def assert_nearly_equal(ours: Tensor, theirs: Tensor) -> None:
    """A value within rounding of the threshold may fall on either side."""
    assert (ours != theirs).count_nonzero() <= 1e-5 * theirs.count_nonzero()


def assert_equal(ours: Any, theirs: Any) -> None:
    assert ours == theirs


def coco_encode(masks: Tensor) -> Any:
    """It takes column-major bytes on the host. A GPU transposes them before the copy."""
    from pycocotools import mask

    return mask.encode(masks.view(torch.uint8).mT.contiguous().cpu().numpy().T)


def _coco_iou(masks: Tensor) -> Tensor:
    from pycocotools import mask

    encoded = coco_encode(masks)
    return torch.from_numpy(mask.iou(encoded, encoded, [0] * len(masks))).float().to(masks.device)


def own_iou(masks: Tensor) -> Tensor:
    return rcnn_ops.mask_iou(masks, masks)


def product_iou(masks: Tensor) -> Tensor:
    flat = masks.flatten(1).float()
    common = flat @ flat.T
    areas = common.diagonal()
    return common / (areas[:, None] + areas - common).clamp(min=1)


def product_nms(masks: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    overlaps = (product_iou(masks) > iou_threshold).cpu().numpy()
    kept: list[int] = []
    for index in scores.argsort(descending=True).tolist():
        if not overlaps[index, kept].any():
            kept.append(index)
    return torch.tensor(kept, device=masks.device)


def cases() -> Iterator[Case]:
    heads, masks = partial(head_outputs, 100), partial(pasted, 100)
    paste = partial(rcnn_ops.paste_masks, image_size=SIZE)
    peer_paste = partial(torchvision_paste, image_size=SIZE)
    yield Case("Pasting 100 masks on 800 x 1333", heads, paste, peer_paste)
    yield Case(
        "Pasting 100 masks on 800 x 1333, thresholded",
        heads,
        partial(paste, threshold=0.5),
        partial(peer_paste, threshold=0.5),
        check=assert_nearly_equal,
    )
    yield Case("Boxes of 100 masks", masks, rcnn_ops.masks_to_boxes, torchvision.ops.masks_to_boxes)
    yield Case(
        "Encoding 100 masks",
        masks,
        rcnn_ops.encode_masks,
        coco_encode,
        check=assert_equal,
        peer_name="pycocotools",
    )
    name = "IoU of 100 x 100 masks"
    yield Case(name, masks, own_iou, _coco_iou, peer_name="pycocotools")
    yield Case(name, masks, own_iou, product_iou, peer_name="matrix product")
    yield Case(
        "NMS of 100 masks",
        partial(scored, 100),
        partial(rcnn_ops.mask_nms, iou_threshold=0.5),
        partial(product_nms, iou_threshold=0.5),
        peer_name="matrix product",
    )

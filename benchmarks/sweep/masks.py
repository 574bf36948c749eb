from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import rcnn_ops
from benchmarks.checks import roughly_close
from benchmarks.harness import Case
from benchmarks.sweep import DTYPES, op_case
from benchmarks.workloads import masks as usual

_MASKS: dict[str, Callable[[], tuple[Tensor]]] = {
    "1 of 28 x 28": partial(usual.pasted, 1, (28, 28)),
    "3,000 of 56 x 56": partial(usual.pasted, 3000, (56, 56)),
    "2 of 4,000 x 6,000": partial(usual.pasted, 2, (4000, 6000)),
    "100 of noise, 512 x 512": lambda: (torch.rand(100, 512, 512) < 0.5,),
    "30, column-major": lambda: (usual.pasted(30)[0].mT.contiguous().mT,),
}


def _heads(
    count: int, size: tuple[int, int], dtype: torch.dtype
) -> tuple[Tensor, Tensor, tuple[int, int]]:
    masks, boxes = usual.head_outputs(count, size)
    return masks.to(dtype), boxes, size


def _whole_image_heads() -> tuple[Tensor, Tensor, tuple[int, int]]:
    return torch.rand(20, 256, 256), torch.tensor([0.0, 0, 1333, 800]).repeat(20, 1), usual.SIZE


def cases() -> Iterator[Case]:
    heads: dict[str, Callable[[], tuple[Tensor, Tensor, tuple[int, int]]]] = {
        "1 on 64 x 64": partial(_heads, 1, (64, 64), torch.float32),
        "1,000 on 100 x 100": partial(_heads, 1000, (100, 100), torch.float32),
        "20 that fill 800 x 1333": _whole_image_heads,
    }
    heads |= {f"20, {dtype}": partial(_heads, 20, usual.SIZE, dtype) for dtype in DTYPES}
    for name, make_heads in heads.items():
        yield op_case(
            f"paste_masks, {name}",
            "paste_masks",
            make_heads,
            peer=usual.torchvision_paste,
            check=roughly_close,
        )
    for name, make in _MASKS.items():
        yield op_case(f"masks_to_boxes, {name}", "masks_to_boxes", make)
        yield op_case(
            f"mask_iou, {name}",
            "mask_iou",
            make,
            ours=usual.own_iou,
            peer=usual.product_iou,
            peer_name="matrix product",
        )
        yield op_case(
            f"encode_masks, {name}",
            "encode_masks",
            make,
            peer=usual.coco_encode,
            check=usual.assert_equal,
            peer_name="pycocotools",
        )
    yield op_case(
        "masks_to_boxes, 30, torch.float32",
        "masks_to_boxes",
        lambda: (usual.pasted(30)[0].float(),),
    )
    for count, size in [(5, (64, 64)), (3000, (128, 128))]:
        yield op_case(
            f"mask_nms, {count:,} of {size[0]} x {size[1]}",
            "mask_nms",
            partial(usual.scored, count, size),
            ours=partial(rcnn_ops.mask_nms, iou_threshold=0.5),
            peer=partial(usual.product_nms, iou_threshold=0.5),
            peer_name="matrix product",
        )

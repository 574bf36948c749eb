"""Box helpers in plain torch. Boxes are `[..., 4]`, as `(x1, y1, x2, y2)` unless stated."""

import torch
from torch import Tensor

from rcnn_ops.ops._rotated_formats import from_centred, to_centred


def check_boxes(boxes: Tensor, name: str = "boxes", numbers: int = 4) -> None:
    if boxes.dim() == 0 or boxes.size(-1) != numbers:
        raise RuntimeError(f"{name} has shape {list(boxes.shape)}, expected [..., {numbers}]")


def at_least_float32(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _check_format(fmt: str, name: str) -> None:
    if fmt not in ("xyxy", "xywh", "cxcywh"):
        raise ValueError(f"{name} is '{fmt}', expected 'xyxy', 'xywh' or 'cxcywh'")


def numbers_in_a_box(fmt: str, name: str) -> int:
    """4 for the upright formats, and more for the rotated ones."""
    if fmt in ("xyxy", "xywh", "cxcywh"):
        return 4
    if fmt in ("cxcywhr", "xywhr"):
        return 5
    if fmt == "xyxyxyxy":
        return 8
    raise ValueError(
        f"{name} is '{fmt}', expected 'xyxy', 'xywh', 'cxcywh', 'cxcywhr', 'xywhr' or 'xyxyxyxy'"
    )


def is_rotated(fmt: str) -> bool:
    """For the ops that take one format of each kind."""
    if fmt not in ("xyxy", "cxcywhr"):
        raise ValueError(f"fmt is '{fmt}', expected 'xyxy' or 'cxcywhr'")
    return fmt == "cxcywhr"


def _widened(boxes: Tensor, numbers: int = 4) -> Tensor:
    """`boxes` in a dtype in which sums and products neither overflow nor round coarsely."""
    check_boxes(boxes, "boxes", numbers)
    return at_least_float32(boxes) if boxes.is_floating_point() else boxes.long()


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The area of each box.

    Args:
        boxes: `[..., 4]`.
        fmt: "xyxy", "xywh" or "cxcywh".

    Returns:
        `[...]`: int64 for integer boxes, and at least float32 for the rest.

    Example:
        >>> box_area(torch.tensor([[1, 1, 4, 3]]))
        tensor([6])
    """
    _check_format(fmt, "fmt")
    x, y, third, fourth = _widened(boxes).unbind(-1)
    return (third - x) * (fourth - y) if fmt == "xyxy" else third * fourth


def _move(point: Tensor, size: Tensor, share: float) -> Tensor:
    return point.add(size, alpha=share) if size.is_floating_point() else point + size * share


def _convert_axis(point: Tensor, rest: Tensor, in_fmt: str, out_fmt: str) -> tuple[Tensor, Tensor]:
    size = rest - point if in_fmt == "xyxy" else rest
    low = _move(point, size, -0.5) if in_fmt == "cxcywh" else point
    if out_fmt == "xyxy":
        return low, low + size
    return (low if out_fmt == "xywh" else _move(low, size, 0.5)), size


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Converts boxes between two upright formats, or between two rotated ones.

    | Format | K | A box is |
    |---|---|---|
    | "xyxy" | 4 | its top left and bottom right corners |
    | "xywh" | 4 | its top left corner and size |
    | "cxcywh" | 4 | its centre and size |
    | "cxcywhr" | 5 | its centre, size and angle: degrees, counter-clockwise on the screen |
    | "xywhr" | 5 | the corner that is top left at angle 0, its size and its angle |
    | "xyxyxyxy" | 8 | that corner, and the rectangle's other three in order |

    Half-precision boxes come back as float32. Integer boxes come back as int64, or as float32 if
    a centre or an angle has to be worked out or applied.

    Args:
        boxes: `[..., K]`.
        in_fmt: the format that they have.
        out_fmt: the format of the result.

    Example:
        >>> box_convert(torch.tensor([[10.0, 20, 30, 60]]), "xyxy", "cxcywh")
        tensor([[20., 40., 20., 40.]])
    """
    numbers = numbers_in_a_box(in_fmt, "in_fmt")
    if (numbers == 4) != (numbers_in_a_box(out_fmt, "out_fmt") == 4):
        raise ValueError(
            f"in_fmt is '{in_fmt}' and out_fmt is '{out_fmt}', expected two upright formats or two"
            " rotated ones"
        )
    wide = _widened(boxes, numbers)
    if in_fmt == out_fmt:
        return wide.clone()
    if numbers > 4:
        return from_centred(to_centred(at_least_float32(wide), in_fmt), out_fmt)
    x, y, third, fourth = wide.unbind(-1)
    x, third = _convert_axis(x, third, in_fmt, out_fmt)
    y, fourth = _convert_axis(y, fourth, in_fmt, out_fmt)
    return torch.stack([x, y, third, fourth], -1)


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Moves the corners that lie outside an image onto its edge.

    Args:
        boxes: `[..., 4]`.
        size: the image's `(height, width)`.

    Returns:
        `[..., 4]`. Half precision becomes float32.

    Example:
        >>> clip_boxes_to_image(torch.tensor([[-5.0, 2, 50, 50]]), (10, 20))
        tensor([[ 0.,  2., 20., 10.]])
    """
    check_boxes(boxes)
    if boxes.is_floating_point():
        boxes = at_least_float32(boxes)  # bfloat16 would round the image's size up
    clipped = boxes.clamp(0, size[1])
    clipped[..., 1::2] = boxes[..., 1::2].clamp(0, size[0])
    return clipped


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The int64 indices of the boxes that are large enough.

    Args:
        boxes: `[N, 4]`.
        min_size: the least width and the least height.

    Example:
        >>> remove_small_boxes(torch.tensor([[0.0, 0, 9, 1], [0, 0, 2, 2]]), 2)
        tensor([1])
    """
    x1, y1, x2, y2 = _widened(boxes).unbind(-1)
    return torch.nonzero((x2 - x1 >= min_size) & (y2 - y1 >= min_size))[:, 0]

"""Moving integer boxes far from the origin changes no overlap, though float32 would round them."""

import functools

import pytest
import torch

import rcnn_ops
from rcnn_ops import reference
from rotated_boxes import rotated_boxes
from support import assert_close, assert_same, boxes, with_gradients

OVERLAPS = [
    rcnn_ops.box_iou,
    rcnn_ops.generalized_box_iou,
    rcnn_ops.distance_box_iou,
    rcnn_ops.complete_box_iou,
    rcnn_ops.generalized_box_iou_loss,
    rcnn_ops.distance_box_iou_loss,
    functools.partial(rcnn_ops.complete_box_iou_loss, reduction="mean"),
    rcnn_ops.paired_box_iou,
    functools.partial(rcnn_ops.paired_box_iou, kind="iof"),
]
POSITIONS = {
    "xyxy": [1, 1, 1, 1],
    "xywh": [1, 1, 0, 0],
    "cxcywh": [1, 1, 0, 0],
    "cxcywhr": [1, 1, 0, 0, 0],
    "xywhr": [1, 1, 0, 0, 0],
    "xyxyxyxy": [1] * 8,
}
every_width = pytest.mark.parametrize(
    ("dtype", "offset"),
    [(torch.int32, 2**31 - 999), (torch.uint32, 2**32 - 999), (torch.int64, -(2**40))],
)


def near_and_far(count, fmt, dtype, offset):
    upright = len(POSITIONS[fmt]) == 4
    made = boxes(count, extent=60) if upright else rotated_boxes(count, extent=60)
    near = rcnn_ops.box_convert(made, "xyxy" if upright else "cxcywhr", fmt).long().abs()
    return near.double(), (near + offset * torch.tensor(POSITIONS[fmt])).to(dtype)


def test_hand_computed(backend):
    a, b = torch.tensor([[[1, 1, 6, 6]], [[3, 3, 9, 9]]]) + 60_000_000
    assert_same(backend(rcnn_ops.box_iou, a, b), torch.tensor([[9 / 52]]))
    assert_same(reference.box_iou(a, b), torch.tensor([[9 / 52]]))


@every_width
def test_every_overlap(backend, dtype, offset):
    near, far = near_and_far(40, "xyxy", dtype, offset)
    for overlap in OVERLAPS:
        assert_same(backend(overlap, *far.chunk(2)), backend(overlap, *near.chunk(2)).float())
    assert backend(rcnn_ops.box_iou, far[:0], far).dtype == torch.float32


@pytest.mark.parametrize("fmt", POSITIONS)
def test_every_format(backend, fmt):
    near, far = near_and_far(40, fmt, torch.int64, 10**9)
    for overlap in (rcnn_ops.box_iou, rcnn_ops.paired_box_iou):
        expected = backend(overlap, *near.chunk(2), fmt=fmt).float()
        assert_close(backend(overlap, *far.chunk(2), fmt=fmt), expected)


@pytest.mark.parametrize("overlap", [rcnn_ops.box_iou, rcnn_ops.distance_box_iou_loss])
def test_float32_boxes_get_a_float32_gradient_against_integer_ones(backend, overlap):
    predicted, truth = boxes(20), boxes(20).long()

    def against(truth, predicted):
        return with_gradients(lambda one: overlap(one, truth), predicted)

    assert_close(backend(against, truth, predicted), backend(against, truth.float(), predicted))


@every_width
@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr"])
def test_nms_and_matching(backend, fmt, dtype, offset):
    near, far = near_and_far(200, fmt, dtype, offset)
    scores = torch.rand(200)
    expected = reference.nms(near, scores, 0.31, fmt=fmt)
    assert_same(backend(rcnn_ops.nms, far, scores, 0.31, fmt=fmt), expected)
    indices, _ = backend(rcnn_ops.nms_padded, far[None], scores[None], 0.31, 20, fmt=fmt)
    assert_same(indices[0], expected[:20])
    expected = reference.match_boxes(near[:9], near, 0.51, 0.31, True, fmt)
    assert_same(backend(rcnn_ops.match_boxes, far[:9], far, 0.51, 0.31, True, fmt), expected)


def test_soft_nms(backend):
    near, far = near_and_far(50, "xyxy", torch.int64, 10**9)
    scores = torch.rand(50)
    kept, decayed = backend(rcnn_ops.soft_nms, near, scores)
    assert_same(tuple(backend(rcnn_ops.soft_nms, far, scores)), (kept, decayed.float()))

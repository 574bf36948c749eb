"""Bad arguments name themselves, what they were, and what was expected."""

import pytest
import torch

import rcnn_ops as ops
from rcnn_ops.ops.box_iou import _rotated_paired
from support import NAN

B, S, X, R = torch.ones(3, 4), torch.ones(3), torch.ones(1, 2, 5, 5), torch.zeros(3, 5)
LOGITS, DELTAS, CELL = torch.ones(1, 3, 2, 2), torch.ones(1, 12, 2, 2), [B]
HEAD = torch.ones(1, 3, 2)
raw = torch.ops.rcnn_ops

BAD_TENSORS = [
    (lambda: ops.box_iou(R, B), "boxes1 has shape [3, 5], expected [..., N, 4]"),
    (lambda: ops.box_iou(B, B[0]), "boxes2 has shape [4], expected [..., N, 4]"),
    (
        lambda: ops.box_iou(B.expand(2, 3, 4), B.expand(5, 3, 4)),
        "boxes2 has shape [5, 3, 4], expected the",
    ),
    (lambda: ops.box_iou(B.bool(), B), "boxes1 has dtype Bool, expected a floating or integer"),
    (lambda: ops.paired_box_iou(B, B[:2]), "boxes2 has shape [2, 4], expected [3, 4]"),
    (lambda: ops.box_iou(R, B, "cxcywhr"), "boxes2 has shape [3, 4], expected [*, 5]"),
    (lambda: ops.box_iou(R[0], R, "cxcywhr"), "boxes1 has shape [5], expected [*, 5]"),
    (lambda: ops.box_iou(R, R, "xyxyxyxy"), "boxes1 has shape [3, 5], expected [..., 8]"),
    (lambda: ops.paired_box_iou(B, B, fmt="cxcywhr"), "boxes1 has shape [3, 4], expected [*, 5]"),
    (lambda: ops.box_convert(B, "xywhr", "cxcywhr"), "boxes has shape [3, 4], expected [..., 5]"),
    (lambda: ops.nms(B, S, 0.5, fmt="cxcywhr"), "boxes has shape [3, 4], expected [*, 5]"),
    (
        lambda: ops.match_boxes(B, R, 1, 0, fmt="cxcywhr"),
        "gt_boxes has shape [3, 4], expected [*, 5]",
    ),
    (lambda: ops.box_area(R), "boxes has shape [3, 5], expected [..., 4]"),
    (lambda: ops.nms(R, S, 0.5), "boxes has shape [3, 5], expected [*, 4]"),
    (lambda: ops.nms(B, S[:2], 0.5), "scores has shape [2], expected [3]"),
    (lambda: ops.nms(B, S.cfloat(), 0.5), "scores has dtype ComplexFloat"),
    (lambda: ops.nms(B, None, 0.5), "scores is None, expected a tensor"),
    (lambda: ops.batched_nms(B, S, S[:1], 0.5), "idxs has shape [1], expected [3]"),
    (lambda: ops.nms_padded(B, S, 0.5, 1), "boxes has shape [3, 4], expected [*, *, 4]"),
    (lambda: ops.roi_align(X[0], R, 2), "input has shape [2, 5, 5], expected [*, *, *, *]"),
    (lambda: ops.roi_align(X.byte(), R, 2), "input has dtype Byte, expected float16"),
    (lambda: ops.roi_align(X[..., :0], R, 2), "input has shape [1, 2, 5, 0], expected a height"),
    (lambda: ops.roi_pool(X, B, 2), "rois has shape [3, 4], expected [*, 5]"),
    (lambda: ops.roi_pool(X, [R], 2), "boxes[0] has shape [3, 5], expected [L, 4]"),
    (lambda: ops.roi_pool(X, [B, B], 2), "rois[3] has batch index 1, expected -1 (padding) or"),
    (
        lambda: ops.multiscale_roi_align([X, X[:, :1]], R, 2, [1, 1]),
        "features has shape [1, 1, 5, 5]",
    ),
    (lambda: ops.multiscale_roi_align([X, X.half()], R, 2, [1, 1]), "dtypes Float and Half"),
    (
        lambda: ops.multiscale_roi_align([X] * 9, R, 2, [1] * 9),
        "has 9 levels, expected from 1 to 8",
    ),
    (lambda: ops.smooth_l1_loss(B, S), "target has shape [3], expected [3, 4]"),
    (lambda: ops.smooth_l1_loss(B, B, S), "weight has shape [3], expected one that broadcasts to"),
    (lambda: ops.match_boxes(R, B, 0.5, 0.5), "gt_boxes has shape [3, 5], expected [*, 4]"),
    (lambda: ops.decode_boxes(R, B), "deltas has shape [3, 5], expected [3] like boxes"),
    (lambda: ops.sample_boxes(S, 2, 0.5), "matches has shape [3] and dtype torch.float32"),
    (
        lambda: ops.generate_proposals([LOGITS], [LOGITS], CELL, [4], [(8, 8)]),
        "deltas has shape [1, 3, 2, 2], expected [1, 12, 2, 2]",
    ),
    (
        lambda: ops.generate_proposals([LOGITS], [DELTAS], CELL, [4], []),
        "image_sizes has shape [0, 2], expected [1, 2]",
    ),
    (
        lambda: ops.generate_proposals([LOGITS], [DELTAS], [], [4], [(8, 8)]),
        "have 1, 0 and 1 levels",
    ),
    (
        lambda: ops.postprocess_detections(HEAD, R[None], B[None], [(8, 8)]),
        "deltas has shape [1, 3, 5], expected [1, 3, 8]",
    ),
    (
        lambda: raw.box_iou_backward(B, B, B, "iou", 0, False),
        "grad has shape [3, 4], expected [3, 3]",
    ),
    (
        lambda: raw.roi_align_backward(X, R, [1, 5, 5], 1, 2, False, False),
        "rois has shape [3, 5], expected [1, 5]",
    ),
    (lambda: raw.roi_pool_backward(X, R[:1], S.int(), [1, 5, 5], 1, False), "argmax has shape [3]"),
]
BAD_OPTIONS = [
    (lambda: ops.box_iou(B, B, "xyxyr"), "fmt is 'xyxyr', expected 'xyxy', 'xywh', 'cxcywh', 'cx"),
    (lambda: ops.box_convert(R, "xywhr", "xyxy"), "expected two upright formats or two rotated"),
    (
        lambda: ops.paired_box_iou(R, R, "giou", "cxcywhr"),
        "kind is 'giou', expected 'iou' or 'iof'",
    ),
    (lambda: _rotated_paired(R, R, "iou", 0, True, "none"), "as_loss is true, expected"),
    (lambda: ops.nms(R, S, 0.5, fmt="xywhr"), "fmt is 'xywhr', expected 'xyxy' or 'cxcywhr'"),
    (
        lambda: ops.match_boxes(B, B, 1, 0, fmt="xywh"),
        "fmt is 'xywh', expected 'xyxy' or 'cxcywhr'",
    ),
    (lambda: ops.paired_box_iou(B, B, "IoU"), "kind is 'IoU', expected 'iou', 'iof', 'giou'"),
    (lambda: ops.complete_box_iou_loss(B, B, "avg"), "reduction is 'avg', expected 'none'"),
    (lambda: ops.nms(B, S, NAN), "iou_threshold is NaN"),
    (lambda: ops.nms(B, S, 0.5, -1), "max_output is -1, expected"),
    (
        lambda: ops.soft_nms(B, S, method="hard"),
        "method is 'hard', expected 'gaussian' or 'linear'",
    ),
    (lambda: ops.soft_nms(B, S, sigma=0), "sigma is 0, expected a positive number"),
    (lambda: ops.roi_align(X, R, (0, 2)), "output_size is (0, 2), expected sides from 1 to"),
    (lambda: ops.roi_align(X, R, (2, 2, 2)), "output_size is (2, 2, 2), expected an int or"),
    (lambda: ops.roi_align(X, R, 2, NAN), "spatial_scale is nan"),
    (lambda: ops.roi_align(X, R, 2, 1.0, 10**9), "sampling_ratio is 1000000000, expected at most"),
    (lambda: ops.multiscale_roi_align([X, X], R, 2, [0.25, 0.5]), "scales[1] is 0.5, expected"),
    (
        lambda: ops.multiscale_roi_align([X, X], R, 2, [0.25]),
        "scales has 1 entries, expected one for",
    ),
    (lambda: ops.MultiScaleRoIAlign(["a"], 2, 2)({"b": X}, [B], [(5, 5)]), "x has keys ['b']"),
    (lambda: ops.smooth_l1_loss(B, B, beta=-1), "beta is -1, expected"),
    (lambda: ops.smooth_l1_loss(B, B, reduction="avg"), "reduction is 'avg', expected 'none'"),
    (
        lambda: ops.match_boxes(B, B, 0.3, 0.7),
        "low_threshold is 0.7, expected at most high_threshold",
    ),
    (lambda: ops.decode_boxes(B, B, (1, 1, 0, 1)), "weights has 0, expected positive numbers"),
    (lambda: ops.sample_boxes(S.long(), 2, 1.5), "positive_fraction is 1.5, expected from 0 to 1"),
]


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [
        pytest.param(error, call, message, id=message[:40])
        for error, cases in ((RuntimeError, BAD_TENSORS), (ValueError, BAD_OPTIONS))
        for call, message in cases
    ],
)
def test_message(error, call, message):
    with pytest.raises(error) as raised:
        call()
    assert message in str(raised.value)


def test_a_forged_argmax_writes_nowhere(backend):
    argmax = torch.tensor([-7, 25, 2**31 - 1, 0], dtype=torch.int32).view(1, 1, 2, 2)
    gradient = backend(
        raw.roi_pool_backward, torch.ones(1, 1, 2, 2), R[:1], argmax, [1, 5, 5], 1, False
    )
    assert gradient.flatten().tolist() == [1] + [0] * 24

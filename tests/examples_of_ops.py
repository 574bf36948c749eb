"""One small call of each public op, for the tests that every op must pass."""

import functools
from dataclasses import dataclass

import torch

import rcnn_ops
from roi_support import rotated
from rotated_boxes import rotated_boxes
from support import boxes, channels_last, rois


@dataclass
class Example:
    function: object
    tensors: tuple
    differentiable: int = 0
    """How many of the leading tensors have a gradient."""
    fixed_shape: bool = True


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _proposals(objectness, deltas, cell):
    return rcnn_ops.generate_proposals(
        [objectness], [deltas], [cell], [8], [(40, 60), (30, 50)], 50, 20
    )


def _pyramid(fine, coarse, regions):
    return rcnn_ops.multiscale_roi_align([fine, coarse], regions, 3, [0.25, 0.125], 2, False, 32.0)


def _focal_loss_of_classes(logits):
    classes = torch.arange(logits.shape[0], device=logits.device) - 1
    return rcnn_ops.sigmoid_focal_loss(logits, classes, reduction="sum")


def make_examples(scale=1):
    """Larger `scale` gives enough work for several threads."""
    torch.manual_seed(0)
    n, partial = 30 * scale, functools.partial
    a, b, scores, idxs = boxes(n), boxes(n), torch.rand(n), torch.randint(3, (n,))
    features, regions = torch.randn(2, 4 * scale, 10, 12), rois(n, 2, 40, 48)
    head = torch.rand(2, n, 4), torch.randn(2, n, 16), boxes(2, n)
    rpn = (
        torch.randn(2, 3, 5 * scale, 8),
        torch.randn(2, 12, 5 * scale, 8),
        rcnn_ops.make_cell_anchors([16]),
    )
    pool = {"output_size": (3, 2), "spatial_scale": 0.25}
    turned, as_rotated = rotated_boxes(2, n), {"fmt": "cxcywhr"}
    masks = torch.randn(n, 9, 40).sub(0.6).relu()
    return {
        "box_iou": Example(rcnn_ops.box_iou, (a, b[:20]), 2),
        "complete_box_iou": Example(rcnn_ops.complete_box_iou, (head[2], b), 2),
        "paired_box_iou": Example(rcnn_ops.paired_box_iou, (a, b), 2),
        "box_iou_rotated": Example(
            partial(rcnn_ops.box_iou, **as_rotated), (turned[0], turned[1, :20]), 2
        ),
        "paired_iof_rotated": Example(
            partial(rcnn_ops.paired_box_iou, kind="iof", fmt="xywhr"),
            tuple(rotated_boxes(2, n, n, extent=30).unbind()),
            2,
        ),
        "nms_rotated": Example(
            partial(rcnn_ops.nms, iou_threshold=0.3, **as_rotated), (turned[0], scores), 0, False
        ),
        "nms_padded_rotated": Example(
            partial(rcnn_ops.nms_padded, iou_threshold=0.3, max_output=9, **as_rotated),
            (turned, torch.rand(2, n)),
        ),
        "match_boxes_rotated": Example(
            lambda a, b: rcnn_ops.match_boxes(a, b, 0.5, 0.2, True, **as_rotated),
            (turned[0], rotated_boxes(n * 9)),
        ),
        "iou_loss": Example(
            partial(rcnn_ops.distance_box_iou_loss, reduction="mean"), (boxes(n, n), boxes(n, n)), 2
        ),
        "nms": Example(partial(rcnn_ops.nms, iou_threshold=0.3), (a, scores), 0, False),
        "batched_nms": Example(
            partial(rcnn_ops.batched_nms, iou_threshold=0.3, max_output=n - 9),
            (a, scores, idxs),
            0,
            False,
        ),
        "nms_padded": Example(
            partial(rcnn_ops.nms_padded, iou_threshold=0.3, max_output=9),
            (head[2], torch.rand(2, n)),
        ),
        "soft_nms": Example(
            lambda a, s, i: rcnn_ops.soft_nms(a, s, idxs=i), (a, scores, idxs), 0, False
        ),
        "roi_align": Example(partial(rcnn_ops.roi_align, **pool), (features, regions), 1),
        "roi_align_channels_last": Example(
            partial(rcnn_ops.roi_align, **pool), (channels_last(features), regions), 1
        ),
        "roi_align_rotated": Example(
            partial(rcnn_ops.roi_align_rotated, **pool), (features, rotated(regions)), 1
        ),
        "roi_pool": Example(partial(rcnn_ops.roi_pool, **pool), (features, regions), 1),
        "multiscale_roi_align": Example(
            _pyramid, (features, features[..., ::2, ::2].clone(), regions), 2
        ),
        "smooth_l1_loss": Example(
            rcnn_ops.smooth_l1_loss, (torch.randn(n, n), torch.randn(n, n), scores), 3
        ),
        "match_boxes": Example(
            lambda a, b: rcnn_ops.match_boxes(a, b, 0.5, 0.2, True), (a, boxes(n * 9))
        ),
        "decode_boxes": Example(rcnn_ops.decode_boxes, head[1:], 2),
        "generate_proposals": Example(_proposals, rpn),
        "postprocess_detections": Example(
            partial(rcnn_ops.postprocess_detections, image_sizes=[(90, 90)] * 2), head, 3
        ),
        "postprocess_detections_to_labels": Example(
            partial(rcnn_ops.postprocess_detections, image_sizes=[(90, 90)] * 2), head
        ),
        "postprocess_one_stage": Example(
            partial(rcnn_ops.postprocess_one_stage, image_sizes=[(90, 90)] * 2),
            (head[0], torch.randn(2, n, 4), a),
        ),
        "sigmoid_focal_loss": Example(
            rcnn_ops.sigmoid_focal_loss, (torch.randn(n, n), torch.rand(n, n)), 2
        ),
        "sigmoid_focal_loss_of_classes": Example(_focal_loss_of_classes, (torch.randn(n, n),), 1),
        "paste_masks": Example(
            partial(rcnn_ops.paste_masks, image_size=(50, 70)), (torch.rand(n, 7, 7), a)
        ),
        "masks_to_boxes": Example(rcnn_ops.masks_to_boxes, (masks,)),
        "mask_iou": Example(rcnn_ops.mask_iou, (masks, masks[:9].clone())),
        "mask_nms": Example(
            lambda m, s, i: rcnn_ops.mask_nms(m, s, 0.15, i), (masks, scores, idxs), 0, False
        ),
    }


NAMES = list(make_examples())
DIFFERENTIABLE = [name for name, example in make_examples().items() if example.differentiable]
FIXED_SHAPE = [name for name, example in make_examples().items() if example.fixed_shape]


def inputs_of(example, device="cpu"):
    return [
        tensor.detach().to(device).requires_grad_(i < example.differentiable)
        for i, tensor in enumerate(example.tensors)
    ]


def run(example, function=None, device="cpu"):
    """The outputs, then the gradients."""
    inputs = inputs_of(example, device)
    outputs = (example.function if function is None else function)(*inputs)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    if not example.differentiable:
        return outputs
    loss = sum(output.square().sum() for output in outputs if output.is_floating_point())
    return [*outputs, *torch.autograd.grad(loss, inputs[: example.differentiable])]

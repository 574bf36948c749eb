"""Fast CPU and CUDA kernels for two-stage detectors, as torch ops."""

from rcnn_ops.integration.patch import patch_torchvision
from rcnn_ops.ops.box_iou import (
    box_iou,
    complete_box_iou,
    complete_box_iou_loss,
    distance_box_iou,
    distance_box_iou_loss,
    generalized_box_iou,
    generalized_box_iou_loss,
    paired_box_iou,
)
from rcnn_ops.ops.boxes import box_area, box_convert, clip_boxes_to_image, remove_small_boxes
from rcnn_ops.ops.nms import batched_nms, nms, nms_padded
from rcnn_ops.ops.roi_align import RoIAlign, roi_align
from rcnn_ops.ops.roi_pool import RoIPool, roi_pool
from rcnn_ops.ops.smooth_l1_loss import SmoothL1Loss, smooth_l1_loss

__all__ = [
    "RoIAlign",
    "RoIPool",
    "SmoothL1Loss",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "distance_box_iou",
    "distance_box_iou_loss",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "nms",
    "nms_padded",
    "paired_box_iou",
    "patch_torchvision",
    "remove_small_boxes",
    "roi_align",
    "roi_pool",
    "smooth_l1_loss",
]

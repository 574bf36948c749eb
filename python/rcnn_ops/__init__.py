"""Fast CPU and CUDA kernels for object detectors, as torch ops.

A box is `(x1, y1, x2, y2)` in pixels, unless `fmt` says otherwise. The examples assume
`import torch, rcnn_ops` and `from rcnn_ops import *`.
"""

from rcnn_ops.integration.accelerate import accelerate
from rcnn_ops.integration.detectron2 import patch_detectron2
from rcnn_ops.integration.mmcv import patch_mmcv
from rcnn_ops.integration.onnx import onnx_translations
from rcnn_ops.integration.patch import patch_torchvision
from rcnn_ops.ops.anchors import generate_anchors, make_cell_anchors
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
from rcnn_ops.ops.decode_boxes import decode_boxes, encode_boxes
from rcnn_ops.ops.generate_proposals import generate_proposals
from rcnn_ops.ops.masks import encode_masks, mask_iou, mask_nms, masks_to_boxes
from rcnn_ops.ops.match_boxes import match_boxes
from rcnn_ops.ops.multiscale_roi_align import MultiScaleRoIAlign, multiscale_roi_align
from rcnn_ops.ops.nms import batched_nms, nms, nms_padded
from rcnn_ops.ops.paste_masks import paste_masks
from rcnn_ops.ops.postprocess_detections import postprocess_detections
from rcnn_ops.ops.postprocess_one_stage import postprocess_one_stage
from rcnn_ops.ops.roi_align import RoIAlign, roi_align
from rcnn_ops.ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from rcnn_ops.ops.roi_pool import RoIPool, roi_pool
from rcnn_ops.ops.sample_boxes import sample_boxes
from rcnn_ops.ops.selective_search import selective_search
from rcnn_ops.ops.sigmoid_focal_loss import sigmoid_focal_loss
from rcnn_ops.ops.smooth_l1_loss import SmoothL1Loss, smooth_l1_loss
from rcnn_ops.ops.soft_nms import soft_nms
from rcnn_ops.ops.warp_regions import warp_regions

__all__ = [
    "MultiScaleRoIAlign",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "SmoothL1Loss",
    "accelerate",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "decode_boxes",
    "distance_box_iou",
    "distance_box_iou_loss",
    "encode_boxes",
    "encode_masks",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "generate_anchors",
    "generate_proposals",
    "make_cell_anchors",
    "mask_iou",
    "mask_nms",
    "masks_to_boxes",
    "match_boxes",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "onnx_translations",
    "paired_box_iou",
    "paste_masks",
    "patch_detectron2",
    "patch_mmcv",
    "patch_torchvision",
    "postprocess_detections",
    "postprocess_one_stage",
    "remove_small_boxes",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "sample_boxes",
    "selective_search",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_nms",
    "warp_regions",
]

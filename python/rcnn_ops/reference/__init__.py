"""Plain, slow versions of the ops, on CPU tensors: the oracle of the tests.

They share no code with the kernels, check no arguments, and are never used as a fallback.
Gradients come from autograd.
"""

from rcnn_ops.reference.box_iou import box_iou, box_iou_loss, paired_box_iou
from rcnn_ops.reference.decode_boxes import decode_boxes
from rcnn_ops.reference.generate_proposals import generate_proposals
from rcnn_ops.reference.masks import encode_masks, mask_iou, mask_nms, masks_to_boxes
from rcnn_ops.reference.match_boxes import match_boxes
from rcnn_ops.reference.multiscale_roi_align import multiscale_roi_align
from rcnn_ops.reference.nms import nms, nms_padded
from rcnn_ops.reference.paste_masks import paste_masks
from rcnn_ops.reference.postprocess_detections import postprocess_detections
from rcnn_ops.reference.postprocess_one_stage import postprocess_one_stage
from rcnn_ops.reference.roi_align import roi_align
from rcnn_ops.reference.roi_align_rotated import roi_align_rotated
from rcnn_ops.reference.roi_pool import roi_pool
from rcnn_ops.reference.sigmoid_focal_loss import sigmoid_focal_loss
from rcnn_ops.reference.smooth_l1_loss import smooth_l1_loss
from rcnn_ops.reference.soft_nms import soft_nms

__all__ = [
    "box_iou",
    "box_iou_loss",
    "decode_boxes",
    "encode_masks",
    "generate_proposals",
    "mask_iou",
    "mask_nms",
    "masks_to_boxes",
    "match_boxes",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "paired_box_iou",
    "paste_masks",
    "postprocess_detections",
    "postprocess_one_stage",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_nms",
]

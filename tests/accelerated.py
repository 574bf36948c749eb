"""What the tests of `accelerate` share: small one-stage detectors, and accelerated copies."""

import copy
import functools
import warnings

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import fcos, retinanet, ssd
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator

import rcnn_ops
from detectors import Backbone, make_batch, make_detector

CLASSES = 5
every_kind = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS", "SSD"])
with_masks_too = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS", "SSD", "MaskRCNN"])


def make_model(kind, backbone=None):
    """Scores vary widely, and the threshold and both limits each drop some."""
    if kind == "MaskRCNN":
        model = make_detector(kind)
        model.roi_heads.mask_predictor = nn.Conv2d(256, 4, 1)
        return model
    torch.manual_seed(0)
    levels = 1 if backbone else 3
    backbone = backbone or Backbone(pyramid=True)
    options = {"num_classes": CLASSES, "topk_candidates": 40, "detections_per_img": 50}
    if kind == "SSD":
        anchors = DefaultBoxGenerator([[2]] * levels)
        options["head"] = ssd.SSDHead([8] * levels, anchors.num_anchors_per_location(), CLASSES)
        return ssd.SSD(backbone, anchors, (96, 128), score_thresh=0.25, **options)
    options |= {"min_size": 96, "max_size": 160}
    if kind == "FCOS":
        head = fcos.FCOSHead(8, 1, CLASSES, num_convs=0)
        anchors = AnchorGenerator((8, 16, 32)[:levels], (1,))
    else:
        head = retinanet.RetinaNetHead(8, 3, CLASSES, functools.partial(nn.GroupNorm, 2))
        anchors = AnchorGenerator((16, 32, 64)[:levels], (0.5, 1, 2))
    nn.init.normal_(head.classification_head.cls_logits.weight, std=0.3)
    nn.init.constant_(head.classification_head.cls_logits.bias, -3)
    nn.init.constant_(head.regression_head.bbox_reg.bias, 1.5 if kind == "FCOS" else 0)
    return getattr(detection, kind)(backbone, anchor_generator=anchors, head=head, **options)


def make_labelled_batch(device="cpu", dtype=torch.float32):
    images, targets = make_batch(device, dtype)
    for target in targets:
        target["labels"] = target["labels"].cumsum(0)
    return images, targets


def accelerated_copy(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return rcnn_ops.accelerate(rcnn_ops.accelerate(copy.deepcopy(model)))

"""Translates torchvision's `fasterrcnn_resnet50_fpn` into our settings and weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchvision.models import detection

from rcnn_ops.models.backbone import fold
from rcnn_ops.models.box_head import POOLED_SIDE
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS

NAME = "fasterrcnn_resnet50_fpn"

_LAYERS = {
    **{f"backbone.lateral.{i}": f"backbone.fpn.inner_blocks.{i}.0" for i in range(4)},
    **{f"backbone.smooth.{i}": f"backbone.fpn.layer_blocks.{i}.0" for i in range(4)},
    "proposal_network.hidden": "rpn.head.conv.0.0",
    "proposal_network.objectness": "rpn.head.cls_logits",
    "proposal_network.deltas": "rpn.head.bbox_pred",
    "head.fc6": "roi_heads.box_head.fc6",
    "head.fc7": "roi_heads.box_head.fc7",
    "head.logits": "roi_heads.box_predictor.cls_score",
    "head.deltas": "roi_heads.box_predictor.bbox_pred",
}


def _check(model: Any) -> None:
    with torch.device("meta"):
        usual = detection.fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    names = [
        {name for name in one.state_dict() if "num_batches" not in name} for one in (model, usual)
    ]
    if names[0] != names[1]:
        raise ValueError(f"model is not a {NAME}: they differ in {min(names[0] ^ names[1])}")
    pooler = model.roi_heads.box_roi_pool
    for name, value, expected in [
        ("rpn_nms_thresh", model.rpn.nms_thresh, 0.7),
        ("rpn_score_thresh", model.rpn.score_thresh, 0),
        ("bbox_reg_weights", tuple(model.roi_heads.box_coder.weights), HEAD_WEIGHTS),
        ("fixed_size", model.transform.fixed_size, None),
        ("size_divisible", model.transform.size_divisible, 32),
        ("pooler's sampling_ratio", pooler.sampling_ratio, 2),
        ("pooler's maps", list(pooler.featmap_names), list("0123")),
        ("pooler's canonical box", (pooler.canonical_scale, pooler.canonical_level), (224, 4)),
        ("aspect ratios", {*map(tuple, model.rpn.anchor_generator.aspect_ratios)}, {(0.5, 1, 2)}),
    ]:
        if value != expected:
            raise ValueError(f"the model's {name} is {value}, expected {expected}")


def settings(model: Any, class_names: Sequence[str] | None) -> dict[str, Any]:
    _check(model)
    heads, network = model.roi_heads, model.rpn
    classes = heads.box_predictor.cls_score.out_features
    coco = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    class_names = class_names or (coco if classes == len(coco) else [*map(str, range(classes))])[1:]
    if len(class_names) != classes - 1:
        raise ValueError(f"class_names has {len(class_names)} names, expected {classes - 1}")
    counts = network._pre_nms_top_n, network._post_nms_top_n
    return {
        "class_names": class_names,
        "backbone": "resnet50",
        "frozen_norm": True,
        "min_size": model.transform.min_size[-1],
        "max_size": model.transform.max_size,
        "antialias": False,
        "strides": (4, 8, 16, 32),
        "channels": model.backbone.out_channels,
        "head_width": heads.box_head.fc7.out_features,
        "aligned": False,
        "anchor_sizes": network.anchor_generator.sizes,
        "true_anchor_stride": False,
        "train_proposals": [count["training"] for count in counts],
        "test_proposals": [count["testing"] for count in counts],
        "rois_per_image": heads.fg_bg_sampler.batch_size_per_image,
        "score_threshold": heads.score_thresh,
        "nms_threshold": heads.nms_thresh,
        "max_detections": heads.detections_per_img,
    }


def state_dict(model: Any, folded_norms: dict[str, str]) -> dict[str, Tensor]:
    anchors = model.rpn.anchor_generator
    shapes = zip(anchors.sizes, anchors.aspect_ratios, strict=True)
    state = {
        "mean": torch.tensor(model.transform.image_mean).view(3, 1, 1),
        "deviation": torch.tensor(model.transform.image_std).view(3, 1, 1),
        "proposal_network.cell_anchors": torch.stack(
            [anchors.generate_anchors(*s) for s in shapes]
        ),
    }
    for convolution, norm in folded_norms.items():
        weight, bias = fold(*map(model.backbone.body.get_submodule, (convolution, norm)))
        state |= {
            f"backbone.body.{convolution}.weight": weight,
            f"backbone.body.{convolution}.bias": bias,
        }
    for ours, theirs in _LAYERS.items():
        state |= model.get_submodule(theirs).state_dict(prefix=f"{ours}.")
    by_channel = state["head.fc6.weight"].unflatten(1, (-1, POOLED_SIDE**2))
    state["head.fc6.weight"] = by_channel.mT.flatten(1)
    return state

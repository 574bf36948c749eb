"""Switches a torchvision detector to the fused stages."""

import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from rcnn_ops.ops.multiscale_roi_align import MultiScaleRoIAlign

Model = TypeVar("Model", bound=nn.Module)


def _obstacle(name: str, stage: Any, expected: type, parts: dict[str, type]) -> str | None:
    """Why this stage may not compute what torchvision's does."""
    for label, part, kind in [(name, stage, expected)] + [
        (f"{name}.{key}", getattr(stage, key, None), kind) for key, kind in parts.items()
    ]:
        if type(part) is not kind:
            return f"{label} is a {type(part).__name__}, not torchvision's {kind.__name__}"
        for attribute in vars(part):
            if callable(getattr(kind, attribute, None)):
                return f"{label}.{attribute} has been replaced"
    return None


def _switch_stages(name: str, detector: Any) -> list[str]:
    """Returns what stood in the way of each stage that was left alone."""
    import torchvision
    from torchvision.models.detection import _utils, anchor_utils

    from rcnn_ops.integration.torchvision_stages import FusedRegionProposalNetwork, FusedRoIHeads

    obstacles = []
    shared = {"box_coder": _utils.BoxCoder, "proposal_matcher": _utils.Matcher}
    for key, fused, parts in [
        ("rpn", FusedRegionProposalNetwork, {"anchor_generator": anchor_utils.AnchorGenerator}),
        ("roi_heads", FusedRoIHeads, {}),
    ]:
        stage = getattr(detector, key)
        if type(stage) is fused:
            continue
        obstacle = _obstacle(name + key, stage, fused.__bases__[0], shared | parts)
        if not obstacle and stage.box_similarity is not torchvision.ops.box_iou:
            obstacle = f"{name}{key}.box_similarity is not torchvision's box_iou"
        if obstacle:
            obstacles.append(obstacle)
            continue
        stage.__class__ = fused
        if key == "rpn":
            _restore_cell_anchors(stage.anchor_generator)

    for key in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
        pooler = getattr(detector.roi_heads, key, None)
        if pooler is None or type(pooler) is MultiScaleRoIAlign:
            continue
        expected = torchvision.ops.MultiScaleRoIAlign
        if obstacle := _obstacle(f"{name}roi_heads.{key}", pooler, expected, {}):
            obstacles.append(obstacle)
            continue
        pooler.__class__ = MultiScaleRoIAlign  # in place, which keeps its hooks
        pooler.canonical_scale = float(pooler.canonical_scale)
        pooler.channels_last = False  # as torchvision's result is: heads flatten or `view` it
    return obstacles


def _restore_cell_anchors(generator: Any) -> None:
    """One earlier call under autocast leaves torchvision's anchors rounded to half precision."""
    if generator.cell_anchors[0].dtype in (torch.float16, torch.bfloat16):
        shapes = zip(generator.sizes, generator.aspect_ratios, strict=False)
        generator.cell_anchors = [generator.generate_anchors(*shape) for shape in shapes]


def accelerate(model: Model) -> Model:
    """Makes torchvision's Faster, Mask or Keypoint R-CNN use the fused ops, in place; returns it.

    `model` is the detector or any module that holds one. Its `state_dict` does not change. A stage
    that has been customised is left as it is, with a warning that says why.
    """
    from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN

    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    detectors = [item for item in model.named_modules() if isinstance(item[1], GeneralizedRCNN)]
    obstacles = [
        obstacle
        for name, detector in detectors
        for obstacle in _switch_stages(f"{name}." if name else "", detector)
    ]
    if not detectors:
        obstacles = [f"{type(model).__name__} holds none of torchvision's R-CNN models"]
    if obstacles:
        warnings.warn(
            f"rcnn_ops.accelerate did not switch everything: {'; '.join(obstacles)}. What was left "
            "works as before, and rcnn_ops.patch_torchvision() speeds up the single ops in it.",
            stacklevel=2,
        )
    return model

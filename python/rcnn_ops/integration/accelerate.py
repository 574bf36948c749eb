"""Switches a torchvision detector to the fused stages."""

import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from rcnn_ops.ops.multiscale_roi_align import MultiScaleRoIAlign

Model = TypeVar("Model", bound=nn.Module)


def _switch_stages(prefix: str, detector: Any) -> list[str]:
    """Returns what stands in the way of each step that stays torchvision's."""
    from rcnn_ops.integration import torchvision_stages as fused

    stages: list[tuple[str, Any, Any]] = [
        ("rpn", detector.rpn, fused.FusedRegionProposalNetwork),
        ("roi_heads", detector.roi_heads, fused.FusedRoIHeads),
    ]
    for name in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
        pooler = getattr(detector.roi_heads, name, None)
        if pooler is not None and not isinstance(pooler, MultiScaleRoIAlign):
            stages.append((f"roi_heads.{name}", pooler, fused.FusedMultiScaleRoIAlign))

    obstacles = []
    for name, stage, fused_class in stages:
        stock_class = fused_class.__bases__[-1]
        if type(stage) not in (stock_class, fused_class):
            kinds = f"{type(stage).__name__}, not torchvision's {stock_class.__name__}"
            obstacles.append(f"{prefix}{name} is a {kinds}")
            continue
        # A method that was set on the instance hides the fused one.
        hidden = [
            f"{key} has been replaced"
            for key in vars(stage)
            if callable(vars(fused_class).get(key))
        ]
        stage.__class__ = fused_class  # in place, which keeps its hooks
        obstacles += [f"in {prefix}{name}, {one}" for one in hidden + stage.obstacles() if one]

    if isinstance(detector.rpn, fused.FusedRegionProposalNetwork):
        heads = detector.roi_heads
        detector.rpn.may_pad = isinstance(heads, fused.FusedRoIHeads) and not any(heads.obstacles())
        _restore_cell_anchors(detector.rpn.anchor_generator)
    return obstacles


def _restore_cell_anchors(generator: Any) -> None:
    """One earlier call under autocast leaves torchvision's anchors rounded to half precision."""
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    if not isinstance(generator, AnchorGenerator):
        return
    rounded = generator.cell_anchors
    if rounded[0].dtype in (torch.float16, torch.bfloat16):
        shapes = zip(generator.sizes, generator.aspect_ratios, strict=False)
        exact = [generator.generate_anchors(*shape) for shape in shapes]
        # Anchors that the user set are not these.
        if [one.to(rounded[0]).tolist() for one in exact] == [one.tolist() for one in rounded]:
            generator.cell_anchors = exact


def accelerate(model: Model) -> Model:
    """Makes torchvision's Faster, Mask or Keypoint R-CNN use the fused ops, in place; returns it.

    `model` is the detector or any module that holds one. Its `state_dict` does not change. What
    has been replaced or hooked, now or later, is still called: a step that would skip it stays
    torchvision's, with a warning here that says why.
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

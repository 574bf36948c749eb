"""Switches a torchvision detector to the fused stages."""

import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from rcnn_ops.ops.multiscale_roi_align import MultiScaleRoIAlign

Model = TypeVar("Model", bound=nn.Module)
Stage = tuple[str, Any, Any]
"""A module's path in its detector, the module, and the fused class for it."""


def _rcnn_stages(detector: Any) -> list[Stage]:
    from rcnn_ops.integration import torchvision_stages as fused

    stages: list[Stage] = [
        ("rpn", detector.rpn, fused.FusedRegionProposalNetwork),
        ("roi_heads", detector.roi_heads, fused.FusedRoIHeads),
    ]
    for name in ("box_roi_pool", "mask_roi_pool", "keypoint_roi_pool"):
        pooler = getattr(detector.roi_heads, name, None)
        if pooler is not None and not isinstance(pooler, MultiScaleRoIAlign):
            stages.append((f"roi_heads.{name}", pooler, fused.FusedMultiScaleRoIAlign))
    if getattr(detector.roi_heads, "mask_roi_pool", None) is not None:
        stages.append(("transform", detector.transform, fused.FusedTransform))
    return stages


def _stages(module: Any) -> list[Stage]:
    """Empty unless the module is one of torchvision's detectors."""
    from torchvision.models import detection

    from rcnn_ops.integration import torchvision_one_stage as fused

    if isinstance(module, detection.generalized_rcnn.GeneralizedRCNN):
        return _rcnn_stages(module)
    if isinstance(module, detection.RetinaNet):
        stages: list[Stage] = [("", module, fused.FusedRetinaNet)]
        if (head := getattr(module.head, "classification_head", None)) is not None:
            stages.append(("head.classification_head", head, fused.FusedClassificationHead))
        return stages
    if isinstance(module, detection.FCOS):
        return [("", module, fused.FusedFCOS), ("head", module.head, fused.FusedFCOSHead)]
    if isinstance(module, detection.ssd.SSD):
        return [("", module, fused.FusedSSD)]
    return []


def _switch(name: str, stage: Any, fused_class: Any) -> list[str]:
    """Returns what stands in the way of each step that stays torchvision's."""
    stock_class = fused_class.__bases__[-1]
    if type(stage) not in (stock_class, fused_class):
        return [f"{name} is a {type(stage).__name__}, not torchvision's {stock_class.__name__}"]
    # A method that was set on the instance hides the fused one.
    hidden = [
        f"{key} has been replaced" for key in vars(stage) if callable(vars(fused_class).get(key))
    ]
    stage.__class__ = fused_class  # in place, which keeps its hooks
    return [f"in {name}, {one}" for one in hidden + stage.obstacles() if one]


def _prepare_proposing(detector: Any) -> None:
    from rcnn_ops.integration import torchvision_stages as fused

    if isinstance(getattr(detector, "rpn", None), fused.FusedRegionProposalNetwork):
        heads = detector.roi_heads
        detector.rpn.may_pad = isinstance(heads, fused.FusedRoIHeads) and not any(heads.obstacles())
        _restore_cell_anchors(detector.rpn.anchor_generator)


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
    """Makes a detector of torchvision's use the fused ops, in place, and returns it.

    Its `state_dict` does not change. What has been replaced or hooked, now or later, is still
    called: a step that would skip it stays torchvision's, with a warning here that says why.

    Args:
        model: a Faster, Mask or Keypoint R-CNN, a RetinaNet, FCOS, SSD or SSDlite, or any module
            that holds one.

    Example:
        >>> from torchvision.models.detection import ssdlite320_mobilenet_v3_large
        >>> model = accelerate(ssdlite320_mobilenet_v3_large(weights_backbone=None)).eval()
        >>> with torch.no_grad():
        ...     (found,) = model([torch.rand(3, 240, 320)])
        >>> sorted(found)
        ['boxes', 'labels', 'scores']
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, expected a torch.nn.Module")
    detectors = [(path, module) for path, module in model.named_modules() if _stages(module)]
    obstacles = []
    for path, detector in detectors:
        for own_path, stage, fused_class in _stages(detector):
            name = f"{path}.{own_path}".strip(".") or "the model"
            obstacles += _switch(name, stage, fused_class)
        _prepare_proposing(detector)
    if not detectors:
        obstacles = [f"{type(model).__name__} holds none of torchvision's detectors"]
    if obstacles:
        warnings.warn(
            f"rcnn_ops.accelerate did not switch everything: {'; '.join(obstacles)}. What was left "
            "works as before, and rcnn_ops.patch_torchvision() speeds up the single ops in it.",
            stacklevel=2,
        )
    return model

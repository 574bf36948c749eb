"""Finds code of the user's that a fused step would skip.

Each function looks at all that torchvision calls in one step, wherever it may have been replaced:
on an instance, a class or a module. It returns the first thing that is not torchvision's own, or
None.
"""

import os
import types
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models.detection import fcos, retinanet, roi_heads, rpn, ssd, transform
from torchvision.ops import poolers

from rcnn_ops._torch_private import has_hooks, without_script_wrapper

_TORCHVISION = os.path.join(os.path.dirname(torchvision.__file__), "")

_CLIPPING_AND_NMS = (
    "clip_boxes_to_image",
    "batched_nms",
    "_batched_nms_vanilla",
    "_batched_nms_coordinate_trick",
    "nms",
)


@torch.compiler.assume_constant_result  # torch.compile cannot trace this, and runs it instead
def _is_torchvisions(holder: types.ModuleType | type, name: str, qualified_name: str) -> bool:
    """Goes by the function's code, which is what `functools.wraps` does not copy."""
    function = getattr(holder, name, None)
    if not isinstance(function, types.FunctionType):
        return False
    function = without_script_wrapper(function)
    in_torchvision = function.__code__.co_filename.startswith(_TORCHVISION)
    return in_torchvision and function.__qualname__ == qualified_name


def _replaced(holder: Any, label: str, *qualified_names: str) -> str | None:
    """The first of these functions that a module or class does not have from torchvision."""
    for qualified_name in qualified_names:
        name = qualified_name.split(".")[-1]
        if not _is_torchvisions(holder, name, qualified_name):
            return f"{label}.{name} has been replaced"
    return None


def _replaced_on(instance: Any, label: str, *qualified_names: str) -> str | None:
    """As `_replaced`, for the methods of an instance."""
    if replaced := _replaced(type(instance), label, *qualified_names):
        return replaced
    for qualified_name in qualified_names:
        name = qualified_name.split(".")[-1]
        if name in instance.__dict__:
            return f"{label}.{name} has been replaced"
    return None


def _in_decoding(stage: Any, module: Any) -> str | None:
    decoding = "BoxCoder.decode", "BoxCoder.decode_single"
    return _replaced_on(stage.box_coder, "box_coder", *decoding) or _replaced(
        module.box_ops, "torchvision.ops.boxes", "remove_small_boxes", *_CLIPPING_AND_NMS
    )


def _in_matching(stage: Any, module: Any) -> str | None:
    if stage.box_similarity is not module.box_ops.box_iou:
        return "box_similarity is not torchvision's box_iou"
    return _in_matching_by_iou(stage, module)


def _in_matching_by_iou(stage: Any, module: Any) -> str | None:
    matching = "Matcher.__call__", "Matcher.set_low_quality_matches_"
    overlap = "box_iou", "_box_inter_union", "box_area"
    return _replaced_on(stage.proposal_matcher, "proposal_matcher", *matching) or _replaced(
        module.box_ops, "torchvision.ops.boxes", *overlap
    )


def _in_anchors(generator: Any) -> str | None:
    methods = [
        f"AnchorGenerator.{name}" for name in ("forward", "grid_anchors", "set_cell_anchors")
    ]
    if replaced := _replaced_on(generator, "anchor_generator", *methods):
        return replaced
    if type(generator).__call__ is not nn.Module.__call__ or has_hooks(generator):
        return "anchor_generator has a hook"
    return None


def in_proposing(network: Any) -> str | None:
    kind = "RegionProposalNetwork"
    return (
        _replaced(rpn.RegionProposalNetwork, kind, f"{kind}.forward")
        or _replaced_on(network, "rpn", f"{kind}.filter_proposals", f"{kind}._get_top_n_idx")
        or _replaced(rpn, rpn.__name__, "concat_box_prediction_layers", "permute_and_flatten")
        or _replaced(rpn.det_utils, rpn.det_utils.__name__, "_topk_min")
        or _in_anchors(network.anchor_generator)
        or _in_decoding(network, rpn)
    )


def in_matching_anchors(network: Any) -> str | None:
    kind = "RegionProposalNetwork"
    method = f"{kind}.assign_targets_to_anchors"
    return _replaced(rpn.RegionProposalNetwork, kind, method) or _in_matching(network, rpn)


def in_matching_proposals(heads: Any) -> str | None:
    method = "RoIHeads.assign_targets_to_proposals"
    return _replaced(roi_heads.RoIHeads, "RoIHeads", method) or _in_matching(heads, roi_heads)


def in_postprocessing(heads: Any) -> str | None:
    method = "RoIHeads.postprocess_detections"
    return _replaced(roi_heads.RoIHeads, "RoIHeads", method) or _in_decoding(heads, roi_heads)


def in_pooling(pooler: Any) -> str | None:
    functions = (
        "_filter_input _setup_scales _infer_scale initLevelMapper _multiscale_roi_align"
        " _convert_to_roi_format roi_align box_area"
    )
    return (
        _replaced(poolers.MultiScaleRoIAlign, "MultiScaleRoIAlign", "MultiScaleRoIAlign.forward")
        or _replaced(poolers, poolers.__name__, *functions.split())
        or _replaced(poolers.LevelMapper, "LevelMapper", "LevelMapper.__call__")
        or _in_levels(pooler.scales, pooler.map_levels)
    )


def _in_levels(scales: Any, mapper: Any) -> str | None:
    """The fused op takes its finest and coarsest level from the scales."""
    if scales is None or mapper is None:
        return None
    if replaced := _replaced_on(mapper, "map_levels", "LevelMapper.__call__"):
        return replaced
    from_scales = [2.0**-mapper.k_min, 2.0**-mapper.k_max, 1e-6]
    is_ordered = list(scales) == sorted(scales, reverse=True)
    if is_ordered and [scales[0], scales[-1], mapper.eps] == from_scales:
        return None
    return "scales and map_levels are not those of a pyramid"


def in_pasting() -> str | None:
    kind = "GeneralizedRCNNTransform"
    steps = "expand_masks", "expand_boxes", "paste_mask_in_image"
    return (
        _replaced(transform.GeneralizedRCNNTransform, kind, f"{kind}.postprocess")
        or _replaced(transform, transform.__name__, "paste_masks_in_image")
        or _replaced(roi_heads, roi_heads.__name__, *steps)
    )


def _in_detecting(detector: Any, module: Any, kind: str, decoding: str) -> str | None:
    return (
        _replaced(getattr(module, kind), kind, f"{kind}.postprocess_detections")
        or _replaced(module.det_utils, module.det_utils.__name__, "_topk_min")
        or _replaced_on(detector.box_coder, "box_coder", decoding)
        or _replaced(module.box_ops, "torchvision.ops.boxes", *_CLIPPING_AND_NMS)
    )


def in_retinanet_detecting(detector: Any) -> str | None:
    return _in_detecting(detector, retinanet, "RetinaNet", "BoxCoder.decode_single")


def in_ssd_detecting(detector: Any) -> str | None:
    return _in_detecting(detector, ssd, "SSD", "BoxCoder.decode_single")


def in_fcos_detecting(detector: Any) -> str | None:
    if replaced := _in_detecting(detector, fcos, "FCOS", "BoxLinearCoder.decode"):
        return replaced
    return None if detector.box_coder.normalize_by_size else "box_coder does not normalize by size"


def in_retinanet_matching(detector: Any) -> str | None:
    replaced = _replaced(retinanet.RetinaNet, "RetinaNet", "RetinaNet.compute_loss")
    return replaced or _in_matching_by_iou(detector, retinanet)


def _in_focal_loss(module: Any, kind: str, *functions: str) -> str | None:
    replaced = _replaced(getattr(module, kind), kind, f"{kind}.compute_loss")
    return replaced or _replaced(module, module.__name__, "sigmoid_focal_loss", *functions)


def in_retinanet_loss() -> str | None:
    return _in_focal_loss(retinanet, "RetinaNetClassificationHead", "_sum")


def in_fcos_loss() -> str | None:
    return _in_focal_loss(fcos, "FCOSHead")

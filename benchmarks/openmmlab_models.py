"""Models of mmdetection and mmrotate, from their own configs, with random weights and data."""

import copy
import importlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

CONFIGS = {
    "Faster R-CNN": "mmdet/faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "Mask R-CNN": "mmdet/mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "Cascade R-CNN": "mmdet/cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "RetinaNet": "mmdet/retinanet/retinanet_r50_fpn_1x_coco.py",
    "FCOS": "mmdet/fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
    "TOOD": "mmdet/tood/tood_r50_fpn_1x_coco.py",
    "DINO": "mmdet/dino/dino-4scale_r50_8xb2-12e_coco.py",
    "Oriented R-CNN": "mmrotate/oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
    "Rotated RetinaNet": (
        "mmrotate/rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"
    ),
}


def build(name: str, height: int, width: int) -> tuple[Any, dict[str, Any]]:
    """The model, and a batch of one image with 8 objects."""
    from mmengine import Config, MessageHub, init_default_scope

    package, _, path = CONFIGS[name].partition("/")
    folder = Path(str(importlib.import_module(package).__file__)).parent
    config = Config.fromfile(folder / ".mim" / "configs" / path).model
    config.backbone.init_cfg = None  # no download
    test_options = config.test_cfg.get("rcnn", config.test_cfg)
    test_options.score_thr = 0.0  # an untrained model is sure of nothing
    init_default_scope(package)
    MessageHub.get_current_instance().update_info("epoch", 0)  # TOOD asks the runner
    torch.manual_seed(0)
    model = importlib.import_module(f"{package}.registry").MODELS.build(config)
    options = {"use_box_type": True} if package == "mmrotate" else {"with_mask": "Mask" in name}
    batch = importlib.import_module(f"{package}.testing").demo_mm_inputs(
        1, [(3, height, width)], num_items=[8], **options
    )
    return model, model.data_preprocessor(batch, training=True)


def training_step(model: Any, batch: dict[str, Any]) -> Tensor:
    """The loss, after its backward pass. The same anchors and RoIs are drawn every time."""
    torch.manual_seed(0)
    model.train().zero_grad()
    loss, _ = model.parse_losses(model(**batch, mode="loss"))
    loss.backward()
    return loss.detach()


def predict(model: Any, batch: dict[str, Any]) -> Any:
    """The image's detections, which have `bboxes`, `scores` and `labels`."""
    samples = copy.deepcopy(batch["data_samples"])  # the model changes them
    with torch.no_grad():
        return model.eval()(batch["inputs"], samples, mode="predict")[0].pred_instances

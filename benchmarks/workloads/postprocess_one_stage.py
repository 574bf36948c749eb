from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection._utils import BoxCoder, BoxLinearCoder
from torchvision.models.detection.ssd import SSD

import rcnn_ops
from benchmarks import inputs
from benchmarks.checks import assert_close_when_trimmed
from benchmarks.harness import Case, size_in_bytes

_CELLS = [
    -(-inputs.HEIGHT // stride) * -(-inputs.WIDTH // stride) for stride in (8, 16, 32, 64, 128)
]
_SSD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


@dataclass(frozen=True)
class Head:
    """The end of one of torchvision's detectors, with its default options."""

    model: Any
    level_sizes: Sequence[int]
    score_threshold: float
    nms_threshold: float
    max_detections: int
    pre_nms_top_n: int
    options: dict[str, Any] = field(default_factory=dict)

    def inputs(self, images: int, classes: int = 91) -> Any:
        """Logits, centerness, deltas and anchors, by level. One anchor in 50 sees an object."""
        count = sum(self.level_sizes)
        logits = torch.randn(images, count, classes) - (0 if self.model is SSD else 8)
        if self.model is SSD:
            logits[..., 0] += 9
        seen = torch.randint(1, min(classes, 9), (images, count, 1))
        boosts = (6 + torch.randn(seen.shape)) * (torch.rand(seen.shape) < 0.02)
        logits.scatter_add_(2, seen, boosts)
        deltas = 0.2 * torch.randn(images, count, 4) + 0.5 * (self.model is FCOS)
        outputs = logits, torch.randn(images, count, 1), deltas
        by_level = [one.split(self.level_sizes, 1) for one in outputs]
        return *by_level, inputs.clustered(count).split(self.level_sizes)

    def ours(self, logits: Any, centerness: Any, deltas: Any, anchors: Any) -> Any:
        return rcnn_ops.postprocess_one_stage(
            logits,
            deltas,
            anchors,
            [inputs.SIZE] * len(logits[0]),
            self.score_threshold,
            self.nms_threshold,
            self.max_detections,
            self.pre_nms_top_n,
            centerness=centerness if self.model is FCOS else None,
            **self.options,
        )

    def peer(self, logits: Any, centerness: Any, deltas: Any, anchors: Any) -> list[list[Tensor]]:
        images, weights = len(logits[0]), self.options.get("weights", (1.0,) * 4)
        settings = SimpleNamespace(
            score_thresh=self.score_threshold,
            nms_thresh=self.nms_threshold,
            detections_per_img=self.max_detections,
            topk_candidates=self.pre_nms_top_n,
            box_coder=BoxLinearCoder() if self.model is FCOS else BoxCoder(weights),
        )
        if self.model is SSD:
            logits, deltas, anchors = logits[0], deltas[0], anchors[0]
        outputs = {"cls_logits": logits, "bbox_regression": deltas, "bbox_ctrness": centerness}
        found = self.model.postprocess_detections(
            settings, outputs, [anchors] * images, [inputs.SIZE] * images
        )
        return [[image[key] for image in found] for key in ("boxes", "scores", "labels")]

    def case(self, name: str, images: int = 1, classes: int = 91) -> Case:
        return Case(
            name,
            partial(self.inputs, images, classes),
            self.ours,
            self.peer,
            check=assert_close_when_trimmed,
            bytes_moved=lambda output, logits, *_: size_in_bytes(output, logits),
        )


RETINANET = Head(RetinaNet, [9 * cells for cells in _CELLS], 0.05, 0.5, 300, 1000)
FCOS_HEAD = Head(FCOS, _CELLS, 0.2, 0.6, 100, 1000, {"coding": "distances"})
SSDLITE = Head(
    SSD, [3234], 0.001, 0.55, 300, 300, {"activation": "softmax", "weights": _SSD_WEIGHTS}
)


def cases() -> Iterator[Case]:
    yield RETINANET.case("One-stage detections, RetinaNet, 201,600 anchors x 91")
    yield FCOS_HEAD.case("One-stage detections, FCOS, 22,400 anchors x 91")
    yield SSDLITE.case("One-stage detections, SSDlite, 3,234 anchors x 91")

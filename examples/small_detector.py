"""A two-stage detector from the fused stages, which learns to find red and green boxes.

    python examples/small_detector.py [--steps 300]

It needs only torch and rcnn_ops. Every tensor in `detect` has a fixed shape.
"""

import argparse
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import rcnn_ops

SIDE, STRIDE, CHANNELS = 96, 8, 32
CLASSES = 3  # the background, red and green
DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


class Scene(NamedTuple):
    image: Tensor
    """`[1, 3, SIDE, SIDE]`."""
    boxes: Tensor
    labels: Tensor


def make_scene() -> Scene:
    """One box in the upper half, and one in the lower."""
    image = 0.3 * torch.rand(1, 3, SIDE, SIDE)
    corners = torch.stack([torch.randint(60, (2,)), torch.randint(12, (2,))], 1)
    corners[1, 1] += SIDE // 2
    boxes = torch.cat([corners, corners + torch.randint(18, 36, (2, 2))], 1)
    labels = torch.randint(1, CLASSES, (2,))
    for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
        image[0, label - 1, y1:y2, x1:x2] = 1
    return Scene(image, boxes.float(), labels)


def sampled_loss(
    logits: Tensor, deltas: Tensor, boxes: Tensor, truths: Tensor, labels: Tensor
) -> Tensor:
    """Of either stage, from the `[N, classes]` logits and `[N, 4]` deltas that it gave `boxes`."""
    matches = rcnn_ops.match_boxes(truths, boxes, 0.5, 0.4, allow_low_quality_matches=True)
    chosen, is_object = rcnn_ops.sample_boxes(matches, count=32, positive_fraction=0.5)
    matched = matches[chosen].clamp(min=0)
    classes = labels[matched].where(is_object, 0).where(chosen >= 0, -1)
    wanted = rcnn_ops.encode_boxes(truths[matched], boxes[chosen], DELTA_WEIGHTS)
    box_loss = rcnn_ops.smooth_l1_loss(deltas[chosen], wanted, weight=is_object[:, None])
    return functional.cross_entropy(logits[chosen], classes, ignore_index=-1) + box_loss


class SmallDetector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential()
        for inputs, stride in (3, 2), (CHANNELS, 2), (CHANNELS, 2), (CHANNELS, 1):
            self.backbone.extend([nn.Conv2d(inputs, CHANNELS, 3, stride, 1), nn.ReLU()])
        self.cell_anchors = [rcnn_ops.make_cell_anchors([26], aspect_ratios=[1])]
        self.objectness, self.anchor_deltas = nn.Conv2d(CHANNELS, 1, 1), nn.Conv2d(CHANNELS, 4, 1)
        self.hidden = nn.Sequential(nn.Flatten(), nn.Linear(CHANNELS * 5 * 5, 64), nn.ReLU())
        self.logits, self.box_deltas = nn.Linear(64, CLASSES), nn.Linear(64, 4)

    def propose(self, objectness: Tensor, deltas: Tensor) -> Tensor:
        """`[1, 40, 4]`, padded with empty boxes."""
        return rcnn_ops.generate_proposals(
            [objectness],
            [deltas],
            self.cell_anchors,
            [STRIDE],
            image_sizes=[(SIDE, SIDE)],
            post_nms_top_n=40,
            weights=DELTA_WEIGHTS,
        ).boxes

    def head(self, features: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        pooled = rcnn_ops.multiscale_roi_align([features], [boxes], 5, [1 / STRIDE], aligned=True)
        hidden = self.hidden(pooled)
        return self.logits(hidden), self.box_deltas(hidden)

    def loss(self, scene: Scene) -> Tensor:
        features = self.backbone(scene.image)
        objectness, deltas = self.objectness(features), self.anchor_deltas(features)
        anchors = rcnn_ops.generate_anchors(self.cell_anchors, [features.shape[2:]], [STRIDE])
        logits = functional.pad(objectness.reshape(-1, 1), (1, 0))  # the background's is 0
        is_object = torch.ones_like(scene.labels)
        first = sampled_loss(logits, deltas.reshape(4, -1).T, anchors, scene.boxes, is_object)
        boxes = torch.cat([self.propose(objectness, deltas)[0], scene.boxes])
        return first + sampled_loss(*self.head(features, boxes), boxes, scene.boxes, scene.labels)

    def detect(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Padded boxes, scores and labels, and how many are not padding."""
        features = self.backbone(image)
        proposals = self.propose(self.objectness(features), self.anchor_deltas(features))
        logits, deltas = self.head(features, proposals[0])
        return rcnn_ops.postprocess_detections(
            logits.softmax(-1)[None],
            deltas[None],
            proposals,
            image_sizes=[(SIDE, SIDE)],
            score_threshold=0.5,
            nms_threshold=0.3,
            weights=DELTA_WEIGHTS,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    torch.manual_seed(0)
    model = SmallDetector()
    optimiser = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(options.steps):
        optimiser.zero_grad()
        model.loss(make_scene()).backward()
        optimiser.step()

    found = detections = 0
    for scene in (make_scene() for _ in range(50)):
        with torch.no_grad():
            boxes, _, labels, counts = model.detect(scene.image)
        is_right = rcnn_ops.box_iou(scene.boxes, boxes[0]) >= 0.5
        found += int((is_right & (scene.labels[:, None] == labels)).any(1).sum())
        detections += int(counts)
    print(f"Found {found} of 100 new boxes, with {detections} detections")


if __name__ == "__main__":
    main()

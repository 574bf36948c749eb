"""What `engine.train` adds to Faster R-CNN, and the demo's rule for objects that never overlap."""

import math

import pytest
import torch

import rcnn_ops
from rcnn_ops.models import DetectorConfig, FasterRCNN, augmentation, box_head, targets
from rcnn_ops.ops.postprocess_detections import HEAD_WEIGHTS, Detections


@pytest.mark.parametrize(("iou", "score"), [(1, 1), (0.9, 1), (0.6, 0.5), (0.51, 0.35)])
def test_the_best_score_of_a_roi_follows_its_overlap(iou, score):
    truth, roi = torch.tensor([[[0.0, 0, 10, 10]]]), torch.tensor([[[0.0, 0, 10, 10 * iou]]])
    deltas = rcnn_ops.encode_boxes(truth, roi, HEAD_WEIGHTS)
    sample = targets.Sample(torch.zeros(1, 1), roi, torch.ones(1, 1, dtype=torch.int64), deltas)
    scores = torch.linspace(0.001, 0.999, 500).tolist()
    losses = [
        box_head._overlap_loss(torch.tensor([[[math.log(1 - p), math.log(p)]]]), sample)
        for p in scores
    ]
    assert scores[torch.stack(losses).argmin()] == pytest.approx(score, abs=0.01)


def test_a_rare_class_gets_its_share_of_the_jittered_rois():
    corners = 100.0 * torch.arange(20)[:, None].repeat(1, 2)
    boxes, labels = torch.cat([corners, corners + 30], 1), torch.tensor([2] + [1] * 19)
    rois = targets._near_objects({"boxes": boxes, "labels": labels}, 2000)
    overlaps, nearest = rcnn_ops.box_iou(rois, boxes).max(1)
    assert (nearest == 0).float().mean() == pytest.approx(0.5, abs=0.05)
    assert 0.7 < overlaps.median() < 0.85


@pytest.mark.parametrize("at_once", [1024, 4])
def test_of_disjoint_objects_a_part_and_a_pair_are_dropped(monkeypatch, at_once):
    monkeypatch.setattr(box_head, "_RIVALS_AT_ONCE", at_once)
    rows = [
        ([0, 0, 10, 9], 0.9),  # the loop of the next, which is a 9
        ([0, 0, 10, 20], 0.8),
        ([30, 0, 40, 20], 0.75),
        ([38, 0, 48, 20], 0.7),  # touches the last
        ([30, 0, 48, 20], 0.4),  # around both
        ([0, 0, 0, 0], 0.0),
    ]
    boxes, scores = (torch.tensor([column]).float() for column in zip(*rows, strict=True))
    labels = torch.tensor([[1, 2, 3, 4, 5, 0]])
    kept = box_head._without_covered(Detections(boxes, scores, labels, torch.tensor([5])))
    assert (kept.labels.tolist(), kept.counts.tolist()) == ([[2, 3, 4, 0, 0, 0]], [3])
    assert torch.equal(kept.boxes[0], torch.constant_pad_nd(boxes[0, 1:4], (0, 0, 0, 3)))


def test_boxes_follow_their_objects_through_a_crop():
    image, box = torch.zeros(3, 100, 120), torch.tensor([[10.0, 20, 50, 60]])
    image[:, 20:60, 10:50] = 1
    target = {"boxes": box, "labels": torch.tensor([1]), "iscrowd": torch.tensor([False])}
    outcomes = set()
    for _ in range(100):
        crop, own, *_ = augmentation.shown(DetectorConfig(["a"]), image, target, None, 0.5, 1)
        assert crop.shape == (3, 50, 60)
        if crop.any():
            inked = rcnn_ops.masks_to_boxes(crop[:1]) + torch.tensor([0, 0, 1, 1])
            assert torch.equal(own["boxes"], inked)
            assert own["iscrowd"].item() == (crop[0].sum() < 0.3 * 40 * 40)
        outcomes.add(tuple(own["iscrowd"].tolist()))
    assert outcomes == {(), (True,), (False,)}


def test_an_image_pyramid_is_padded_with_the_images_edge():
    model = FasterRCNN(["a"], False, backbone="rcnn_ops_ink", strides=[4, 8], image_pyramid=True)
    model.config.enlarge = False
    pixels = model.prepare([image := torch.rand(3, 20, 50)]).pixels
    expected = torch.nn.functional.pad(2 * image[None] - 1, (0, 14, 0, 12), "replicate")
    torch.testing.assert_close(pixels, expected)

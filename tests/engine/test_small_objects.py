"""Small objects in large images are seen in tiles."""

from pathlib import Path

import numpy as np
import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.data import Dataset, LabelledImage
from rcnn_ops.engine import rcnn_stages, sizing
from rcnn_ops.models import RCNN, FasterRCNN, augmentation
from rcnn_ops.tiles import Views
from scenes import TINY, answer_with_squares, tiny_model, write_scenes


def config_for(width, height, side, **settings):
    boxes, no = np.float32([[0, 0, side, side]]), np.zeros(1, bool)
    image = LabelledImage(Path(), width, height, True, boxes, np.array([1]), no, no, np.ones(1))
    return sizing.config_for(Dataset([image], ["a"], [1]), FasterRCNN, False, settings)


@pytest.mark.parametrize(
    ("width", "height", "side", "is_tiled"),
    [
        (5000, 5000, 25, True),
        (9000, 600, 20, True),
        (4000, 3000, 400, False),
        (640, 480, 12, False),
    ],
)
def test_objects_are_seen_at_a_size_that_works(width, height, side, is_tiled):
    config = config_for(width, height, side)
    x1, y1, x2, y2 = Views(height, width, config.tile_size).windows[-1]
    assert side * config.scale_for(y2 - y1, x2 - x1) >= 15
    assert bool(config.tile_size) == is_tiled
    assert config.min_size <= 800


def test_tiles_are_not_used_in_vain_or_against_the_users_choice():
    assert config_for(640, 480, 3).tile_size == 0
    assert config_for(5000, 5000, 25, min_size=1000).tile_size == 0
    assert config_for(5000, 5000, 25, tile_size=0).tile_size == 0
    assert config_for(5000, 5000, 25, tile_size=500).min_size == 320


@pytest.mark.parametrize("shape", [(700, 1000), (90, 1000), (201, 201)])
def test_a_box_lies_in_the_view_that_owns_it_and_may_be_reported_there(shape):
    views, size = Views(*shape, 200), torch.tensor(shape[::-1])
    sides = torch.rand(3000, 2) * 80 + 1
    corners = torch.rand(3000, 2) * (size - sides)
    boxes = torch.cat([corners, corners + sides], 1)
    windows = torch.tensor(views.windows)[views.owners(boxes)]
    assert (boxes[:, :2] >= windows[:, :2] - 1).all()
    assert (boxes[:, 2:] <= windows[:, 2:] + 1).all()
    for view in range(len(views)):
        assert views.may_report(view, boxes[views.owners(boxes) == view]).all()
    for view, own in enumerate(views.boxes_by_view(boxes)):
        assert own.equal(boxes[views.owners(boxes) == view] - views.origin(view, boxes))


def test_each_object_is_found_once_whatever_cuts_it(tmp_path):
    small = [[x, y, 9, 7] for x in range(0, 490, 17) for y in range(0, 190, 23)]
    large = [[5, 210, 300, 40], [320, 205, 33, 90], [380, 220, 30, 30], [430, 260, 70, 40]]
    data = write_scenes(tmp_path, [small + large], (500, 300))
    model = answer_with_squares(tiny_model(tile_size=128, max_detections=999))
    scores = engine.evaluate(model, data, results=tmp_path / "results.json")
    assert scores["AP"] == pytest.approx(1)
    assert (tmp_path / "results.json").read_text().count("bbox") == len(small + large)


def test_an_object_that_a_tile_barely_shows_is_not_background():
    views = Views(100, 175, 100)
    boxes = torch.tensor([[80.0, 0, 90, 9], [70, 0, 90, 9], [60, 0, 77, 9], [0, 0, 9, 9]])
    target = {"boxes": boxes, "labels": torch.arange(4), "iscrowd": torch.zeros(4, dtype=bool)}
    own = augmentation.target_in(views.windows[2], target)
    assert own["boxes"].tolist() == [[5, 0, 15, 9], [0, 0, 15, 9], [0, 0, 2, 9]]
    assert own["iscrowd"].tolist() == [False, False, True]


def test_rcnns_features_keep_the_order_of_their_boxes():
    model, image = RCNN(["a"], **TINY, tile_size=64), torch.randint(256, (3, 64, 150)).byte()
    model.precision = "float32"
    boxes = torch.tensor([[130.0, 5, 140, 15], [0, 0, 90, 60], [3, 3, 12, 12], [120, 30, 135, 40]])
    with torch.no_grad():
        together, *alone = (
            rcnn_stages._features(model, image, some, {"pool5"})["pool5"]
            for some in (boxes, *boxes.split(1))
        )
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.parametrize(("model", "epochs"), [("faster-rcnn", 20), ("fast-rcnn", 20), ("rcnn", 2)])
def test_a_tiled_model_learns(model, epochs, tmp_path):
    """Whole, these images would be shrunk until their objects were 3 px."""
    random = np.random.default_rng(0)
    places = np.mgrid[0:400:50, 0:400:50].reshape(2, -1).T
    for split, count in (("train", 12), ("test", 1)):
        chosen = [
            random.permutation(places)[:20] + random.integers(28, size=(20, 2))
            for _ in range(count)
        ]
        boxes = [[[x, y, 20, 20] for x, y in own.tolist()] for own in chosen]
        write_scenes(tmp_path / "data" / split, boxes, (400, 400))
    settings = {"tile_size": 112, "strides": [2, 4], "anchor_sizes": [[12]] * 3, "channels": 16}
    settings |= {
        "search_boxes": 20,
        "rois_per_image": 16,
        "learning_rate": 3e-3,
        "background_iou": 0,
    }
    engine.train(tmp_path / "data", tmp_path / "run", model=model, epochs=epochs, **TINY | settings)
    assert engine.evaluate(engine.load(tmp_path / "run"), tmp_path / "data")["AP50"] > 0.8

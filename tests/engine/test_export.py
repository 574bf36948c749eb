"""ONNX Runtime gives our detections from the exported file alone."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps

from rcnn_ops import engine
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS
from scenes import TINY, command, pairs, tiny_model, write_scenes

SMALL = {
    "channels": 16,
    "head_width": 64,
    "rois_per_image": 32,
    "test_proposals": [200, 50],
    "learning_rate": 3e-3,
}
KINDS = {
    "feature pyramid": {"strides": [4, 8]},
    "one map in tiles": {"strides": [4], "anchor_sizes": [[24]], "tile_size": 96, "min_size": 96},
    "image pyramid": {
        "backbone": "rcnn_ops_ink",
        "strides": [4, 8],
        "image_pyramid": True,
        "enlarge": False,
        "disjoint_objects": True,
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_gives_the_same_detections_at_any_size(kind, tmp_path):
    data, run = write_scenes(tmp_path / "data", pairs(8), names=("a", "dög")), tmp_path / "run"
    if kind == "image pyramid":  # its network sees only strokes that are darker than their ground
        for photo in data.glob("*.png"):
            edges = Image.open(photo).filter(ImageFilter.FIND_EDGES)
            ImageOps.invert(ImageOps.expand(ImageOps.crop(edges, 1), 1)).save(photo)
    model = engine.train(data, run, epochs=50, precision="float32", **TINY | SMALL | KINDS[kind])
    command("export", run, "--out", path := tmp_path / "model.onnx")
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    assert ([one.domain for one in exported.opset_import], len(exported.functions)) == ([""], 0)
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["a", "dög"]

    scene, compared = Image.open(data / "3.png"), 0
    wide = Image.new("RGB", (250, 130), scene.getpixel((0, 47)))
    for corner in (5, 3), (95, 70), (183, 21):
        wide.paste(scene, corner)
    for image in (
        scene,
        scene.resize((91, 77)),
        wide,
        scene.resize((1, 1)),
        scene.resize((3, 200)),
    ):
        outputs = session.run(["boxes", "scores", "labels"], {"image": np.asarray(image)})
        boxes, scores, labels = map(torch.from_numpy, outputs)
        assert (scores.diff() <= 0).all()
        assert abs((scores > 0.3).sum() - len(engine.predict(model, image, 0.3)["boxes"])) <= 1
        expected = engine.predict(model, image, 0.4)
        for box, score, label in zip(
            *map(expected.get, ("boxes", "scores", "labels")), strict=True
        ):
            nearest = ((boxes - box).abs().amax(1) + 99 * (labels != label)).argmin()
            torch.testing.assert_close(boxes[nearest], box, atol=0.3, rtol=0)
            assert abs(scores[nearest] - score) < 0.02
            compared += 1
    assert compared >= 4


@pytest.mark.parametrize("kind", ["rcnn", "fast-rcnn"])
def test_selective_search_is_refused(kind, tmp_path):
    with pytest.raises(InputError, match="no operator for its selective search"):
        engine.export(MODELS[kind](["a"], **TINY), tmp_path / "model.onnx")


def test_it_replaces_no_other_file(tmp_path):
    engine.save(tiny_model(), tmp_path)
    for name in ("model.safetensors", "model.json", "."):
        with pytest.raises(InputError, match="is no earlier export"):
            engine.export(tiny_model(), tmp_path / name)

"""`run_of_format_1` is a run that release 0.1.0 wrote, stopped at step 3 of 6. It never changes."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.engine import storage
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from rcnn_ops.models import RCNN
from scenes import STORED_RUN_OPTIONS, pairs, write_data_of_stored_run, write_scenes
from support import assert_same

STORED = Path(__file__).with_name("run_of_format_1")
# The mean losses of steps 4 to 6, when that release resumed it.
LAST_LOSSES = {"loss_classifier": 1.355582, "loss_box_reg": 0.471810, "loss_objectness": 0.691180}


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


@pytest.fixture
def data(tmp_path):
    return write_data_of_stored_run(tmp_path / "data")


def test_it_opens_whole(run):
    model = engine.load(run, "cpu")
    assert_same(dict(model.state_dict()), storage.read_tensors(run / "model.safetensors"))
    stored = json.loads((run / "model.json").read_text())["config"]
    assert json.loads(json.dumps(dataclasses.asdict(model.config))).items() >= stored.items()
    engine.save(model, run)
    assert (run / "model.json").read_bytes() == (STORED / "model.json").read_bytes()


def test_it_resumes_as_it_began(run, data):
    """On all 24 images and with its own limits, though a new run would choose otherwise."""
    model = engine.train(data, run, **STORED_RUN_OPTIONS)
    first, last = RunFolder(run).read_log()
    assert (first["step"], last["step"], last["epoch"]) == (3, 6, 0.5)
    assert {name: last[name] for name in LAST_LOSSES} == pytest.approx(LAST_LOSSES, abs=2e-4)
    assert (model.config.max_detections, model.config.class_names) == (100, ["things", "a", "b"])
    assert_same(engine.load(run, "cpu").state_dict(), model.state_dict())
    assert not (run / "resume.safetensors").exists()


def test_its_training_images_are_not_scored(run, data, caplog):
    model = engine.load(run, "cpu")
    with pytest.raises(InputError, match=r"trained on all 24 .* --split all"):
        engine.evaluate(model, data)
    assert engine.evaluate(model, data, split="all")["training_images_scored"] == 24
    engine.evaluate(model, write_scenes(run.with_name("other"), pairs(2), names=("a", "b")))
    assert "did not name its training images" in caplog.text


def test_it_can_resume_on_data_that_is_read_differently(run, data):
    labels = json.loads((data / "labels.json").read_text())
    del labels["annotations"][0]
    (data / "labels.json").write_text(json.dumps(labels))
    with pytest.raises(InputError, match="--allow-new-data"):
        engine.train(data, run, **STORED_RUN_OPTIONS)
    model = engine.train(data, run, allow_new_data=True, **STORED_RUN_OPTIONS)
    assert [entry["step"] for entry in RunFolder(run).read_log()] == [3, 6]
    with pytest.raises(InputError, match="trained on all 24"):
        engine.evaluate(model, data)


def test_an_rcnn_that_misread_its_backbone_gives_what_it_gave(tmp_path):
    model = RCNN(["a"], False, backbone="test_mambaout", min_size=64, true_feature_axes=False)
    assert model.svms.in_features == 2
    torch.nn.init.normal_(model.softmax.weight)
    engine.save(model, tmp_path)
    description = storage.read_json(tmp_path / "model.json")
    del description["config"]["true_feature_axes"], description["config"]["tile_size"]
    storage.write_json(tmp_path / "model.json", description)
    inputs = [torch.rand(3, 64, 64)], None, [torch.tensor([[5.0, 5, 40, 50]])]
    assert_same(engine.load(tmp_path, "cpu")(*inputs)[0], model.eval()(*inputs)[0])

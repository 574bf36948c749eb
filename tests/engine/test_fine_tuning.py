import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.engine import optimisation
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS
from scenes import TINY, command, pairs, write_scenes
from support import assert_same


@pytest.fixture(autouse=True)
def steps_that_change_nothing(monkeypatch):
    monkeypatch.setattr(optimisation, "_take_step", lambda *_: {"loss": 1.0})


def saved(folder, kind="faster-rcnn", **settings):
    model = MODELS[kind](["cat", "dog", "fox"], **TINY | {"search_boxes": 8} | settings)
    for name in model.class_layers:
        for parameter in model.get_submodule(name).parameters():
            torch.nn.init.normal_(parameter)
    engine.save(model, folder)
    return model


def test_the_same_classes_start_from_the_same_model(tmp_path):
    source = saved(tmp_path / "old", strides=[8], min_size=80, max_size=90)
    data = write_scenes(tmp_path / "data", pairs(2), names=("cat", "dog", "fox"))
    command("train", data, "--from", tmp_path / "old", "--out", tmp_path / "new", "--epochs=1")
    model = engine.load(tmp_path / "new", "cpu")
    assert_same(model.state_dict(), source.state_dict())
    assert (model.config.min_size, model.config.max_size) == (80, 90)


@pytest.mark.parametrize("kind", MODELS)
def test_known_classes_keep_their_rows(kind, tmp_path):
    source = saved(tmp_path / "old", kind)
    data = write_scenes(tmp_path / "data", pairs(2), names=("Fox", "hen"))
    model = engine.train(
        data, tmp_path / "new", start_from=tmp_path / "old", epochs=1, device="cpu"
    )
    assert (model.kind, model.config.class_names) == (kind, ["Fox", "hen"])
    assert_same(model.timm_network.state_dict(), source.timm_network.state_dict())
    for name in model.class_layers:
        new, old = (one.get_submodule(name).weight for one in (model, source))
        new, old = new.unflatten(0, (3, -1)), old.unflatten(0, (4, -1))
        assert new[:2].equal(old[[0, 3]])
        assert new[2].abs().max() < 0.1


def test_what_the_first_run_saw_is_still_left_out(tmp_path):
    engine.train(write_scenes(tmp_path / "first", pairs(3)), tmp_path / "old", epochs=1, **TINY)
    second = write_scenes(tmp_path / "second", [[[5, 5, 20, 20]]])
    model = engine.train(second, tmp_path / "new", start_from=tmp_path / "old", epochs=1)
    scores = engine.evaluate(model, write_scenes(tmp_path / "more", pairs(5)))
    assert (scores["images"], scores["training_images_left_out"]) == (2, 3)


def test_images_grow_if_the_new_objects_would_be_too_small(tmp_path):
    saved(tmp_path / "old")
    data = write_scenes(tmp_path / "data", [[[5, 5, 20, 20]]], (640, 480))
    model = engine.train(data, tmp_path / "new", start_from=tmp_path / "old", epochs=1)
    assert 20 * model.config.scale_for(480, 640) >= 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "rcnn"}, "holds a faster-rcnn"),
        ({"head_width": 8}, "its weights do not fit"),
        ({"backbone": "test_convnext"}, "its weights do not fit"),
        ({"pretrained": False}, "not both"),
    ],
)
def test_options_that_contradict_the_model_are_refused(options, message, photos, tmp_path):
    saved(tmp_path / "old")
    with pytest.raises(InputError, match=message):
        engine.train(photos, tmp_path / "new", start_from=tmp_path / "old", **options)
    assert not (tmp_path / "new").exists()

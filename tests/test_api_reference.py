"""Every public name explains its arguments, and its example gives what it shows."""

import dataclasses
import inspect
import re
import shutil

import pytest
import torch

import rcnn_ops
from documented_examples import run_example
from rcnn_ops import data, engine, models
from rcnn_ops.engine import checkpoint
from scenes import TINY, pairs, write_scenes

PUBLIC = {
    name: getattr(module, name)
    for module in (rcnn_ops, engine, data, models)
    for name in module.__all__
    if callable(getattr(module, name))
}
RECORDS = {
    name for name, x in PUBLIC.items() if dataclasses.is_dataclass(x) or hasattr(x, "_fields")
}
NEED_ANOTHER_PACKAGE = {"patch_mmcv", "patch_detectron2"}  # their own tests run their examples


def explained_arguments(value):
    section = re.search(r"^Args:\n((?:    .*\n?)+)", inspect.getdoc(value), re.MULTILINE)
    entries = re.findall(r"^    ([\w, ]+): \S", section[1] if section else "", re.MULTILINE)
    return {name for entry in entries if entry[0] != " " for name in entry.split(", ")}


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - RECORDS))
def test_each_argument_is_explained(name):
    value = PUBLIC[name]
    assert explained_arguments(value) == set(inspect.signature(value).parameters)
    if forward := vars(value).get("forward"):
        assert explained_arguments(forward) == set(inspect.signature(forward).parameters) - {"self"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Those that the reference's front page names."""
    root = tmp_path_factory.mktemp("examples")
    photos = write_scenes(root / "DATA", pairs(20), names=("cat", "dog"))
    engine.train(photos, root / "RUN", epochs=1, **TINY)

    def full_disk(*arguments):
        raise OSError("No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "save", full_disk)
        with pytest.raises(OSError, match="No space"):
            engine.train(photos, root / "STOPPED_RUN", epochs=1, **TINY)
    return root


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - NEED_ANOTHER_PACKAGE))
def test_the_example(name, request, tmp_path, monkeypatch):
    if name == "GraphedDetector" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if name in (*engine.__all__, *data.__all__):
        shutil.copytree(request.getfixturevalue("folders"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    run_example(PUBLIC[name], engine=engine)


def test_the_example_of_from_torchvision():
    run_example(models.FasterRCNN.from_torchvision, FasterRCNN=models.FasterRCNN)


def test_a_wrong_example_is_caught():
    def double(x):
        """
        >>> double(2)
        5
        """
        return 2 * x

    with pytest.raises(AssertionError, match="Expected"):
        run_example(double)

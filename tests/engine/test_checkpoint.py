import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.engine import storage
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, FasterRCNN
from support import assert_same

# Each model's description, tensors and detections as format version 1 has them. It never changes.
VERSION_1 = Path(__file__).with_name("format_1.json")


def noise(name, shape):
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).randn(*shape)).float()


def write_stored(stored, folder):
    """The weights follow from their names, which keeps them out of the repository."""
    tensors = {
        name: noise(name, shape) / np.prod(shape[1:]) ** 0.5
        for name, shape in stored["shapes"].items()
    }
    tensors |= {name: torch.tensor(values) for name, values in stored["buffers"].items()}
    storage.write_json(folder / "model.json", stored["description"])
    storage.write_tensors(folder / "model.safetensors", tensors)


def best_detections(folder):
    model = engine.load(folder, "cpu", "float32")
    given = (
        None
        if model.kind == "faster-rcnn"
        else [torch.tensor([[5.0, 5, 40, 50], [30, 20, 90, 60]])]
    )
    (found,) = model([noise("image", (3, 64, 96)).sigmoid()], proposals=given)
    return torch.cat([found["boxes"], found["labels"][:, None], found["scores"][:, None]], 1)[
        :3
    ].detach()


@pytest.mark.parametrize("kind", MODELS)
def test_format_1_still_gives_its_detections(kind, tmp_path):
    stored = json.loads(VERSION_1.read_text())[kind]
    write_stored(stored, tmp_path)
    torch.testing.assert_close(
        best_detections(tmp_path), torch.tensor(stored["detections"]), rtol=1e-3, atol=1e-2
    )


@pytest.fixture
def saved(tmp_path):
    model = FasterRCNN(["a"], False, backbone="test_resnet", head_width=8, frozen_norm=True)
    engine.save(model, tmp_path)
    return model


def test_a_failed_write_leaves_the_last_checkpoint(saved, tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text("half")
        raise OSError("disk full")

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="disk full"):
        engine.save(saved, tmp_path)
    assert_same(engine.load(tmp_path, "cpu").state_dict(), saved.state_dict())
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.json", b'"format_version": 1', b'"format_version": 2', "format version 2.*upgrade"),
        ("model.json", b'"head_width": 8', b'"head_width": 9', "does not describe its weights"),
        ("model.json", b"test_resnet", b"hf-hub:a/b", "expected a timm model"),
        ("model.json", b"{", b"", "model.json is damaged"),
        ("model.safetensors", b"F32", b"", "model.safetensors is damaged"),
    ],
)
def test_a_bad_checkpoint_is_named(saved, tmp_path, name, old, new, message):
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        engine.load(tmp_path)


def test_saving_does_not_replace_another_model(saved, tmp_path):
    saved.config.class_names = ["b"]
    with pytest.raises(InputError, match="holds a different model"):
        engine.save(saved, tmp_path)

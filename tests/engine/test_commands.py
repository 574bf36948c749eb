import json
import sys
from importlib import metadata

import pytest
import torch
import torchvision
from PIL import Image

from labelled_folders import OBJECTS, write_coco, write_images
from rcnn_ops import cli, engine
from rcnn_ops.choices import MODEL_KINDS
from rcnn_ops.engine import devices, evaluation
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, FasterRCNN
from scenes import command, pairs, tiny_model, write_scenes
from stand_ins import python


def test_train_evaluate_detect(tmp_path, capsys):
    data, run, out = tmp_path / "data", tmp_path / "run", tmp_path / "out"
    write_images(data)
    labels = write_coco(data / "labels.json")
    labels.write_text(labels.read_text().replace('"cat"', r'"_$\\frac{$"'))  # markup to matplotlib
    command(
        "train",
        data,
        "--out",
        run,
        "--epochs=1",
        "--from-scratch",
        "--backbone=test_resnet",
        "--image-size=64",
    )
    capsys.readouterr()
    command("evaluate", run, data, "--json", "--split=all")
    scores = json.loads(capsys.readouterr().out)
    assert all(0 <= scores[key] <= 1 for key in ("AP", "AP50", "AP75"))
    assert list(scores["classes"]) == ["_$\\frac{$", "dög"]
    for name in ("precision-recall.png", "confusion.png", "worst-images/worst-1.jpg"):
        assert (run / name).exists()

    write_images(tmp_path / "more")
    command("detect", run, data / "one.jpg", tmp_path / "more", "--out", out, "--threshold=0")
    results = json.loads((out / "detections.json").read_text())
    namesakes = {str(data / "one.jpg"), str(tmp_path / "more/one.jpg")}
    assert {row["image_id"] for row in results} == {"empty", "två", *namesakes}
    assert {row["category_id"] for row in results} <= {0, 17}
    pictures = sorted(out.glob("*.jpg"))
    assert [path.stem for path in pictures] == ["empty", "one-3", "one", "två"]
    assert Image.open(pictures[0]).size == (80, 50)
    with pytest.raises(SystemExit, match=r"one\.jpg exists"):
        command("detect", run, data / "one.jpg", "--out", data)


def test_classes_are_matched_by_name(photos, monkeypatch, caplog):
    def perfect_for_dogs(model, image):
        boxes = torch.tensor(
            [box for name, *box in OBJECTS[image.path.stem] if name == "dög"] * 2
        ).view(-1, 4)
        labels = torch.tensor([1, 2][: len(boxes)]).long()
        return {"boxes": boxes, "labels": labels, "scores": torch.ones(len(boxes))}

    monkeypatch.setattr(evaluation, "detections_in", perfect_for_dogs)
    scores = engine.evaluate(FasterRCNN(["dög", "fox"], False, backbone="test_resnet"), photos)
    assert {name: own["AP"] for name, own in scores["classes"].items()} == pytest.approx(
        {"cat": 0, "dög": 1}
    )
    assert "does not know ['cat']" in caplog.text


def test_detect_offers_torchvisions_model_by_name(photos, tmp_path, monkeypatch):
    """With random weights in place of the download."""
    build = torchvision.models.detection.fasterrcnn_resnet50_fpn
    options = {
        "weights_backbone": None,
        "min_size": 64,
        "box_score_thresh": 0,
        "rpn_post_nms_top_n_test": 9,
    }
    monkeypatch.setattr(
        torchvision.models.detection, "fasterrcnn_resnet50_fpn", lambda **_: build(**options)
    )
    command("detect", "fasterrcnn_resnet50_fpn", photos / "one.jpg", "--out", tmp_path / "out")
    names = torchvision.models.detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    (first, *_) = json.loads((tmp_path / "out/detections.json").read_text())
    assert first["category_name"] == names[first["category_id"]]


def test_version_and_examples(capsys):
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out == f"rcnn-ops {metadata.version('rcnn_ops')}\n"
    for name in ("info", "demo", "train", "evaluate", "detect", "export"):
        with pytest.raises(SystemExit):
            command(name, "--help")
        examples = capsys.readouterr().out.partition("\nexample")[2].splitlines()[1:]
        assert examples
        for example in examples:
            assert cli._parser().parse_args(example.split()[1:]).command.__name__ == name


def test_a_number_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "gpu_problem", lambda index: None)
    assert devices.choose_device("0") == torch.device("cuda", 0)
    assert devices.choose_device(1) == torch.device("cuda", 1)
    with pytest.raises(InputError, match="one of 2 GPUs"):
        devices.choose_device("2")


def test_detect_needs_no_out_and_takes_sizes(tmp_path, monkeypatch):
    monkeypatch.chdir(write_scenes(tmp_path, pairs(1), (300, 100)))
    engine.save(tiny_model(max_size=128), "run")
    shapes, original = [], FasterRCNN.detect

    def detect(model, batch):
        shapes.extend(batch.sizes)
        return original(model, batch)

    monkeypatch.setattr(FasterRCNN, "detect", detect)
    command("detect", "run", ".", "--image-size=150")
    command("detect", "run", ".", "--tile=100")
    assert shapes == [(100, 300), (42, 128), *[(64, 64)] * 4]
    assert [path.parent.name for path in sorted(tmp_path.glob("*/1.png"))] == [
        "rcnn-ops-detect",
        "rcnn-ops-detect-2",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out run", "nowhere does not exist"),
        ("train photos --out run --minutes 0", "minutes is 0.0, expected a positive number"),
        ("train photos --out run --backbone resnet19", "backbone is 'resnet19'"),
        ("train photos --out run --backbone-weights photos/one.jpg", "cannot load the backbone"),
        ("train photos --out run --device cuda:9", "device is 'cuda:9'"),
        ("train photos --out run --search-boxes -1", "search_boxes is -1, expected at least 1"),
        ("train photos --out run --max-detections 0", "max_detections is 0, expected from 1"),
        ("train photos --out run --tile 5", "tile_size is 5, expected 0, or at least 32"),
        ("train --out run", "train needs DATA"),
        ("train --resume run", "run holds no training run"),
        ("train photos --out run --from photos", "photos holds no trained model"),
        ("evaluate photos photos", "photos holds no trained model"),
    ],
)
def test_errors_are_one_message(photos, monkeypatch, arguments, message):
    monkeypatch.chdir(photos.parent)
    with pytest.raises(SystemExit, match=f"rcnn-ops: .*{message}"):
        command(*arguments.split())
    assert not (photos.parent / "run").exists()


def test_every_model_is_offered():
    assert tuple(MODELS) == MODEL_KINDS


def test_the_engine_imports_no_library_that_few_commands_need():
    modules = python("-c", "import sys, rcnn_ops.cli, rcnn_ops.engine; print(*sys.modules)").stdout
    packages = {name.split(".")[0] for name in modules.split()}
    assert "timm" in packages
    assert not packages & {"matplotlib", "mlxtend", "onnx", "scipy", "skimage", "sklearn"}


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    for name in [
        name for name in sys.modules if name.startswith(("rcnn_ops.engine", "rcnn_ops.models"))
    ]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(SystemExit, match=r'pip install "\.\[models\]"'):
        command("demo")

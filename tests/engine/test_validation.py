"""Training scores itself on images that it does not train on, and keeps its best model."""

import json
import shutil
import time

import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.engine import evaluation, metrics, optimisation
from rcnn_ops.engine.recipe import class_that_a_mirror_changes
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from rcnn_ops.models import precision
from scenes import STORED_RUN_OPTIONS, TINY, command, pairs, write_data_of_stored_run, write_scenes


class Stage:
    """A step takes a second and counts itself in the model, and an image takes a tenth."""

    def __init__(self, monkeypatch):
        self.now, self.trained, self.validated, self.dies_at = 0.0, [], [], None
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        monkeypatch.setattr(optimisation, "_take_step", self.step)
        monkeypatch.setattr(evaluation, "detections_in", self.detect)

    def step(self, model, runner, optimizer, examples, paths, step, scaler):
        if step == self.dies_at:
            self.dies_at = None
            raise MemoryError
        self.now += 1
        self.trained += paths
        model.head.logits.bias.data.fill_(step + 1)
        return {"loss": 1.0}

    def detect(self, model, image):
        self.now += 0.1
        self.validated.append(image.path)
        boxes, labels = torch.from_numpy(image.boxes), torch.from_numpy(image.labels)
        return {"boxes": boxes, "labels": labels, "scores": labels * 0.5}


@pytest.fixture
def stage(monkeypatch):
    return Stage(monkeypatch)


def write_splits(folder, **counts):
    """No image is in two splits."""
    write_scenes(folder / "all", pairs(sum(counts.values())))
    document, first = json.loads((folder / "all/labels.json").read_text()), 0
    (folder / "all/labels.json").unlink()
    for split, count in counts.items():
        images = document["images"][first : first + count]
        ids, first = {image["id"] for image in images}, first + count
        rows = [row for row in document["annotations"] if row["image_id"] in ids]
        own = document | {"images": images, "annotations": rows}
        (folder / f"{split}.json").write_text(json.dumps(own))
    return folder


def numbers(paths):
    return {int(path.stem) for path in paths}


def test_the_val_split_is_used_and_never_test(stage, tmp_path):
    data = write_splits(tmp_path / "data", train=20, val=3, test=3)
    engine.train(data, tmp_path / "run", epochs=4, **TINY)
    assert numbers(stage.trained) == set(range(1, 21))
    assert numbers(stage.validated) == {21, 22, 23}


@pytest.mark.parametrize("name", ["train", "trainval"])
def test_without_val_a_tenth_is_set_aside(name, stage, tmp_path):
    data = write_splits(tmp_path / "data", **{name: 30}, test=3)
    if name == "trainval":  # its val is trained on
        document = json.loads((data / "trainval.json").read_text())
        (data / "val.json").write_text(json.dumps(document))
    engine.train(data, tmp_path / "run", split=name, epochs=4, **TINY)
    assert len(numbers(stage.validated)) == 3
    assert numbers(stage.trained) == set(range(1, 31)) - numbers(stage.validated)


@pytest.mark.parametrize("options", [{"validation": False}, {"split": "all"}])
def test_nothing_is_set_aside_on_request(options, stage, tmp_path):
    data = write_splits(tmp_path / "data", train=30, test=3)
    engine.train(data, tmp_path / "run", epochs=2, **options, **TINY)
    assert numbers(stage.trained) >= set(range(1, 31))
    assert not stage.validated


@pytest.mark.parametrize("length", [{"minutes": 2}, {"epochs": 30}])
@pytest.mark.parametrize("images", [2, 20, 200])
def test_it_takes_at_most_a_tenth_of_the_time(length, images, stage, tmp_path):
    data = write_splits(tmp_path / "data", train=8, val=images)
    engine.train(data, tmp_path / "run", **length, **TINY)
    assert 0.1 * len(stage.validated) <= stage.now / 10
    assert "epochs" in length or 115 < stage.now <= 121.5
    log = RunFolder(tmp_path / "run").read_log()
    passes = sum("AP" in entry for entry in log)
    assert "AP" in log[-1]
    assert passes >= (9 if images == 2 else 3)
    assert stage.validated == stage.validated[: len(stage.validated) // passes] * passes


@pytest.mark.parametrize("dies_at", [None, 35])
def test_the_best_model_is_kept_and_its_score_comes_last(
    dies_at, stage, tmp_path, monkeypatch, capsys
):
    def peaking_at_step_20(images, detections):
        return {"AP": 0.8 - abs(len(stage.trained) / 2 - 20) / 100, "AP50": 0.9}, {}

    monkeypatch.setattr(metrics, "coco_ap", peaking_at_step_20)
    monkeypatch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 9)
    data, run, stage.dies_at = (
        write_splits(tmp_path / "data", train=10, val=1),
        tmp_path / "run",
        dies_at,
    )
    if dies_at:
        with pytest.raises(MemoryError):
            engine.train(data, run, epochs=8, **TINY)
        command("train", "--resume", run)
        assert capsys.readouterr().out.endswith("On 1 validation images: AP 0.800  AP50 0.900\n")
    else:
        assert engine.train(data, run, epochs=8, **TINY).head.logits.bias[0] == 20
    assert engine.load(run).head.logits.bias[0] == 20
    assert (run / "validation.png").exists()


def test_piped_output_shows_progress(stage, photos, tmp_path, caplog):
    with caplog.at_level("INFO", "rcnn_ops"):
        engine.train(photos, tmp_path / "run", minutes=20, **TINY)
    assert 19 <= caplog.text.count("% after ") <= 22


def test_resume_needs_no_option_from_any_folder(stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 0)
    write_splits(tmp_path / "data", train=2, night=6)
    stage.dies_at = 3
    with pytest.raises(MemoryError):
        engine.train("data", "run", split="night", epochs=2, batch_size=1, flip=False, **TINY)
    monkeypatch.chdir("run")
    with pytest.raises(InputError, match="whose epochs is 2, not 3"):
        engine.resume(".", epochs=3)
    command("train", "--resume", ".")
    assert (len(stage.trained), numbers(stage.trained)) == (12, set(range(3, 9)))
    with pytest.raises(InputError, match="is finished"):
        engine.resume(".")


def test_a_run_that_does_not_name_its_data_resumes_with_it(tmp_path, request):
    run = shutil.copytree(request.path.with_name("run_of_format_1"), tmp_path / "run")
    with pytest.raises(InputError, match="give DATA as well"):
        engine.resume(run)
    model = engine.resume(run, write_data_of_stored_run(tmp_path / "data"))
    assert model.config.backbone == STORED_RUN_OPTIONS["backbone"]
    assert RunFolder(run).read_log()[-1]["step"] == 6


@pytest.mark.parametrize(
    ("name", "is_changed"),
    [
        ("7", True),
        ("Left hand", True),
        ("turnRight", True),
        ("KEEP_LEFT", True),
        ("upright", False),
    ],
)
def test_mirroring_is_off_where_a_name_shows_it_wrong(name, is_changed, stage, tmp_path):
    assert class_that_a_mirror_changes(["cat", name]) == (name if is_changed else None)
    data = write_scenes(tmp_path / "data", pairs(2), names=("cat", name))
    engine.train(data, tmp_path / "run", epochs=1, **TINY)
    assert RunFolder(tmp_path / "run").read_record()["flip"] == (not is_changed)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [((8, 0), torch.bfloat16), ((7, 5), torch.float16), ((6, 1), torch.float32)],
)
def test_the_precision_follows_the_card(capability, dtype, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert precision._quickest.__wrapped__(torch.device("cuda")) == dtype


def test_float16_skips_the_steps_that_overflow(photos, tmp_path, monkeypatch):
    scales, original = [], optimisation._take_step
    monkeypatch.setattr(optimisation, "_FIRST_LOSS_SCALE", 2.0**20)
    monkeypatch.setattr(
        optimisation, "_take_step", lambda *a: scales.append(a[-1].get_scale()) or original(*a)
    )
    settings = TINY | {"min_size": 32, "channels": 8, "rois_per_image": 8, "strides": [8]}
    model = engine.train(photos, tmp_path / "run", epochs=10, precision="float16", **settings)
    assert scales[0] > scales[-3] == scales[-1] > 1
    assert all(x.isfinite().all() for x in model.state_dict().values())
    assert model.head.logits.bias.any()

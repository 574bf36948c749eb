"""A score is of unseen images, hides no limit, and is what pycocotools gives."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rcnn_ops import engine
from rcnn_ops.data import read_dataset
from rcnn_ops.engine import evaluation, optimisation, unseen
from rcnn_ops.errors import InputError
from scenes import (
    TINY,
    answer_with_squares,
    command,
    grid,
    pairs,
    pycocotools_scores,
    tiny_model,
    write_scenes,
)


@pytest.fixture
def trained_on(monkeypatch):
    """The numbers of the images that training is given, in steps that do nothing."""
    numbers = set()

    def record(model, runner, optimizer, examples, paths, *_):
        numbers.update(int(path.stem) for path in paths)
        return {"loss": 1.0}

    monkeypatch.setattr(optimisation, "_take_step", record)
    return numbers


def test_a_tenth_is_set_aside_and_scored(trained_on, tmp_path):
    data = write_scenes(tmp_path / "data", pairs(30))
    engine.train(data, tmp_path / "run", epochs=1, seed=5, **TINY)
    engine.save(engine.load(tmp_path / "run"), tmp_path / "copy")
    model, moved = engine.load(tmp_path / "copy"), shutil.move(data, tmp_path / "moved")
    scores = engine.evaluate(model, moved, results=tmp_path / "results.json")
    assert (scores["images"], scores["training_images_left_out"]) == (3, 27)
    assert set(scores["image_ids"]) == set(range(1, 31)) - trained_on
    everything = engine.evaluate(model, moved, split="all")
    assert (everything["images"], everything["training_images_scored"]) == (30, 27)
    assert engine.evaluate(tiny_model(), moved)["images"] == 30

    first = set(trained_on)
    engine.train(moved, tmp_path / "again", epochs=1, seed=6, **TINY)
    assert trained_on == first


@pytest.mark.parametrize(("count", "split"), [(19, None), (20, "all")])
def test_a_model_that_saw_every_image_gets_no_score(count, split, trained_on, tmp_path):
    data = write_scenes(tmp_path / "data", pairs(count))
    model = engine.train(data, tmp_path / "run", split=split, epochs=1, **TINY)
    assert len(trained_on) == count
    with pytest.raises(InputError, match=f"trained on all {count} .*--split all"):
        engine.evaluate(model, data)


def test_training_images_in_another_split_are_left_out(trained_on, tmp_path, caplog):
    write_scenes(tmp_path / "data/train", pairs(20))
    write_scenes(tmp_path / "data/val", pairs(22))  # its first 20 are copies
    model = engine.train(tmp_path / "data", tmp_path / "run", epochs=1, **TINY)
    assert len(trained_on) == 20
    with caplog.at_level("INFO", "rcnn_ops"):
        assert engine.evaluate(model, tmp_path / "data")["images"] == 2
    assert "leaving out 20" in caplog.text
    assert engine.evaluate(model, tmp_path / "data", split="val")["images"] == 22


def test_the_tenth_has_objects_and_takes_no_class_away(tmp_path):
    dataset = read_dataset(write_scenes(tmp_path, pairs(5) + [[]] * 35))
    for label, image in enumerate(dataset.images, 2):
        if image.path.stem in ("1", "2", "3"):
            image.labels[0] = label
    digests = [f"{int(image.path.stem):02}" for image in dataset.images]
    assert unseen.a_tenth(dataset, digests) == {"04", "06", "07", "08"}


def test_limits_follow_the_most_crowded_image(trained_on, tmp_path):
    data = write_scenes(tmp_path / "data", [grid(300, columns=20), grid(3)], (128, 96))
    model = engine.train(data, tmp_path / "run", epochs=1, **TINY | {"min_size": 256})
    with torch.no_grad():
        assert len(model([torch.rand(3, 96, 128)])[0]["boxes"]) > 300
    results = tmp_path / "results.json"
    scores = engine.evaluate(answer_with_squares(model), data, split="all", results=results)
    assert scores["AP"] == scores["VOC_all_point"] == pytest.approx(1)
    peer = pycocotools_scores(data / "labels.json", results, None, scores["max_detections"])
    assert peer["AP"] == pytest.approx(1)


def test_max_detections_overrides_the_limit(trained_on, tmp_path, caplog):
    data, run = write_scenes(tmp_path / "data", [grid(20)]), tmp_path / "run"
    tiny = "--from-scratch", "--backbone=test_resnet", "--image-size=256", "--epochs=1"
    command("train", data, "--out", run, *tiny, "--max-detections=7")
    command("evaluate", run, data, "--split=all")
    assert "has 20 objects, and the model finds up to 7" in caplog.text
    for count, options in ((7, []), (400, ["--max-detections=400"])):
        command(
            "detect", run, data, "--out", out := tmp_path / str(count), "--threshold=0", *options
        )
        assert len(json.loads((out / "detections.json").read_text())) == count
        assert f"more than the {count} objects found" in caplog.text


def test_pycocotools_scores_detections_json(tmp_path):
    data = write_scenes(tmp_path / "data", pairs(12))
    engine.detect(answer_with_squares(tiny_model(category_ids=[3])), data, tmp_path / "out")
    peer = pycocotools_scores(data / "labels.json", tmp_path / "out/detections.json")
    assert peer["AP"] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
def test_pycocotools_scores_the_results_as_evaluate_does(seed, tmp_path, monkeypatch):
    """With crowds, "ignore", masks' areas, equal scores, and ids unlike the files' names."""
    random, names = np.random.default_rng(seed), ("a", "b", "c", "d")
    boxes = [random.integers(4, 125, (random.integers(8), 4)).tolist() for _ in range(14)]
    data = write_scenes(tmp_path / "data", boxes, (256, 256), names)
    labels = json.loads((data / "labels.json").read_text())
    for image in labels["images"]:
        image["id"] = 900 - 7 * image["id"]
    for row in labels["annotations"]:
        row |= {"iscrowd": int(random.random() < 0.15), "ignore": int(random.random() < 0.3)}
        row |= {"image_id": 900 - 7 * row["image_id"], "area": row["area"] * 0.75}
    (data / "labels.json").write_text(json.dumps(labels))

    def roughly_right(model, image):
        found = np.tile(image.boxes, (3, 1)) + random.normal(0, 3, (3 * len(image.boxes), 4))
        found[:, 2:] = np.maximum(found[:, 2:], found[:, :2] + 1)
        own = np.where(random.random(len(found)) < 0.2, 2, 5 - np.tile(image.labels, 3))
        return {
            "boxes": torch.tensor(found).float(),
            "labels": torch.tensor(own),
            "scores": torch.tensor(random.random(len(found)).round(1)).float(),
        }

    monkeypatch.setattr(evaluation, "detections_in", roughly_right)
    scores = engine.evaluate(tiny_model(names[::-1]), data, results=tmp_path / "results.json")
    peer = pycocotools_scores(data / "labels.json", tmp_path / "results.json")
    assert 0.1 < peer["AP"] < 0.9
    assert {name: scores[name] for name in peer} == pytest.approx(peer, abs=1e-9)


def test_no_results_are_written_for_categories_that_were_merged(tmp_path):
    data = write_scenes(tmp_path / "data", pairs(4), names=("tabby cat", "Tabby cat"))
    model = tiny_model(["tabby cat"])
    assert list(engine.evaluate(model, data)["classes"]) == ["tabby cat"]
    with pytest.raises(InputError, match="repeat the names of others"):
        engine.evaluate(model, data, results=tmp_path / "results.json")


def test_every_command_names_the_files_that_it_skips(trained_on, tmp_path, caplog):
    data, run = write_scenes(tmp_path / "data", pairs(30)), tmp_path / "run"
    for name in ("7.png", "9.png"):
        os.truncate(data / name, 60)
    tiny = "--from-scratch", "--backbone=test_resnet", "--image-size=64", "--epochs=1"
    for arguments in (
        ("train", data, "--out", run, *tiny),
        ("evaluate", run, data),
        ("detect", run, data, "--out", tmp_path / "out"),
    ):
        caplog.clear()
        command(*arguments)
        assert "in part: 2" in caplog.text
        assert all(str(data / name) in caplog.text for name in ("7.png", "9.png"))
    with pytest.raises(SystemExit, match=r"no photo can be read: .*7\.png"):
        command("detect", run, data / "7.png", "--out", tmp_path / "none")


def test_memory_follows_the_boxes():
    """A table of its 2,000 images times 1,203 classes would take 3 GB."""
    arguments = sys.executable, "-m", "benchmarks.scoring", "2000"
    output = subprocess.check_output(arguments, text=True, cwd=Path(__file__).parents[2])
    assert int(output.split()[-2].replace(",", "")) < 150

"""The generated pages, and the models that learn to read them."""

import numpy as np
import pytest
from PIL import Image

from rcnn_ops import engine
from rcnn_ops.data import read_dataset
from rcnn_ops.engine import demo
from rcnn_ops.pages import datasets, handwriting
from rcnn_ops.pages.writing import Hand, write_numbers
from scenes import command


@pytest.fixture(scope="module")
def digits():
    return handwriting.mnist()


def test_no_test_digit_is_trained_on(digits):
    training, test = ({image.tobytes() for image in part.images} for part in digits)
    assert (len(training), len(test), training & test) == (4500, 500, set())


@pytest.mark.parametrize("kind", [datasets.scan, datasets.photo, datasets.close_up])
@pytest.mark.parametrize("millimetres", [4, 15])
def test_boxes_hold_all_the_ink_and_have_the_size_asked_for(digits, kind, millimetres):
    random = np.random.default_rng(0)
    camera = kind(random, millimetres).camera
    ink, written = write_numbers(digits[0], camera, millimetres, random, Hand())
    assert 10 < len(written) <= 400
    heights = [digit.box[3] / camera.pixels_per_mm for digit in written]
    assert np.median(heights) == pytest.approx(millimetres, rel=0.1)
    for x, y, width, height in (digit.box for digit in written):
        ink[max(y, 0) : y + height, max(x, 0) : x + width] = 0
    assert not ink.any()


def test_digits_that_the_picture_cuts_are_not_counted(digits, tmp_path):
    random = np.random.default_rng(0)
    shots = [datasets.close_up(random, 8)]
    labels = datasets.write_dataset(tmp_path / "a.json", shots, datasets.UNSEEN, digits[1], random)
    (image,) = read_dataset(labels).images
    touches = (image.boxes == [0, 0, image.width, image.height]).any(1)
    assert image.ignored.any()
    assert touches[image.ignored].all()


@pytest.mark.parametrize(("model", "epochs"), [("fast-rcnn", 28), ("rcnn", 10)])
def test_selective_search_models_learn_the_easy_sheets(
    model, epochs, digits, tmp_path, monkeypatch
):
    monkeypatch.setattr(handwriting, "mnist", lambda: digits)
    demo.write_pages(tmp_path / "pages", model, minutes=0.25)
    settings = demo.SETTINGS[model] | {"scale_jitter": 0}
    engine.train(tmp_path / "pages", tmp_path / "run", model=model, epochs=epochs, **settings)
    assert engine.evaluate(engine.load(tmp_path / "run"), tmp_path / "pages")["AP50"] > 0.5
    files = {"model.json", "model.safetensors", "run.json", "log.jsonl", "losses.png"}
    assert {path.name for path in (tmp_path / "run").iterdir()} == files


def test_the_demo_reads_whole_pages(digits, tmp_path, monkeypatch, capsys):
    """In a fixed number of steps, about a third of the real demo's."""
    monkeypatch.setattr(handwriting, "mnist", lambda: digits)
    monkeypatch.setattr(demo, "train", lambda *a, minutes, **b: engine.train(*a, epochs=6, **b))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rcnn-ops-demo").mkdir()
    command("demo", "--minutes=0.5")
    scores, advice = capsys.readouterr().out.splitlines()
    assert float(scores.split()[-1]) > 0.6
    assert Image.open(tmp_path / "rcnn-ops-demo-2/found/page.jpg").size == (2448, 3264)
    command(*advice.partition(": rcnn-ops ")[2].split())
    lines = capsys.readouterr().out.splitlines()
    assert sum(len(line) > 15 and line.replace(" ", "").isdigit() for line in lines) > 10

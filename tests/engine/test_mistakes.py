"""The best threshold, the confusion matrix and the worst images."""

import numpy as np
import pytest
import torch
from PIL import Image

from rcnn_ops import engine
from rcnn_ops.engine import evaluation
from rcnn_ops.engine.tables import scores_as_text
from scenes import tiny_model, write_scenes

CAT, DOG, NOTHING = [2, 4, 18, 22], [36, 5, 56, 19], [22, 30, 34, 44]
ANSWERS = {
    "1": [(CAT, 1, 0.9), (DOG, 2, 0.8), (NOTHING, 1, 0.2)],
    "2": [(CAT, 2, 0.7), (DOG, 2, 0.6), (DOG, 2, 0.65), (NOTHING, 2, 0.1)],
    "3": [(CAT, 1, 0.4), (NOTHING, 1, 0.4)],
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    def answer(model, image):
        boxes, labels, scores = map(torch.tensor, zip(*ANSWERS[image.path.stem], strict=True))
        return {"boxes": boxes.float(), "labels": labels, "scores": scores}

    monkeypatch.setattr(evaluation, "detections_in", answer)
    return write_scenes(
        tmp_path / "data", [[[2, 4, 16, 18], [36, 5, 20, 14]]] * 3, names=("cat", "dog")
    )


def test_the_figures_of_a_case_worked_by_hand(data):
    """Right so far, by score: 1, 2, 2, 3, 3, and 4 of 7 at the tie. There are 6 objects."""
    scores = engine.evaluate(tiny_model(["cat", "dog"]), data)
    figures = [scores[key] for key in ("best_threshold", "F1", "precision", "recall")]
    assert figures == pytest.approx([0.3, 8 / 13, 4 / 7, 4 / 6])
    assert {(x["object"], x["detected"]): x["count"] for x in scores["confusion"]} == {
        ("cat", "cat"): 2,
        ("dog", "dog"): 2,
        ("cat", "dog"): 1,
        (None, "dog"): 1,
        (None, "cat"): 1,
        ("dog", None): 1,
    }
    worst = [(x["file_name"][-5:], x["missed"], x["wrong"]) for x in scores["worst_images"]]
    assert worst == [("2.png", 1, 2), ("3.png", 1, 1)]
    assert "\ncat       2    1       .\n" in scores_as_text(scores)


def test_pictures_of_an_earlier_evaluation_do_not_stay(data, tmp_path):
    (worst := tmp_path / "out/worst-images").mkdir(parents=True)
    for name in ("worst-3.jpg", "mine.jpg"):
        (worst / name).touch()
    engine.evaluate(tiny_model(["cat", "dog"]), data, out=tmp_path / "out")
    assert sorted(path.name for path in worst.iterdir()) == [
        "mine.jpg",
        "worst-1.jpg",
        "worst-2.jpg",
    ]
    assert np.asarray(Image.open(tmp_path / "out/confusion.png")).std() > 0


def test_many_classes_are_listed_and_not_tabled():
    confusion = [{"object": f"class {i}", "detected": None, "count": i} for i in range(500)]
    figures = "AP", "AP50", "AP75", "VOC_all_point", "VOC_11_point", "F1", "precision", "recall"
    scores = dict.fromkeys([*figures, "best_threshold"], 0) | {"classes": {}, "worst_images": []}
    text = scores_as_text(scores | {"confusion": confusion})
    assert "class 499" in text
    assert len(text) < 1500

"""Class names stay text, and can be told apart, in pictures and tables."""

import io
import sys
import warnings

import pytest
import torch
from matplotlib import font_manager

from rcnn_ops import engine
from rcnn_ops.engine import classes, fonts, text
from rcnn_ops.engine.pictures import draw_detections
from scenes import answer_with_squares, command, pairs, tiny_model, write_scenes


@pytest.mark.parametrize("names", [("猫", "狗"), ("개", "소"), ("แมว", "หมา"), ("a\nb", "a\tb")])
def test_captions_differ(names):
    """Colours repeat after ten classes, so the first and the eleventh have only their captions."""
    class_names, pictures = [names[0], *"bcdefghij", names[1]], []
    for label in (1, 11):
        found = {
            "boxes": torch.tensor([[5.0, 20, 90, 50]]),
            "labels": torch.tensor([label]),
            "scores": torch.ones(1),
        }
        pictures.append(draw_detections(torch.zeros(3, 60, 99).byte(), found, class_names, 0))
    assert pictures[0].tobytes() != pictures[1].tobytes()


def test_spellings_of_a_class_are_matched(tmp_path):
    data = write_scenes(tmp_path, pairs(1), names=("Tabby cat",))
    scores = engine.evaluate(answer_with_squares(tiny_model(["tabby  cat"])), data)
    assert scores["AP"] == pytest.approx(1)
    assert classes.translation(["a", "Cat", "cat"], ["A", "cat", "Cat"]).tolist() == [0, 0, 3, 2]


def test_a_font_that_has_the_letters_is_found():
    caption, font = fonts.drawable("\N{HIRAGANA LETTER NO}", 4)  # in a font that matplotlib brings
    assert caption == "\N{HIRAGANA LETTER NO}"
    assert font != font_manager.findfont("DejaVu Sans")
    assert fonts.drawable("\U0010fffd x", 4)[0] == "#4  x"


def test_the_plot_and_the_table_take_any_name(tmp_path, monkeypatch):
    names = ("猫", "$\\frac{\x1b[2J" + "long " * 40)
    data = write_scenes(tmp_path / "data", pairs(1), names=names)
    engine.save(tiny_model(names), tmp_path / "run")
    output = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", output)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # of a missing glyph, or axes with no room
        command("evaluate", tmp_path / "run", data, "--plot", tmp_path / "plot.png")
    assert rb"\u732b" in output.buffer.getvalue()
    assert rb"$\frac{\x1b[2J" in output.buffer.getvalue()
    assert text.columns("猫e\N{COMBINING ACUTE ACCENT}") == 3

"""One image in any form, videos, reading order and captions."""

import json
import math
import os

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from rcnn_ops import engine
from rcnn_ops.data import videos
from rcnn_ops.engine import detection
from rcnn_ops.engine.pictures import draw_detections
from rcnn_ops.errors import InputError
from scenes import answer_with_squares, command, tiny_model, write_scenes
from support import assert_same

PIXELS = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)


def test_every_form_of_an_image_gives_the_same(tmp_path, monkeypatch):
    exif, model = Image.Exif(), tiny_model(["a", "b"]).train()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(path := tmp_path / "turned.png", exif=exif)
    monkeypatch.chdir(tmp_path)
    expected = engine.predict(model, torch.from_numpy(PIXELS).permute(2, 0, 1), 0.3)
    assert expected["names"] == ["ab"[label - 1] for label in expected["labels"]] != []
    opaque = np.dstack([PIXELS, np.full((48, 64), 255, np.uint8)])
    from_bgr = PIXELS[..., ::-1].copy()[..., ::-1]
    for image in (
        path,
        str(path),
        Image.open(path),
        PIXELS,
        from_bgr,
        opaque,
        torch.tensor(PIXELS),
    ):
        found = engine.predict(model, image, 0.3)
        assert_same(
            [found[key] for key in ("boxes", "scores")], [expected["boxes"], expected["scores"]]
        )
    floats = engine.predict(model, torch.tensor(PIXELS / 255, requires_grad=True), 0)
    assert not floats["boxes"].requires_grad
    assert abs(floats["scores"][0] - expected["scores"][0]) < 0.01
    assert len(engine.predict(model, PIXELS[..., 0], 0)["boxes"]) > len(
        engine.predict(model, PIXELS, 0.9)["boxes"]
    )
    assert model.training
    assert os.listdir() == ["turned.png"]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS.astype(float), "floats outside 0 to 1"),
        (PIXELS * np.nan, "floats outside 0 to 1"),
        (PIXELS.astype(int), "dtype int64"),
        (PIXELS[None], r"shape \[1, 48, 64, 3\]"),
        (PIXELS[..., :2], r"shape \[48, 64, 2\]"),
        ([PIXELS], "is a list"),
        ("nowhere.jpg", "nowhere.jpg"),
    ],
)
def test_what_is_no_image_is_refused(image, message):
    with pytest.raises(InputError, match=message):
        engine.predict(tiny_model(), image)


def write_clip(path, frames=6):
    """A red square moves to the right. A reader that took BGR for RGB would not see it."""
    path.parent.mkdir(exist_ok=True)
    plain = path.parent.with_name("a.avi")
    writer = cv2.VideoWriter(str(plain), cv2.VideoWriter.fourcc(*"FFV1"), 12, (96, 64))
    for frame in range(frames):
        pixels = np.zeros((64, 96, 3), np.uint8)
        pixels[30:50, 10 * frame : 10 * frame + 20, 2] = 255
        writer.write(pixels)
    writer.release()
    return plain.rename(path)


@pytest.mark.parametrize("name", ["clip", "100%d é", os.fsdecode(b"caf\xe9")])
def test_a_video_gets_an_annotated_copy(name, tmp_path, caplog):
    write_clip(write_scenes(tmp_path / name, [[[5, 5, 9, 9]]]) / f"{name}.AVI")
    (tmp_path / name / "broken.mp4").write_text("no video")
    out = tmp_path / name / "out"
    photo, *rows = engine.detect(answer_with_squares(tiny_model()), tmp_path / name, out)
    assert (photo["image_id"], "frame" in photo) == (1, False)
    assert [(row["frame"], row["bbox"]) for row in rows] == [
        (i, [10 * i, 30, 20, 20]) for i in range(6)
    ]
    assert len({row["image_id"] for row in rows}) == 6
    assert "broken.mp4: OpenCV cannot read" in caplog.text
    with videos.Video(out / f"{name}.mp4") as video:
        frames = list(video)
    assert (len(frames), video.rate) == (6, 12)
    assert frames[3][0, 40, 40] > 200
    assert frames[3][2, :30].max() > 100  # the caption


def test_a_stopped_video_keeps_its_results(tmp_path, monkeypatch):
    clip, model, seen = write_clip(tmp_path / "clip.avi"), answer_with_squares(tiny_model()), []

    def stop_at_the_fourth(*arguments):
        seen.append(None)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return draw_detections(*arguments)

    monkeypatch.setattr(detection, "draw_detections", stop_at_the_fourth)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        engine.detect(model, clip)
    out = tmp_path / "rcnn-ops-detect"
    assert len(json.loads((out / "detections.json").read_text())) == 3
    assert len(engine.detect(model, clip)) == 6
    assert sorted(os.listdir(out)) == ["clip.mp4", "detections.json"]


def test_a_video_that_was_cut_short_or_not_written_is_reported(tmp_path, caplog):
    clip, model = write_clip(tmp_path / "clip.avi", 60), answer_with_squares(tiny_model())
    os.truncate(clip, clip.stat().st_size * 3 // 4)
    engine.detect(model, clip, tmp_path / "out")
    assert "of its 60 frames can be read" in caplog.text
    with (
        pytest.raises(OSError, match="1 of 2 frames"),
        videos.written_video(tmp_path / "b.mp4", 5) as add,
    ):
        [add(Image.new("RGB", (side, side))) for side in (32, 64)]  # OpenCV drops the second


def page_of(lines, degrees, seed):
    """Boxes of about 30 px, shuffled, for text that is written by hand on a turned page."""
    random, angle, rows = np.random.default_rng(seed), math.radians(degrees), []
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    for number, line in enumerate(lines):
        x = 0
        for character in line:
            size = np.array([6 if character == "1" else 21, 30]) * random.uniform(0.9, 1.1)
            centre = [x + size[0] / 2, 42 * number + random.normal(0, 2)] @ turn
            rows += [([*centre - size / 2, *centre + size / 2], character)] * (character != " ")
            x += size[0] + random.uniform(2, 8)
    return zip(*(rows[i] for i in random.permutation(len(rows))), strict=True)


@pytest.mark.parametrize("degrees", [0, 4, -12])
@pytest.mark.parametrize("seed", range(3))
def test_reading_order(degrees, seed):
    lines = [
        "31415 9265 358 97932 38462 64 33832 795",
        "7" + " " * 35 + "111",
        " " * 20 + "28 04",
        "6",
    ]
    text = engine.as_text(*page_of(lines, degrees, seed))
    assert text.splitlines() == [" ".join(line.split()) for line in lines]


def test_words_are_never_joined():
    boxes = [[30, 0, 60, 30], [0, 2, 30, 32], [0, 50, 9, 80]]
    assert engine.as_text(boxes, ["dog", "cat", "7"]) == "cat dog\n7"
    assert engine.as_text(boxes[:1], ["7"]) == "7"
    assert engine.as_text([], []) == ""


def test_text_is_all_that_goes_to_standard_output(tmp_path, monkeypatch, capsys):
    boxes = [[20, 4, 8, 12], [10, 5, 8, 12], [45, 4, 8, 12], [9, 30, 8, 12]]
    data = write_scenes(tmp_path / "data", [boxes, boxes[:1]])
    monkeypatch.setattr(engine, "load", lambda run: answer_with_squares(tiny_model(["8"])))
    command("detect", "run", data / "1.png", "--text", "--out", tmp_path / "one")
    assert capsys.readouterr().out == "88 8\n8\n"
    command("detect", "run", data, "--text", "--out", tmp_path / "both")
    assert capsys.readouterr().out == f"==> {data}/1.png <==\n88 8\n8\n==> {data}/2.png <==\n8\n"


@pytest.mark.parametrize(
    ("side", "step", "names"), [(14, 30, "7"), (14, 18, "7"), (60, 90, ["a cat"])]
)
def test_captions_hide_no_object(side, step, names):
    corners = torch.cartesian_prod(torch.arange(2, 900, side + 4), torch.arange(0, 500, step))
    boxes = torch.cat([corners, corners + side], 1)
    found = {
        "boxes": boxes,
        "labels": torch.ones(len(boxes)).long(),
        "scores": torch.ones(len(boxes)),
    }
    drawn = np.asarray(draw_detections(torch.zeros(3, 600, 1000).byte(), found, names, 0.5))
    for x1, y1, x2, y2 in boxes.tolist():
        assert not drawn[max(y1, 3) : y2, x1:x2].any()
    assert (drawn.min(2) > 200).any()  # there are captions, in white


def test_an_object_that_fills_the_picture_has_a_caption():
    found = {
        "boxes": torch.tensor([[0, 0, 640, 480]]),
        "labels": torch.tensor([1]),
        "scores": torch.ones(1),
    }
    drawn = np.asarray(draw_detections(torch.zeros(3, 480, 640).byte(), found, ["cat"], 0.5))
    assert (drawn.min(2) > 200).any()

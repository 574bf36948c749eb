"""Whatever write fails and whenever the process dies, repeating the command ends well."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from rcnn_ops import engine
from rcnn_ops.data import proposals, read_dataset
from rcnn_ops.engine import detection, optimisation, plots, rcnn_stages
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from scenes import TINY, answer_with_squares, command, pairs, tiny_model, write_scenes
from support import assert_same

QUICK = TINY | {"epochs": 2, "channels": 8, "search_boxes": 8, "rois_per_image": 8}


@pytest.fixture
def data(tmp_path):
    return write_scenes(tmp_path / "data", pairs(2))


def before_each_change(patch, folder, action):
    """Calls `action` before anything in the folder is opened to write, renamed or deleted."""

    def watch(owner, name, is_change=lambda *_, **__: True):
        original = getattr(owner, name)

        def watched(path, *arguments, **options):
            if folder in Path(path).parents and is_change(*arguments, **options):
                action()
            return original(path, *arguments, **options)

        patch.setattr(owner, name, watched)

    watch(Path, "open", lambda mode="r", *_, **__: mode[0] != "r")
    for name in ("replace", "unlink", "touch"):
        watch(Path, name)
    watch(shutil, "rmtree")


def survives_every_failure(job, result_in, tmp_path, monkeypatch):
    """The process dies before each change in turn; then the disk is full from each in turn."""
    whole, remains = tmp_path / "whole", []

    def die():
        remains.append(shutil.copytree(whole, tmp_path / f"killed-{len(remains)}"))

    with monkeypatch.context() as patch:
        before_each_change(patch, whole, die)
        job(whole)
    expected = result_in(whole)
    assert len(remains) >= 8
    for folder in remains:
        job(folder)
        yield result_in(folder), expected

    for room in range(len(remains)):
        folder, changes = tmp_path / f"full-{room}", []

        def fill(changes=changes, room=room):
            changes.append(None)
            if len(changes) > room:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            before_each_change(patch, folder, fill)
            with pytest.raises(OSError, match="No space"):
                job(folder)
        job(folder)
        yield result_in(folder), expected


@pytest.mark.parametrize(("model", "epochs"), [("faster-rcnn", 2), ("rcnn", 1)])
def test_training_survives_every_failure(model, epochs, data, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(plots, "plot_losses", lambda log, path: path.write_text("quick"))
    for weights, expected in survives_every_failure(
        lambda run: engine.train(data, run, model=model, **QUICK | {"epochs": epochs}),
        lambda run: (run / "model.safetensors").read_bytes(),
        tmp_path,
        monkeypatch,
    ):
        assert weights == expected


def test_detecting_survives_every_failure(data, tmp_path, monkeypatch):
    model = answer_with_squares(tiny_model())
    for files, expected in survives_every_failure(
        lambda out: engine.detect(model, data, out),
        lambda out: {path.name: path.read_bytes() for path in out.glob("[!.]*")},
        tmp_path,
        monkeypatch,
    ):
        assert files == expected
        assert len(files) == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_detect_keeps_its_results_and_goes_on(number, tmp_path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # `pytest &` ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    data, model = write_scenes(tmp_path / "data", pairs(4)), answer_with_squares(tiny_model())
    out, original, read = data / "found", detection.read_image, []

    def stop_at_the_third(path):
        read.append(path.name)
        if len(read) == 3:
            os.kill(os.getpid(), number)
        return original(path)

    monkeypatch.setattr(detection, "read_image", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        engine.detect(model, data, out)
    so_far = json.loads((out / "detections.json").read_text())
    assert [row["image_id"] for row in so_far] == [1, 1, 2, 2]
    with pytest.raises(InputError, match="exists"):
        engine.detect(tiny_model(), data, out)  # another model's results must not be mixed in
    assert engine.detect(model, data, out) == engine.detect(
        model, [*sorted(data.glob("*.png"))], tmp_path / "whole"
    )
    assert read[:5] == ["1.png", "2.png", "3.png", "3.png", "4.png"]
    assert not list(out.glob(".*"))


def test_file_names_may_be_as_long_as_any(data, tmp_path):
    for suffix in (".png", ".bmp"):
        shutil.copy(data / "1.png", data / ("é" * 125 + "x" + suffix))
    results = engine.detect(answer_with_squares(tiny_model()), data, tmp_path / "out")
    assert len({row["image_id"] for row in results}) == len([*tmp_path.glob("out/*.png")]) == 4


def test_scores_are_printed_where_no_plot_can_be_written(data, tmp_path, capsys, caplog):
    engine.save(tiny_model(), run := tmp_path / "run")
    (run / "precision-recall.png").mkdir()  # a read-only folder would not stop root
    command("evaluate", run, data)
    assert "AP50" in capsys.readouterr().out
    assert "Going on without the precision-recall curves" in caplog.text
    for option in ("--plot", "--results"):
        with pytest.raises(SystemExit):
            command("evaluate", run, data, option, data / "1.png" / "file.png")
        assert "AP50" in capsys.readouterr().out
    assert "AP" in engine.evaluate(tiny_model(), data, plot=tmp_path / "plot.unknown")


def test_results_do_not_replace_labels(data):
    with pytest.raises(InputError, match="holds no COCO results"):
        engine.evaluate(tiny_model(), data, results=data / "labels.json")


@pytest.mark.parametrize("damage", [b'\xff\0}\n{"step": "x"}\n[1]\n{"a": 1}\n{"step": 1', None])
def test_a_damaged_log_stops_nothing(damage, data, tmp_path, monkeypatch):
    run, original = tmp_path / "run", RunFolder.save

    def save_and_die(*arguments):
        original(*arguments)
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(RunFolder, "save", save_and_die)
        with pytest.raises(MemoryError):
            engine.train(data, run, **QUICK)
    (run / "log.jsonl").unlink()
    (run / "log.jsonl").write_bytes(damage) if damage else (run / "log.jsonl").mkdir()
    engine.train(data, run, **QUICK)
    assert json.loads((run / "run.json").read_text())["finished"]
    assert [entry["step"] for entry in RunFolder(run).read_log()] == ([2] if damage else [])


def test_the_cache_of_proposals_stops_nothing(data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(proposals, "_unwritten", {})
    image = read_dataset(data).images[0]
    expected = proposals.cached_proposals(image, 9)
    (path,) = tmp_path.glob("cache/**/*.npy")
    whole = path.read_bytes()
    for damaged in (b"", whole[:-8], whole.replace(b"}", b"(", 1), b"PK\3\4"):
        path.write_bytes(damaged)
        assert_same(proposals.cached_proposals(image, 9), expected)
    np.save(path, np.zeros(3))
    assert_same(proposals.cached_proposals(image, 9), expected)
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "1.png"))  # nothing can be written under a file
    assert_same(proposals.cached_proposals(image, 9), expected)


def test_damaged_features_are_worked_out_again(data, tmp_path, monkeypatch):
    def die(*_):
        raise MemoryError

    expected = engine.train(data, tmp_path / "whole", model="rcnn", **QUICK).state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(rcnn_stages, "fit_regressors", die)
        with pytest.raises(MemoryError):
            engine.train(data, tmp_path / "run", model="rcnn", **QUICK)
    for name in ("0", "svms"):
        os.truncate(tmp_path / f"run/features/{name}.safetensors", 100)
    assert_same(engine.train(data, tmp_path / "run", model="rcnn", **QUICK).state_dict(), expected)


def test_someone_elses_run_json_is_left_alone(data, tmp_path):
    (run := tmp_path / "run").mkdir()
    (run / "run.json").write_text('{"model": "mine"}')
    with pytest.raises(InputError, match="not a training run"):
        engine.train(data, run, **QUICK)

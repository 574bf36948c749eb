import json
import os
import signal
import subprocess
import sys
import time

import pytest
import timm
from safetensors.torch import save_file

from native_builds import run
from rcnn_ops import engine
from rcnn_ops.engine import optimisation, rcnn_stages
from rcnn_ops.engine.run_folder import RunFolder
from rcnn_ops.errors import InputError
from scenes import TINY
from support import assert_same

COMMAND = ["-m", "rcnn_ops", "train", "--from-scratch", "--backbone=test_resnet", "--image-size=64"]


def log_of(folder):
    return RunFolder(folder).read_log()


@pytest.mark.parametrize(("pretrained", "share"), [(True, 0.04), (False, 1)])
def test_only_pretrained_layers_learn_slowly(pretrained, share, photos, tmp_path, monkeypatch):
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "a.safetensors")
    settings = TINY | {"pretrained": pretrained and weights, "frozen_norm": not pretrained}
    rates = []

    def record(model, runner, optimizer, *_):
        rates.extend(group["lr"] for group in optimizer.param_groups)
        return {"loss": 1.0}

    monkeypatch.setattr(optimisation, "_take_step", record)
    engine.train(photos, tmp_path / "run", epochs=1, **settings)
    assert rates[0] / rates[1] == pytest.approx(share)


def call_after(monkeypatch, module, name, calls, action):
    """Runs `action` once, when the function has been called that often."""
    original, seen = getattr(module, name), []

    def counted(*arguments):
        seen.append(None)
        if len(seen) == calls:
            action()
        return original(*arguments)

    monkeypatch.setattr(module, name, counted)
    return seen


def crash():
    raise MemoryError


@pytest.mark.parametrize("how", ["interrupt", "kill"])
def test_a_resumed_run_ends_with_the_same_weights(photos, tmp_path, monkeypatch, how):
    expected = engine.train(photos, tmp_path / "whole", epochs=8, **TINY).state_dict()
    if how == "kill":
        monkeypatch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 0)
    action = crash if how == "kill" else lambda: os.kill(os.getpid(), signal.SIGINT)
    steps = call_after(monkeypatch, optimisation, "_take_step", 4, action)
    with pytest.raises((KeyboardInterrupt, MemoryError)):
        engine.train(photos, tmp_path / "run", epochs=8, **TINY)
    engine.train(photos, tmp_path / "run", epochs=8, **TINY)
    assert_same(engine.load(tmp_path / "run").state_dict(), expected)
    assert len(steps) == 12 + (how == "kill")


def test_rcnn_resumes_by_stage(photos, tmp_path, monkeypatch):
    options = {"model": "rcnn", "epochs": 2, **TINY}
    expected = engine.train(photos, tmp_path / "whole", **options).state_dict()
    calls = [
        call_after(monkeypatch, optimisation, "_take_step", 0, None),
        call_after(monkeypatch, rcnn_stages, "_describe", 2, crash),
        call_after(monkeypatch, rcnn_stages, "fit_svms", 0, None),
        call_after(monkeypatch, rcnn_stages, "fit_regressors", 1, crash),
    ]
    for _ in range(2):
        with pytest.raises(MemoryError):
            engine.train(photos, tmp_path / "run", **options)
    assert_same(engine.train(photos, tmp_path / "run", **options).state_dict(), expected)
    assert [len(one) for one in calls] == [3, 4, 1, 2]
    assert expected["svms.weight"].any()
    assert expected["regressors.weight"].any()


def test_never_overwrites(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "_SECONDS_BETWEEN_SAVES", 0)
    call_after(monkeypatch, optimisation, "_take_step", 2, crash)
    with pytest.raises(MemoryError):
        engine.train(photos, tmp_path / "run", epochs=1, **TINY)
    with pytest.raises(InputError, match="another run, whose epochs is 1, not 2"):
        engine.train(photos, tmp_path / "run", epochs=2, **TINY)
    folder = RunFolder(tmp_path / "busy")
    with (
        folder.claimed({}, {}),
        pytest.raises(InputError, match="another process"),
        folder.claimed({}, {}),
    ):
        pass
    (photos / "one.xml").rename(tmp_path / "one.xml")
    with pytest.raises(InputError, match="another run, whose data is 3 images"):
        engine.train(photos, tmp_path / "run", epochs=1, **TINY)
    (tmp_path / "one.xml").rename(photos / "one.xml")
    engine.train(photos, tmp_path / "run", epochs=1, **TINY)
    for out, message in ((tmp_path / "run", "finished run"), (photos, "not a training run")):
        with pytest.raises(InputError, match=message):
            engine.train(photos, out, epochs=1, **TINY)


def test_stops_with_the_cause_when_it_diverges(photos, tmp_path):
    with pytest.raises(InputError, match=r"is (nan|inf) at step \d+, on .*\.jpg.*--learning-rate"):
        engine.train(photos, tmp_path / "run", learning_rate=1e20, **TINY)
    engine.train(photos, tmp_path / "run", epochs=1, **TINY)  # as the message advises
    assert [entry["step"] for entry in log_of(tmp_path / "run")] == [2]


def test_the_schedule_follows_the_clock(photos, tmp_path, monkeypatch):
    steps = call_after(monkeypatch, optimisation, "_take_step", 0, None)
    monkeypatch.setattr(time, "monotonic", lambda: 2.0 * len(steps))
    engine.train(photos, tmp_path / "run", minutes=1, **TINY)
    log = log_of(tmp_path / "run")
    assert (log[-1]["step"], log[-1]["seconds"]) == (30, 60)
    assert log[-1]["learning_rate"] < log[0]["learning_rate"] / 100


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_process_group_saves_without_a_traceback(number, photos, tmp_path):
    command = [sys.executable, *COMMAND, photos, "--out", tmp_path / "run", "--minutes=5"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while process.poll() is None and not log_of(tmp_path / "run"):
            time.sleep(0.1)
        os.killpg(process.pid, number)
        assert process.stderr.read().endswith("repeat the command to resume\n")
    assert process.returncode == 130
    assert engine.load(tmp_path / "run").config.class_names == ["cat", "dög"]


@pytest.mark.parametrize(
    ("length", "more"),
    [
        ("--epochs=4", ["--backbone=mobilenetv3_small_050", "--single-map"]),  # has unused layers
        ("--minutes=0.03", []),
    ],
)
def test_two_processes_under_torchrun(length, more, photos, tmp_path):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    )
    options = "--out", tmp_path / "run", length, "--batch-size=1", "--device=cpu", *more
    run(
        sys.executable,
        *launcher,
        *COMMAND,
        photos,
        *options,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert (record["processes"], record["finished"]) == (2, True)
    assert length != "--epochs=4" or log_of(tmp_path / "run")[-1]["step"] == 6
    assert all(x.isfinite().all() for x in engine.load(tmp_path / "run").state_dict().values())

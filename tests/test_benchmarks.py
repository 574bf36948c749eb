"""The benchmark runs and checks its results. Nothing here asserts a time."""

import inspect
import json
import re
import sys

import pytest
import torch

import rcnn_ops
from benchmarks import harness, passes
from native_builds import ROOT, run


def test_writes_its_table_and_chart(tmp_path):
    options = "--only=NMS, 100 |Post-proc", "--rounds=2", "--device=cpu", "--out", tmp_path
    run(sys.executable, "-m", "benchmarks", *options, cwd=ROOT)
    results = json.loads((tmp_path / "cpu.json").read_text())["results"]
    assert len(results) == 2
    assert all(result["name"] in (tmp_path / "cpu.md").read_text() for result in results)
    assert (tmp_path / "cpu.png").exists()


def test_a_wrong_result_is_not_timed():
    case = harness.Case("sine", lambda: (torch.rand(9),), torch.sin, torch.tanh)
    with pytest.raises(AssertionError, match="not close"):
        harness.measure(case, torch.device("cpu"), 2)


def test_each_side_gets_its_better_time():
    def result(ours, peer):
        return harness.Result("row", harness.Timing(ours, 0), "peer", harness.Timing(peer, 0), 0)

    assert passes.better_of(result(2, 140), result(4, 40)).ratio == 20
    assert passes.better_of(result(2, 140), passes.Untimed("fails")).ratio == 70
    assert passes.better_of(result(2, 140), passes.Untimed("", "differs")).difference == "differs"


def test_every_op_has_a_row():
    folder = ROOT / "benchmarks"
    files = *folder.glob("workloads/*.py"), folder / "selective_search.py"
    timed = set(re.findall(r"ops\.(\w+)", "".join(path.read_text() for path in files)))
    functions = inspect.getmembers(rcnn_ops, inspect.isfunction)
    ops = {name for name, function in functions if function.__module__.startswith("rcnn_ops.ops.")}
    assert ops - timed == {"multiscale_roi_align"}
    assert "MultiScaleRoIAlign" in timed

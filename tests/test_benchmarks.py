"""The benchmark runs and checks its results. Nothing here asserts a time."""

import json
import sys

import pytest
import torch

from benchmarks import harness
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
        harness.measure(case, torch.device("cpu"), 2, 1e9)

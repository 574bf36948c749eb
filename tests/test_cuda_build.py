"""nvcc compiles every kernel, and keeps it in registers."""

import re

import pytest

from native_builds import ROOT, find_tool, run


@pytest.mark.parametrize(
    "source", sorted((ROOT / "csrc" / "cuda").glob("*.cu")), ids=lambda p: p.stem
)
def test_no_register_spills(source, tmp_path):
    targets = [f"-gencode=arch=compute_75,code=sm_{card}" for card in (75, 80, 90)]
    options = "-std=c++17", "-O3", "-fmad=false", "-Werror=all-warnings", "-Xptxas=-v", "-fatbin"
    report = run(
        find_tool("nvcc"), *options, *targets, f"-I{ROOT / 'csrc'}", source, "-o", tmp_path / "out"
    ).stderr
    kernels = re.findall(
        r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill", report
    )
    assert kernels
    assert [name for name, _, spilled in kernels if int(spilled)] == []
    assert [name for name, stack, _ in kernels if int(stack)] == []

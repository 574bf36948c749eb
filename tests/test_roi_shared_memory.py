"""Two blocks of rotated RoIAlign's backward pass fit the 64 KB of a T4's multiprocessor."""

import re

from native_builds import ROOT, find_tool, run


def test_a_block_takes_at_most_32_kb(tmp_path):
    options = "-std=c++17", "-arch=sm_75", "-Xptxas=-v", "-cubin", f"-I{ROOT / 'csrc'}"
    source = ROOT / "csrc" / "cuda" / "roi_align_rotated_backward.cu"
    report = run(find_tool("nvcc"), *options, source, "-o", tmp_path / "kernels.cubin").stderr
    kernels = re.findall(r"properties for (\S+)\n.*\n.* (\d+) bytes smem", report)
    # A float64 tile of the transposing copy is a little larger, and no part of the pass itself.
    sizes = [int(size) for kernel, size in kernels if "transpose" not in kernel]
    assert max(sizes) <= 32 << 10

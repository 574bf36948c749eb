"""The emulator notices wrong kernels, and every real kernel passes the sanitizers."""

import os
import re
import subprocess
import sys

import pytest

from native_builds import ROOT, build, find_tool, run

# Fibers switch stacks behind the sanitizer's back, and Python frees little at exit.
SANITIZER = {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}


def run_planted(name):
    command = [build("planted_bugs"), name]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | SANITIZER)


def test_a_correct_kernel_passes():
    assert run_planted("correct").returncode == 0


@pytest.mark.parametrize(
    ("bug", "complaint"),
    [
        ("missing_barrier", "wrong output"),
        ("assumes_lockstep", "wrong output"),
        ("uninitialised_shared", "wrong output"),
        ("divergent_barrier", "only part of a block"),
        ("divergent_ballot", "only part of a warp"),
        ("empty_grid", "invalid launch"),
        ("too_much_shared", "48 KB"),
        ("global_overrun", "heap-buffer-overflow"),
        ("shared_overrun", "heap-buffer-overflow"),
        ("misaligned_vector", "misaligned address"),
    ],
)
def test_a_planted_bug_is_caught(bug, complaint):
    result = run_planted(bug)
    assert result.returncode != 0
    assert complaint in result.stderr


def run_op_tests(library, **more_settings):
    # The C++ runtime must be loaded with the sanitizer, for it to see exceptions.
    runtimes = [
        run(find_tool("g++"), f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {
        "LD_PRELOAD": " ".join(runtimes),
        "RCNN_OPS_TEST_LIBRARY": str(build(library)),
        "RCNN_OPS_TEST_EXAMPLES": os.environ.get("RCNN_OPS_TEST_EXAMPLES", "12"),
        **more_settings,
    }
    arguments = "tests/ops", "-xqs", f"--backend={library}", "-m", "not large", "-pno:cacheprovider"
    result = run(
        sys.executable, "-m", "pytest", *arguments, cwd=ROOT, env=os.environ | SANITIZER | settings
    )
    assert " passed" in result.stdout


def kernels_by_address(library):
    """Every instantiation of every kernel."""
    listing = run(find_tool("nm"), "--demangle", "--defined-only", build(library)).stdout
    symbols = [line.split(" ", 2) for line in listing.splitlines()]
    kernel = re.compile(r"(void )?rcnn::([\w:]|\(anonymous namespace\))+\[abi:kernel\].*\)")
    return {
        int(address, 16): name
        for address, kind, name in symbols
        if kind in "tTW" and kernel.fullmatch(name) and ")::{lambda" not in name
    }


def test_the_cpu_kernels_pass_the_sanitizers():
    run_op_tests("cpu_sanitized")


def test_every_cuda_kernel_is_launched_and_passes_the_sanitizers(tmp_path):
    log = tmp_path / "launches"
    run_op_tests("emulated_sanitized", RCNN_OPS_TEST_LAUNCHES=str(log))
    launched, kernels = (
        set(map(int, log.read_text().split())),
        kernels_by_address("emulated_sanitized"),
    )
    assert launched <= kernels.keys()
    assert [name for address, name in kernels.items() if address not in launched] == []

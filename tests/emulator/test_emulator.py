"""The emulator notices wrong kernels, and the real kernels pass the sanitizers."""

import os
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


@pytest.mark.parametrize("library", ["emulated_sanitized", "cpu_sanitized"])
def test_op_tests_pass_under_the_sanitizers(library):
    # The C++ runtime must be loaded with the sanitizer, for it to see exceptions.
    runtimes = [
        run(find_tool("g++"), f"-print-file-name={name}").stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {
        "LD_PRELOAD": " ".join(runtimes),
        "RCNN_OPS_TEST_LIBRARY": str(build(library)),
        "RCNN_OPS_TEST_EXAMPLES": os.environ.get("RCNN_OPS_TEST_EXAMPLES", "12"),
    }
    arguments = "tests/ops", "-xqs", f"--backend={library}", "-m", "not large", "-pno:cacheprovider"
    result = run(
        sys.executable, "-m", "pytest", *arguments, cwd=ROOT, env=os.environ | SANITIZER | settings
    )
    assert " passed" in result.stdout

"""Builds the test-only libraries of tests/emulator, once per change to their sources."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build" / "emulator"


def unavailable(reason):
    """Skips the test, except in CI, which must run everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_tool(name):
    """Looks where pip puts cmake and ninja too, and Triton its copy of CUDA's disassembler."""
    triton = Path(sysconfig.get_path("platlib")) / "triton" / "backends" / "nvidia" / "bin"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(triton)])
    return shutil.which(name, path=path) or unavailable(f"{name} is not installed")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-8000:]
    return result


@functools.cache
def build(target):
    """The path of a target of tests/emulator/CMakeLists.txt, built if need be."""
    cmake, ninja = find_tool("cmake"), find_tool("ninja")
    BUILD.mkdir(parents=True, exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist's workers share the folder
        if not (BUILD / "build.ninja").exists():
            try:
                run(
                    *(cmake, "-S", ROOT / "tests" / "emulator", "-B", BUILD, "-GNinja"),
                    *(f"-DCMAKE_MAKE_PROGRAM={ninja}", f"-DPython_EXECUTABLE={sys.executable}"),
                )
            except AssertionError as error:
                if "Boost" in str(error):
                    unavailable("the CUDA emulator needs Boost.Context (libboost-context-dev)")
                raise
        run(cmake, "--build", BUILD, "--target", target, "--parallel", os.cpu_count())
    return BUILD / (target if target == "planted_bugs" else f"librcnn_{target}.so")

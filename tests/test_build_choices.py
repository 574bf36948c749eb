"""What the build chooses for each nvcc and card. Both are stand-ins."""

import os
import subprocess

import pytest

from native_builds import ROOT, find_tool, run

CARDS_OF_NVCC = {
    "11.8": "35 50 60 70 75 80 86 89 90",
    "12.4": "50 60 61 70 72 75 80 86 87 89 90",
    "12.9": "50 60 70 75 80 86 89 90 100 101 103 120 121",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}


def write_program(path, lines):
    path.write_text("#!/bin/sh\n" + lines)
    path.chmod(0o755)


def choose(folder, nvcc, cards="", wanted="", compiling="true", flags=""):
    listing = " ".join(f"sm_{card}" for card in CARDS_OF_NVCC[nvcc].split())
    write_program(
        folder / "nvcc",
        f"""case $1 in
        --version) echo "Cuda compilation tools, release {nvcc}, V{nvcc}.1";;
        --list-gpu-code) printf '%s\\n' {listing};;
        *) {compiling};;
        esac""",
    )
    no_driver = "echo 'Failed to initialize NVML: library version 580.65'; exit 18"
    write_program(folder / "nvidia-smi", f"printf '%s\\n' {cards}" if cards else no_driver)
    (folder / "choose.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        include("{ROOT}/cmake/cuda.cmake")
        choose_cuda_architectures("${{CMAKE_CUDA_COMPILER}}")
        message(STATUS "${{cuda_architectures}}${{cuda_problem}}")""")
    settings = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "CUDACXX": f"{folder}/nvcc {flags}".strip(),
        "TORCH_CUDA_ARCH_LIST": wanted,
    }
    result = run(find_tool("cmake"), "-P", "choose.cmake", cwd=folder, env=os.environ | settings)
    return result.stdout.removeprefix("-- ").strip().replace("-real", "").replace(";", " ")


@pytest.mark.parametrize(
    ("nvcc", "cards", "wanted", "chosen"),
    [
        ("13.0", "", "", "75 80 90 90-virtual"),
        ("13.0", "9.0 9.0", "", "90 90-virtual"),
        ("13.0", "12.0 8.6", "native", "86 120 120-virtual"),
        ("12.4", "12.0", "", "90 90-virtual"),
        ("12.4", "7.0", "", "70 70-virtual"),
        ("13.0", "7.0 8.0", "", "80 80-virtual"),
        ("13.0", "9.0", "5.0;6.0;7.0;7.5;8.6+PTX", "75 86 86-virtual"),
        ("13.0", "", "9.0a Ampere", "90 80 86 86-virtual"),
        ("12.9", "", "all", "70 75 80 90 100 120 120-virtual"),
    ],
)
def test_architectures(nvcc, cards, wanted, chosen, tmp_path):
    assert choose(tmp_path, nvcc, cards, wanted) == chosen


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (("13.0", "7.0"), "nvcc 13.0 cannot build the kernels for '7.0'"),
        (("12.4", "6.1"), "compute capability 7.0 or more"),
        (("13.0", "", "sm86"), "takes entries like 8.6"),
        (("11.8", "8.0"), "nvcc is 11.8. Install CUDA 12.0 or later"),
        (("12.4", "8.0", "", "echo 'error: unsupported GNU version'; exit 1"), "unsupported GNU"),
    ],
)
def test_the_cause_of_a_build_without_cuda(machine, words, tmp_path):
    assert words in choose(tmp_path, *machine)


def test_flags_in_cudacxx_reach_nvcc(tmp_path):
    flag = "-allow-unsupported-compiler"
    needs_the_flag = f'echo "$@" | grep -q -e {flag}'
    assert choose(tmp_path, "13.0", "9.0", compiling=needs_the_flag, flags=flag) == "90 90-virtual"


def test_windows_is_sent_to_wsl(tmp_path):
    command = find_tool("cmake"), "-S", ROOT, "-B", tmp_path, "-DWIN32=1"
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode
    assert "WSL" in result.stderr
    assert "compiler" not in result.stdout

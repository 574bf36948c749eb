"""nvcc compiles every kernel, keeps it in registers, and leaves float32 free of FP64."""

import re

import pytest

from native_builds import ROOT, find_tool, run

FP64_INSTRUCTION = re.compile(r"\b(?:D(?:ADD|MUL|FMA|SETP|MNMX)\b|[A-Z2]+[.\w]*\.F64|MUFU\.\w+64H)")


def compile_kernels(source, binary):
    """Returns the assembler's report."""
    targets = [f"-gencode=arch=compute_75,code=sm_{card}" for card in (75, 80, 90)]
    options = "-std=c++17", "-O3", "-fmad=false", "-Werror=all-warnings", "-Xptxas=-v", "-fatbin"
    command = find_tool("nvcc"), *options, *targets, f"-I{ROOT / 'csrc'}", source, "-o", binary
    return run(*command).stderr


def strays_into_fp64(binary):
    """The kernels that have an FP64 instruction, though `double` is none of their types."""
    cuobjdump = find_tool("cuobjdump")
    listing = run(cuobjdump, "--dump-sass", binary, env={"PATH": cuobjdump.rpartition("/")[0]})
    kernels = re.split(r"Function : ", listing.stdout)[1:]
    assert kernels
    mangled = {kernel.split()[0] for kernel in kernels if FP64_INSTRUCTION.search(kernel)}
    names = run(find_tool("c++filt"), input="\n".join(mangled)).stdout.splitlines()
    return [name for name in names if not re.search(r"\bdouble\b", name)]


@pytest.mark.parametrize(
    "source", sorted((ROOT / "csrc" / "cuda").glob("*.cu")), ids=lambda p: p.stem
)
def test_machine_code(source, tmp_path):
    report = compile_kernels(source, tmp_path / "kernels.fatbin")
    kernels = re.findall(
        r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill", report
    )
    assert kernels
    assert [name for name, _, spilled in kernels if int(spilled)] == []
    assert [name for name, stack, _ in kernels if int(stack)] == []
    assert strays_into_fp64(tmp_path / "kernels.fatbin") == []


@pytest.mark.parametrize("body", ["*x *= 0.1", "*x = *reinterpret_cast<double*>(x)"])
def test_a_planted_fp64_instruction_is_caught(body, tmp_path):
    source = tmp_path / "planted.cu"
    source.write_text(f"__global__ void planted(float* x) {{ {body}; }}")
    compile_kernels(source, tmp_path / "planted.fatbin")
    assert strays_into_fp64(tmp_path / "planted.fatbin") == ["planted(float*)"]

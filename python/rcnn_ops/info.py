"""What this installation is made of."""

import contextlib
import platform
from importlib import metadata

import torch

from rcnn_ops import _native


def _gpu_name(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return f"{torch.cuda.get_device_name(index)} (sm_{major}{minor})"


def _state_of_cuda_kernels(gpus: range) -> str:
    if problem := _native.BACKENDS["CUDA"].problem:
        return f"not loaded: {problem}"
    if not gpus:
        return "built, but torch sees no GPU"
    unfit = [index for index in gpus if _native.gpu_problem(index)]
    if not unfit:
        return "cuda (loaded)"
    return f"cannot run on GPU {', '.join(map(str, unfit))}: {_native.gpu_problem(unfit[0])}"


def build_info() -> dict[str, str]:
    """Versions, the kernels in use and, where some cannot run, why."""
    info = {
        "rcnn_ops": metadata.version("rcnn_ops"),
        "Python": f"{platform.python_version()} ({platform.system()} {platform.machine()})",
        "torch": f"{torch.__version__} (CUDA {torch.version.cuda or 'none'})",
    }
    with contextlib.suppress(ImportError):  # the kernels' rows then give the cause
        host = _native.host()
        info["Compiler"] = host.compiler
        info["Instruction sets"] = " ".join(host.instruction_sets())
        info["nvcc"] = host.cuda_version or "none"
        info["CUDA architectures"] = host.cuda_architectures or "none"
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    cpu = _native.BACKENDS["CPU"]
    info["CPU kernels"] = f"not loaded: {cpu.problem}" if cpu.problem else f"{cpu.name} (loaded)"
    info["CUDA kernels"] = _state_of_cuda_kernels(gpus)
    info["GPUs"] = ", ".join(map(_gpu_name, gpus)) or "none"
    info["Threads"] = str(torch.get_num_threads())
    return info

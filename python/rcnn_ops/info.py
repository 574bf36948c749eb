"""What this installation is made of."""

import contextlib
import platform
from importlib import metadata

import torch

from rcnn_ops import _native


def build_info() -> dict[str, str]:
    """Versions, the kernels in use and, where a library did not load, why."""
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
    for device, backend in _native.BACKENDS.items():
        info[f"{device} kernels"] = (
            f"not loaded: {backend.problem}" if backend.problem else f"{backend.name} (loaded)"
        )
    gpus = [
        "{} (sm_{}{})".format(torch.cuda.get_device_name(i), *torch.cuda.get_device_capability(i))
        for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    ]
    info["GPUs"] = ", ".join(gpus) or "none"
    info["Threads"] = str(torch.get_num_threads())
    return info

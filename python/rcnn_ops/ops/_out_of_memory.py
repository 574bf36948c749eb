"""Gives a kernel's failure to allocate on a GPU the type that torch's own have."""

import re

import torch

# As csrc/ops/tensor.cpp words it. Torch's stable ABI lets a kernel throw no type of torch's.
_FAILURE = re.compile(r"CUDA out of memory\. Tried to allocate (\d+) bytes on (cuda:\d+)")


def raise_if_out_of_memory(error: RuntimeError) -> None:
    failure = _FAILURE.match(str(error))
    if failure is None or isinstance(error, torch.OutOfMemoryError):
        return
    try:
        # Failing again gives torch's account of the memory, or the true cause if that is another.
        torch.empty(int(failure[1]), dtype=torch.uint8, device=failure[2])
    except RuntimeError as torchs_error:
        raise torchs_error from None
    # It fits alone, but did not beside the op's other tensors.
    raise torch.OutOfMemoryError(str(error)) from None

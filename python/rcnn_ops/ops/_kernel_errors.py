"""Gives a kernel's errors their types. Through torch's stable ABI, they come as RuntimeError."""

import re

import torch

# As csrc/ops/checks.h and csrc/ops/tensor.cpp word them.
_BAD_OPTION = "Bad option: "
_OUT_OF_MEMORY = re.compile(r"CUDA out of memory\. Tried to allocate (\d+) bytes on (cuda:\d+)")


def raise_if_of_another_type(error: RuntimeError) -> None:
    if str(error).startswith(_BAD_OPTION):
        raise ValueError(str(error)) from None
    failure = _OUT_OF_MEMORY.match(str(error))
    if failure is None or isinstance(error, torch.OutOfMemoryError):
        return
    try:
        # Failing again gives torch's account of the memory, or the true cause if that is another.
        torch.empty(int(failure[1]), dtype=torch.uint8, device=failure[2])
    except RuntimeError as torchs_error:
        raise torchs_error from None
    # It fits alone, but did not beside the op's other tensors.
    raise torch.OutOfMemoryError(str(error)) from None

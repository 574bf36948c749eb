"""Every private or deprecated name of torch that this package uses, and why.

Should torch drop one, the package still imports: a slower stand-in takes its place, or the one
feature that needs it fails.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _pytree

transforms_are_active: Callable[[], bool] = getattr(
    torch._C, "_are_functorch_transforms_active", lambda: True
)
"""Whether `vmap` or another transform of torch.func is running. No public function tells. The form
of `autograd.Function` that they need is right everywhere, but binds a signature on every call."""


def may_have_tangents() -> bool:
    """Whether a `dual_level` is open. Asking each tensor instead takes a fifth of a small call."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def below_autograd() -> AbstractContextManager[Any]:
    """Lets an op's autograd kernel call the same op, so that tracers record that name.

    The public `torch.library.register_autograd` does this too, but drops forward-mode tangents
    without an error.
    """
    return torch._C._AutoDispatchBelowAutograd()


def name_in_exported_programs(result_type: type, name: str) -> None:
    """`torch.export.save` refuses a NamedTuple that has not been named, and has no public way."""
    if hasattr(_pytree, "_register_namedtuple"):
        _pytree._register_namedtuple(result_type, serialized_type_name=name)


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Torch 2.10 has no public test."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)())


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether a hook runs when this module is called. Nothing public tells."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def without_script_wrapper(function: Any) -> Any:
    """The function inside `torch.jit.script_if_tracing`, which torchvision puts on some of its own.

    The wrapper's marks are private, and another wrapper would copy them, so this goes by its file.
    """
    is_wrapper = function.__code__.co_filename.endswith("/torch/jit/_trace.py")
    return function.__wrapped__ if is_wrapper else function


# The one annotation with which TorchScript, which is deprecated, takes an int, a pair or a list.
# It goes by this very name.
try:
    from torch.jit.annotations import BroadcastingList2 as BroadcastingList2
except ImportError:
    BroadcastingList2 = Sequence

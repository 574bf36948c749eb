"""Defines an op, and chooses the cheapest way to call it.

Each op is registered twice over one kernel. `torch.ops.rcnn_ops.name` has autograd, and is what
compilers, tracers and users see. Going through its Python autograd kernel costs more than a small
op itself, so eager calls use the twin `_name`, which has none, behind an `autograd.Function`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _any_requires_grad, _are_functorch_transforms_active, _is_tracing
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from rcnn_ops._native import BACKENDS

Op = Callable[..., Any]

_LIBRARY = torch.library.Library("rcnn_ops", "DEF")


@dataclass(frozen=True)
class Gradient:
    """How to differentiate an op by its first output."""

    save: Callable[..., None]
    """Called with a context, the op's output and the op's arguments."""
    backward: Callable[[Any, Tensor], tuple[Tensor | None, ...]]
    """Returns the gradients of the leading arguments; a list counts as its tensors."""


def define(
    schema: str, fake: Op, gradient: Gradient | None = None, *, float32_autocast: bool = False
) -> Op:
    """Registers an op whose kernels are in csrc/, and returns the way to call it.

    An op without a `gradient` has no derivative: its outputs never require one.
    """
    name, _, signature = schema.partition("(")
    for twin in (name, f"_{name}"):
        _LIBRARY.define(f"{twin}({signature}", tags=torch.Tag.pt2_compliant_tag)
        torch.library.register_fake(f"rcnn_ops::{twin}", fake, lib=_LIBRARY)
        for device, backend in BACKENDS.items():
            if backend.problem:
                _LIBRARY.impl(twin, _refusal(device, backend.problem), device)
            if float32_autocast:
                torch.library.register_autocast(
                    f"rcnn_ops::{twin}", device.lower(), torch.float32, lib=_LIBRARY
                )
    registered = getattr(torch.ops.rcnn_ops, name).default
    bare = getattr(torch.ops.rcnn_ops, f"_{name}").default.op
    _LIBRARY.impl(f"_{name}", torch.library.fallthrough_kernel, "Autograd")

    if gradient is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
        eager = bare
    else:

        def below_autograd(*args: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return registered(*args)

        list_first = signature.startswith("Tensor[]")
        _LIBRARY.impl(name, _differentiable(name, below_autograd, gradient, list_first), "Autograd")
        eager = _differentiable(name, bare, gradient, list_first)

    def call(*args: Any) -> Any:
        if is_compiling() or has_torch_function(args) or _is_tracing():
            return registered(*args)
        return eager(*args)

    return call


def no_gradient(what: str) -> Gradient:
    """For an op whose derivative exists but is not implemented: asking for it raises."""

    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(f"rcnn_ops does not support {what}")

    return Gradient(lambda *_: None, refuse)


FIRST_ORDER_ONLY = no_gradient("second derivatives")


def computing_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of geometry computed from these tensors."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def _refusal(device: str, problem: str) -> Op:
    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(f"rcnn_ops has no {device} kernels: {problem}")

    return refuse


def _differentiable(name: str, kernel: Op, gradient: Gradient, list_first: bool) -> Op:
    if not list_first:
        return _with_autograd(name, kernel, gradient.save, gradient.backward)

    # Autograd sees only tensors that are arguments, so the list is spread, with its length last.
    def gather(args: Sequence[Any]) -> tuple[Any, ...]:
        return (list(args[: args[-1]]), *args[args[-1] : -1])

    spread = _with_autograd(
        name,
        lambda *args: kernel(*gather(args)),
        lambda ctx, output, *args: gradient.save(ctx, output, *gather(args)),
        gradient.backward,
    )
    return lambda tensors, *args: spread(*tensors, *args, len(tensors))


def _with_autograd(name: str, kernel: Op, save: Op, leading_gradients: Op) -> Op:
    def forward(ctx: Any, *args: Any) -> Any:
        output = kernel(*args)
        save(ctx, output, *args)
        return output

    def backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        leading = () if grad is None else leading_gradients(ctx, grad)
        return leading + (None,) * (len(ctx.needs_input_grad) - len(leading))

    def jvp(*_: Any) -> NoReturn:
        raise RuntimeError(f"rcnn_ops.{name} does not support forward-mode derivatives")

    def function(**members: Any) -> Any:
        return type(name, (torch.autograd.Function,), {"backward": backward, "jvp": jvp, **members})

    plain = function(forward=forward)
    # torch.func needs the form with `setup_context`, which is several times slower to call.
    transformable = function(
        forward=lambda *args: kernel(*args),
        setup_context=lambda ctx, args, output: save(ctx, output, *args),
        generate_vmap_rule=True,
    )

    def call(*args: Any) -> Any:
        if _are_functorch_transforms_active():
            return transformable.apply(*args)
        if (is_grad_enabled() and _any_requires_grad(*args)) or forward_ad._current_level >= 0:
            return plain.apply(*args)
        return kernel(*args)

    return call

"""Defines an op, and chooses the cheapest way to call it.

Each op is registered twice over one kernel. `torch.ops.rcnn_ops.name` has autograd, and is what
compilers, tracers and users see. Going through its Python autograd kernel costs more than a small
op itself, so eager calls use the twin `_name`, which has none, behind an `autograd.Function`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
    eager_forward: Op | None = None
    """Called with a context and the op's arguments, in place of the op and `save`, if no tracer
    or transform is watching."""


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
        return _entry(name, bare, None, registered)

    def below_autograd(*args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return registered(*args)

    entry = _list_entry if "Tensor[]" in signature else _entry
    traceable = replace(gradient, eager_forward=None)
    _LIBRARY.impl(name, entry(name, below_autograd, traceable, None), "Autograd")
    return entry(name, bare, gradient, registered)


def save_two_tensors(ctx: Any, _: Tensor, first: Tensor, second: Tensor, *options: Any) -> None:
    """A `Gradient.save` for an op that takes two tensors and then options."""
    ctx.save_for_backward(first, second)
    ctx.options = options


def no_gradient(what: str) -> Gradient:
    """For an op whose derivative exists but is not implemented: asking for it raises."""

    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(f"rcnn_ops does not support {what}")

    return Gradient(lambda *_: None, refuse)


FIRST_ORDER_ONLY = no_gradient("second derivatives")


def may_be_differentiated(*tensors: Tensor) -> bool:
    """Whether a derivative may be asked of a result. A recorded graph may be trained later."""
    if is_compiling():
        return torch.compiler.is_exporting() or is_grad_enabled()
    if _is_tracing() or _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    return is_grad_enabled() and _any_requires_grad(*tensors)


def computing_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of geometry computed from these tensors."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def _refusal(device: str, problem: str) -> Op:
    def refuse(*_: Any) -> NoReturn:
        raise RuntimeError(f"rcnn_ops has no {device} kernels: {problem}")

    return refuse


def _entry(name: str, kernel: Op, gradient: Gradient | None, registered: Op | None) -> Op:
    """Calls `registered` if a tracer is watching, else `kernel`, with autograd if needed."""
    plain, transformable = _functions(name, kernel, gradient) if gradient else (None, None)

    def call(*args: Any) -> Any:
        if registered is not None and (is_compiling() or has_torch_function(args) or _is_tracing()):
            return registered(*args)
        if plain is not None and transformable is not None:
            if _are_functorch_transforms_active():
                return transformable(*args)
            if (is_grad_enabled() and _any_requires_grad(*args)) or forward_ad._current_level >= 0:
                return plain(*args)
        return kernel(*args)

    return call


def _list_entry(name: str, kernel: Op, gradient: Gradient, registered: Op | None) -> Op:
    """For an op that takes a list first, or returns one: autograd does not look inside lists."""

    def gather(args: Sequence[Any]) -> tuple[Any, ...]:
        length = args[-1]
        return tuple(args[:-1]) if length is None else (list(args[:length]), *args[length:-1])

    def run(*args: Any) -> Any:
        output = kernel(*gather(args))
        return tuple(output) if isinstance(output, list) else output

    spread = _entry(
        name,
        run,
        Gradient(lambda ctx, out, *args: gradient.save(ctx, out, *gather(args)), gradient.backward),
        None if registered is None else lambda *args: registered(*gather(args)),
    )

    def call(first: Any, *args: Any) -> Any:
        if isinstance(first, Tensor):
            return list(spread(first, *args, None))
        return spread(*first, *args, len(first))

    return call


def _functions(name: str, kernel: Op, gradient: Gradient) -> tuple[Op, Op]:
    """`apply` of a plain `autograd.Function`, and of the slower form that torch.func needs."""
    save, leading_gradients = gradient.save, gradient.backward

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

    transformable = function(
        forward=lambda *args: kernel(*args),
        setup_context=lambda ctx, args, output: save(ctx, output, *args),
        generate_vmap_rule=True,
    )
    return function(forward=gradient.eager_forward or forward).apply, transformable.apply

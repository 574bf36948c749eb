"""Registers the ops whose kernels are in csrc/, and calls each in the cheapest way that is right.

An op's file reads in this order (roi_pool.py is a short one to copy):

    _scale = DifferentiableOp("scale(Tensor input, Tensor mask, float factor) -> Tensor")
    _scale_backward = BackwardOp("scale_backward(Tensor grad, Tensor mask, float factor) -> Tensor")

    @_scale.fake
    def _fake(input, mask, factor):
        return input.new_empty(input.shape)

    @_scale_backward.fake
    def _fake_backward(grad, mask, factor):
        return grad.new_empty(grad.shape)

    @_scale.save
    def _save(ctx, output, input, mask, factor):
        ctx.save_for_backward(mask)
        ctx.factor = factor

    @_scale.backward
    def _backward(ctx, grad):
        (mask,) = ctx.saved_tensors
        return _scale_backward(grad, mask, ctx.factor), None

    def scale(input, mask, factor=1.0):
        return _scale(input, mask, factor)

An op with no derivative is an `Op`, and needs only its fake kernel. Several results come back from
the public function as a NamedTuple, marked with `@result_type`.

Each kernel has two names. `torch.ops.rcnn_ops.name` has autograd, and is what compilers, tracers
and users see. Passing through its Python autograd kernel costs more than a small op itself, so
eager calls use the twin `_name`, which has none, inside an `autograd.Function`.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.jit import is_tracing
from torch.overrides import has_torch_function

from rcnn_ops._native import BACKENDS
from rcnn_ops._torch_private import (
    below_autograd,
    may_have_tangents,
    name_in_exported_programs,
    transforms_are_active,
)
from rcnn_ops.ops._kernel_errors import raise_if_of_another_type
from rcnn_ops.ops._vmap import once_per_item

Kernel = Callable[..., Any]
Arguments = tuple[Any, ...]
Gradients = tuple[Tensor | None, ...]
Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("rcnn_ops", "DEF")


class _Registered:
    """What all ops have: a schema, a fake kernel and a rule for `vmap`.

    With `float32_autocast`, autocast converts the op's half-precision tensors to float32.
    """

    def __init__(self, schema: str, *, float32_autocast: bool = False) -> None:
        self.name, _, signature = schema.partition("(")
        declarations = [one.split() for one in signature.partition(") ->")[0].split(",")]
        self._argument_types = [type_name for type_name, _ in declarations]
        self._argument_names = [name for _, name in declarations]
        self.overload = _define(self.name, signature, float32_autocast)
        """`torch.ops.rcnn_ops.name.default`."""
        self.kernel = _define(f"_{self.name}", signature, float32_autocast).op
        """The twin, which neither autograd nor `__torch_function__` sees."""
        _LIBRARY.impl(f"_{self.name}", torch.library.fallthrough_kernel, "Autograd")

    def fake(self, function: Decorated) -> Decorated:
        """Marks the function that gives empty results of the right shapes, dtypes and strides."""
        self._check_parameters(function)
        for name in (self.name, f"_{self.name}"):
            torch.library.register_fake(f"rcnn_ops::{name}", function, lib=_LIBRARY)
        return function

    def _check_parameters(self, function: Kernel, *leading: str) -> None:
        """Arguments are passed by position, so a name out of place would get another's value."""
        names = list(inspect.signature(function).parameters)
        expected = [*leading, *self._argument_names]
        if names != expected:
            raise TypeError(f"{function.__name__} takes {names}, expected {expected}")


class Op(_Registered):
    """An op with no derivative: its results never require a gradient."""

    def __init__(self, schema: str, *, float32_autocast: bool = False) -> None:
        super().__init__(schema, float32_autocast=float32_autocast)
        _LIBRARY.impl(self.name, torch.library.fallthrough_kernel, "Autograd")

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.overload(*arguments)
        except RuntimeError as error:
            raise_if_of_another_type(error)
            raise


class DifferentiableOp(_Registered):
    """An op with a `save` and a `backward`. Autograd follows the tensors that lead its schema."""

    _save: Callable[..., None]
    _backward: Callable[..., Gradients]
    _eager_forward: Kernel | None = None

    def __init__(self, schema: str, *, float32_autocast: bool = False) -> None:
        super().__init__(schema, float32_autocast=float32_autocast)
        is_tensor = [type_name.startswith("Tensor") for type_name in self._argument_types]
        self._tensor_count = [*is_tensor, False].index(False)
        self._has_one_output = schema.endswith("-> Tensor")
        self._takes_lists = "Tensor[]" in self._argument_types
        self._apply_eager, self._apply_traced, self._apply_transformed = _functions(self)
        _LIBRARY.impl(self.name, self._autograd_kernel, "Autograd")

    def save(self, function: Decorated) -> Decorated:
        """Marks `function(ctx, output, *arguments)`, which keeps what `backward` needs."""
        self._check_parameters(function, "ctx", "output")
        self._save = function
        return function

    def backward(self, function: Decorated) -> Decorated:
        """Marks `function(ctx, *grads)`, which is given a gradient for each output.

        It returns a tuple with a gradient or None for each leading tensor. There, and in
        `ctx.needs_input_grad`, a list counts as its tensors.
        """
        self._backward = function
        return function

    def eager_forward(self, function: Decorated) -> Decorated:
        """Marks an optional `function(ctx, *arguments)`, which does the work of both the kernel
        and `save` where no tracer or transform is watching."""
        self._check_parameters(function, "ctx")
        self._eager_forward = function
        return function

    def __call__(self, *arguments: Any) -> Any:
        if is_compiling() or is_tracing():
            return self.overload(*arguments)
        tensors = arguments[: self._tensor_count]
        if self._takes_lists:
            tensors = _flatten(tensors)
        try:
            if transforms_are_active():
                return self._apply_transformed(*tensors, arguments)
            if has_torch_function(tensors if self._takes_lists else arguments):
                return self.overload(*arguments)
            if _needs_autograd(tensors):
                return self._apply_eager(*tensors, arguments)
            return self.kernel(*arguments)
        except RuntimeError as error:
            raise_if_of_another_type(error)
            raise

    def _autograd_kernel(self, *arguments: Any) -> Any:
        tensors = _flatten(arguments[: self._tensor_count])
        if _needs_autograd(tensors):
            return self._apply_traced(*tensors, arguments)
        return self._below_autograd(*arguments)

    def _below_autograd(self, *arguments: Any) -> Any:
        with below_autograd():
            return self.overload(*arguments)


class OpLackingGradient(DifferentiableOp):
    """An op whose derivative exists but is not implemented: asking for it raises."""

    def __init__(self, schema: str, *, refused: str) -> None:
        super().__init__(schema)
        self._save = _save_nothing
        self._backward = functools.partial(_refuse_derivative, refused)


class BackwardOp(OpLackingGradient):
    """The kernel of a backward pass. Its first argument is the gradient of the op's result."""

    def __init__(self, schema: str) -> None:
        super().__init__(schema, refused="second derivatives")

    def __call__(self, grad: Tensor, *arguments: Any) -> Any:
        if not is_last_derivative(grad):
            return super().__call__(grad, *arguments)
        try:
            return self.kernel(grad, *arguments)
        except RuntimeError as error:
            raise_if_of_another_type(error)
            raise


def is_last_derivative(grad: Tensor) -> bool:
    """Whether the backward pass that was given `grad` is neither differentiated nor traced."""
    differentiated = is_grad_enabled() or transforms_are_active()
    if differentiated or is_dynamo_compiling() or type(grad) is not Tensor:
        return False
    return not has_tangent(grad)


def has_tangent(value: Any) -> bool:
    """Whether this is a tensor that carries a forward-mode derivative."""
    return (
        may_have_tangents() and isinstance(value, Tensor) and unpack_dual(value).tangent is not None
    )


def may_be_differentiated(*tensors: Tensor) -> bool:
    """Whether a gradient may be asked of a result. A recorded graph may be trained later."""
    if is_compiling():
        return torch.compiler.is_exporting() or is_grad_enabled()
    if is_tracing() or transforms_are_active():
        return True
    return _needs_autograd(tensors)


def computing_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of geometry computed from these tensors."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def result_type(named_tuple: Decorated) -> Decorated:
    """Marks a NamedTuple that an op returns, so that it is saved and loaded as a tuple would be."""
    assert isinstance(named_tuple, type)
    name_in_exported_programs(named_tuple, f"rcnn_ops.{named_tuple.__name__}")
    torch.serialization.add_safe_globals([named_tuple])
    return named_tuple


def _define(name: str, signature: str, float32_autocast: bool) -> Any:
    _LIBRARY.define(f"{name}({signature}", tags=torch.Tag.pt2_compliant_tag)
    overload = getattr(torch.ops.rcnn_ops, name).default
    torch.library.register_vmap(overload, functools.partial(once_per_item, overload), lib=_LIBRARY)
    for device, backend in BACKENDS.items():
        if backend.problem:
            _LIBRARY.impl(name, functools.partial(_refuse_device, device, backend.problem), device)
        if float32_autocast:
            torch.library.register_autocast(overload, device.lower(), torch.float32, lib=_LIBRARY)
    return overload


def _functions(op: DifferentiableOp) -> tuple[Kernel, Kernel, Kernel]:
    """`apply` of the op's `autograd.Function`s: for eager calls, for torch.ops, for torch.func.

    Each takes the tensors that autograd follows, then all the op's arguments as one tuple.
    """

    class Base(torch.autograd.Function):
        @staticmethod
        def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
            for grad in grads:
                if grad is not None:
                    return *op._backward(ctx, *grads), None
            return (None,) * len(ctx.needs_input_grad)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor) -> NoReturn:
            raise RuntimeError(f"rcnn_ops.{op.name} does not support forward-mode derivatives")

    class Eager(Base):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            if op._has_one_output:  # skip the backward pass, rather than run it on zeros
                ctx.set_materialize_grads(False)
            if op._eager_forward is not None:
                return op._eager_forward(ctx, *inputs[-1])
            output = op.kernel(*inputs[-1])
            op._save(ctx, output, *inputs[-1])
            return _followed(output)

    class Traced(Base):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            output = op._below_autograd(*inputs[-1])
            op._save(ctx, output, *inputs[-1])
            return _followed(output)

    class Transformed(Base):
        generate_vmap_rule = True

        @staticmethod
        def forward(*inputs: Any) -> Any:
            return _followed(op._below_autograd(*inputs[-1]))

        @staticmethod
        def setup_context(ctx: Any, inputs: Arguments, output: Any) -> None:
            op._save(ctx, output, *inputs[-1])

    # Profiles and error messages show a Function under the name that it was made with.
    functions: list[Any] = [type(op.name, (base,), {}) for base in (Eager, Traced, Transformed)]
    eager, traced, transformed = functions
    return eager.apply, traced.apply, transformed.apply


def _followed(output: Any) -> Any:
    """Autograd follows the tensors of a tuple, but not those of a list."""
    return tuple(output) if type(output) is list else output


def _flatten(tensors_and_lists: Arguments) -> Arguments:
    tensors = []
    for one in tensors_and_lists:
        tensors += one if isinstance(one, list) else [one]
    return tuple(tensors)


def _needs_autograd(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a result needs a gradient, or has a forward-mode derivative to be refused."""
    if is_grad_enabled():
        for tensor in tensors:
            if getattr(tensor, "requires_grad", False):
                return True
    return may_have_tangents() and any(map(has_tangent, tensors))


def _save_nothing(ctx: Any, output: Any, *arguments: Any) -> None:
    pass


def _refuse_derivative(refused: str, ctx: Any, *grads: Tensor) -> NoReturn:
    raise RuntimeError(f"rcnn_ops does not support {refused}")


def _refuse_device(device: str, problem: str, *arguments: Any) -> NoReturn:
    raise RuntimeError(f"rcnn_ops has no {device} kernels: {problem}")

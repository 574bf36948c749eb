"""Lends a result of our ops the second derivatives of a function in plain torch that equals it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class SecondDerivatives(torch.autograd.Function):
    """Hands a gradient to our op's backward pass, unless it is to be differentiated again."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], result: Tensor, *inputs: Tensor) -> Any:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad[2:]
        if not torch.is_grad_enabled():
            return None, grad, *[None] * len(needed)
        # Views tell the inputs apart where one is the other, or was computed from it.
        inputs = [one.view_as(one) for one in ctx.saved_tensors]
        wanted = [one for one, is_needed in zip(inputs, needed, strict=True) if is_needed]
        gradients = iter(
            torch.autograd.grad(
                ctx.function(*inputs), wanted, grad, create_graph=True, allow_unused=True
            )
        )
        return None, None, *[next(gradients) if is_needed else None for is_needed in needed]


def with_second_derivatives(
    result: Tensor, function: Callable[..., Tensor], arguments: dict[str, Any]
) -> Tensor:
    """`result`, which equals `function(**arguments)`, with the second derivatives of that."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
    options = {name: value for name, value in arguments.items() if name not in tensors}
    names = list(tensors)  # the graph must hold tensors only where autograd can free them

    def of_tensors(*inputs: Tensor) -> Tensor:
        return function(**dict(zip(names, inputs, strict=True)), **options)

    return SecondDerivatives.apply(of_tensors, result, *tensors.values())

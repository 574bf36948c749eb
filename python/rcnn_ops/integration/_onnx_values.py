"""Small pieces of ONNX graphs that the translations share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnxscript import ir
from onnxscript import opset18 as op

Value = Any  # a symbolic tensor of the graph being built

FLOAT, DOUBLE, INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64


def ints(*values: int) -> Value:
    return op.Constant(value_ints=list(values))


def like(value: float | Sequence[float], other: Value) -> Value:
    return op.CastLike(op.Constant(value=ir.tensor(np.array(value, np.float64))), other)


def columns(rows: Value, begin: int, end: int) -> Value:
    return op.Slice(rows, ints(begin), ints(end), ints(-1))


def wide_type(*arguments: Value) -> Any:
    """The type to compute in. Only an op's arguments know theirs while the graph is built."""
    return DOUBLE if any(argument.dtype == DOUBLE for argument in arguments) else FLOAT


def widen(*arguments: Value) -> list[Value]:
    return [op.Cast(argument, to=wide_type(*arguments)) for argument in arguments]


def true_indices(mask: Value) -> Value:
    return op.Squeeze(op.NonZero(mask), ints(0))


def area(size: Value) -> Value:
    return op.Mul(columns(size, 0, 1), columns(size, 1, 2))

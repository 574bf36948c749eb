import math

import torch
from torch import Tensor


def widen(*tensors: Tensor) -> list[Tensor]:
    """The tensors in float64 if any of them is, else in float32."""
    wide = any(tensor.dtype == torch.float64 for tensor in tensors)
    return [tensor.to(torch.float64 if wide else torch.float32) for tensor in tensors]


def exponential(values: Tensor) -> Tensor:
    """`exp`. In float32 it rounds as the kernels' does, so that results can be compared exactly."""
    if values.dtype == torch.float64:
        return values.exp()
    ln2_high = float.fromhex("0x1.62e4p-1")
    x = values.clamp(-110, 110)
    twos = (x.detach() * math.log2(math.e)).round()
    rest = (x - twos * ln2_high) - twos * (math.log(2) - ln2_high)
    tail = torch.zeros_like(rest)
    for power in range(7, 1, -1):
        tail = 1 / math.factorial(power) + rest * tail
    series = 1 + (rest + rest * rest * tail)
    return (series.double() * twos.double().exp2()).float()

from collections.abc import Sequence

import torch
from torch import Tensor

ImageSizes = Tensor | Sequence[Sequence[int]]
"""Each image's `(height, width)` before padding: a `[B, 2]` tensor, or pairs."""


def as_tensor(image_sizes: ImageSizes, device: torch.device) -> Tensor:
    if isinstance(image_sizes, Tensor):
        return image_sizes
    for size in image_sizes:
        if len(size) != 2:
            raise ValueError(f"image_sizes is {image_sizes}, expected (height, width) pairs")
    if len(image_sizes) == 0:
        return torch.empty((0, 2), dtype=torch.float32, device="cpu")
    if not torch.compiler.is_compiling():
        # The ops take them from the host without waiting for the device.
        return torch.tensor(image_sizes, dtype=torch.float32, device="cpu")
    # A compiler would fix sizes that it found in a constant.
    sides = [
        torch.full((), side, dtype=torch.float32, device=device)
        for size in image_sizes
        for side in size
    ]
    return torch.stack(sides).view(-1, 2)

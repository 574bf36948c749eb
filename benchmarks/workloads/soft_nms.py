from collections.abc import Iterator

from torch import Tensor

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from rcnn_ops import reference


def _inputs() -> tuple[Tensor, Tensor]:
    return inputs.clustered(1000), inputs.distinct_scores(1000)


def cases() -> Iterator[Case]:
    # Only mmcv has a kernel for it, which `benchmarks.mmcv` times.
    both = rcnn_ops.soft_nms, reference.soft_nms
    yield Case("Soft-NMS, 1,000 boxes", _inputs, *both, peer_name=None)

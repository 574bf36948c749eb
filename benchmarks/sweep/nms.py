from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import rcnn_ops
from benchmarks import inputs
from benchmarks.harness import Case
from benchmarks.sweep import op_case


def _disjoint(count: int) -> Tensor:
    corners = torch.stack([torch.arange(count) % 100, torch.arange(count) // 100], 1) * 10.0
    return torch.cat([corners, corners + 9], 1)


def _nms_inputs(make: Callable[[int], Tensor], count: int, groups: int = 0) -> tuple[Any, ...]:
    boxes = make(count).round()
    ids = [torch.randint(groups, (count,))] if groups else []
    return boxes, inputs.distinct_scores(count).to(boxes), *ids, 0.5


def _tenfold(count: int) -> Case:
    """No peer finishes at this size, so ten calls on a tenth of it stand in: 1x is linear."""

    def make() -> tuple[Any, ...]:
        return tuple(
            _nms_inputs(partial(inputs.scattered, extent=45 * n**0.5), n)
            for n in (count, count // 10)
        )

    return Case(
        f"NMS, {count:,} scattered boxes",
        make,
        lambda large, _: rcnn_ops.nms(*large),
        lambda _, small: [rcnn_ops.nms(*small) for _ in range(10)],
        gpu_target=None,
        check=lambda ours, tenths: torch.testing.assert_close(
            len(ours), sum(map(len, tenths)), rtol=0.01, atol=0
        ),
        peer_name="ours on a tenth, ten times",
    )


def cases() -> Iterator[Case]:
    kinds: dict[str, Callable[[int], Tensor]] = {
        "identical": lambda count: inputs.objects(1).repeat(count, 1),
        "disjoint": _disjoint,
        "4 to 4,000 px": inputs.mixed_sizes,
        "float64": lambda count: inputs.clustered(count).double(),
    }
    for count in (1, 10):
        yield op_case(f"NMS, {count} boxes", "nms", partial(_nms_inputs, inputs.clustered, count))
    for kind, make in kinds.items():
        for count in (300, 10_000):
            yield op_case(f"NMS, {count:,} boxes, {kind}", "nms", partial(_nms_inputs, make, count))
    yield op_case(
        "NMS, 1,000,000 boxes, identical", "nms", partial(_nms_inputs, kinds["identical"], 10**6)
    )
    for count, groups in ((30, 5), (5000, 1), (5000, 1203), (100_000, 1203)):
        make_grouped = partial(_nms_inputs, inputs.clustered, count, groups)
        yield op_case(
            f"Batched NMS, {count:,} boxes, {groups:,} groups", "batched_nms", make_grouped
        )
    yield _tenfold(100_000)
    yield _tenfold(1_000_000)

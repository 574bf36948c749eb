"""A compiled mmcv beside `patch_mmcv()`, on the CPU: ops through `mmcv.ops`, then whole models."""

import argparse
import functools
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import rcnn_ops
from benchmarks import inputs, openmmlab_models, rotated_inputs
from benchmarks.checks import assert_close

Row = tuple[str, Callable[[], Any]]

_MODELS = ["Faster R-CNN", "Mask R-CNN", "RetinaNet", "Oriented R-CNN"]
_IMAGE_SIZE = 384, 512  # about mmdetection's smallest; it keeps the run to minutes


def _in_radians(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :4], -boxes[:, 4:].deg2rad()], 1)


def _pooling_rows(name: str, layer: torch.nn.Module, rois: Tensor) -> Iterator[Row]:
    features = torch.randn(1, 256, *inputs.GRIDS[2])
    trained, grad = features.clone().requires_grad_(), torch.randn(len(rois), 256, 7, 7)
    yield f"`{name}`, {len(rois)} RoIs x 256 channels", lambda: layer(features, rois)
    yield "with its backward pass", lambda: torch.autograd.grad(layer(trained, rois), trained, grad)


def op_rows() -> Iterator[Row]:
    from mmcv import ops

    boxes, scores = inputs.clustered(5000), inputs.distinct_scores(5000)
    classes, options = torch.randint(80, (5000,)), {"type": "nms", "iou_threshold": 0.5}
    yield "`nms`, 5,000 boxes", lambda: ops.nms(boxes, scores, 0.7)
    yield "`batched_nms`, 80 classes", lambda: ops.batched_nms(boxes, scores, classes, options)
    yield "`soft_nms`, 2,000 boxes", lambda: ops.soft_nms(boxes[:2000], scores[:2000])
    yield "`bbox_overlaps`, 5,000 x 100", lambda: ops.bbox_overlaps(boxes, boxes[:100])
    yield from _pooling_rows("RoIAlign", ops.RoIAlign(7, 1 / 16), inputs.rois(512))
    turned = _in_radians(rotated_inputs.clustered(2000))
    others = _in_radians(rotated_inputs.objects(50))
    yield "`box_iou_rotated`, 2,000 x 50", lambda: ops.box_iou_rotated(turned, others)
    yield "`nms_rotated`, 2,000 boxes", lambda: ops.nms_rotated(turned, scores[:2000], 0.1)
    layer = ops.RoIAlignRotated(7, 1 / 16, 2, clockwise=True)
    yield from _pooling_rows("RoIAlignRotated", layer, torch.constant_pad_nd(turned[:512], [1, 0]))


def _scores(model: Any, batch: dict[str, Any]) -> Tensor:
    """Rounding can swap detections whose scores are nearly equal, so boxes are not compared."""
    return openmmlab_models.predict(model, batch).scores[:100]


def model_rows(only: str) -> Iterator[Row]:
    for name in _MODELS:
        if re.search(only, name):
            built = openmmlab_models.build(name, *_IMAGE_SIZE)
            yield f"{name}, prediction", functools.partial(_scores, *built)
            yield (
                f"{name}, training step",
                functools.partial(openmmlab_models.training_step, *built),
            )


def _turn(run: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the least time of the calls that fit in 0.1 s, or of one."""
    times: list[float] = []
    while sum(times) < 0.1:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return result, min(times)


def _compare(name: str, run: Callable[[], Any], rounds: int) -> str:
    their_times, our_times = [], []
    for _ in range(rounds):
        theirs, seconds = _turn(run)
        their_times.append(seconds)
        with rcnn_ops.patch_mmcv():
            ours, seconds = _turn(run)
        our_times.append(seconds)
        assert_close(ours, theirs)
    before, after = min(their_times) * 1000, min(our_times) * 1000
    return f"| {name} | {before:,.2f} | {after:,.2f} | {before / after:.1f}x |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mmcv", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the least time counts (default 3)")
    parser.add_argument("--models", default="", metavar="REGEX", help="only those that match")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Work | mmcv, ms | Patched, ms | Times faster |\n|---|--:|--:|--:|")
    for rows in (op_rows(), model_rows(options.models)):
        for name, run in rows:
            print(_compare(name, run, options.rounds), flush=True)


if __name__ == "__main__":
    main()

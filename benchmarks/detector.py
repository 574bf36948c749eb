"""Times whole-model inference with fasterrcnn_resnet50_fpn's weights, beside torchvision's own."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision

import rcnn_ops
from benchmarks import harness, inputs, report
from rcnn_ops.models import FasterRCNN, GraphedDetector


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detector", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    device = torch.device(options.device)

    # Random weights do the same work. Frozen norms are what the trained model has.
    torch.manual_seed(0)
    network = torchvision.models.resnet50(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    for name, buffer in network.named_buffers():
        if name.endswith("bn3.weight"):
            buffer.fill_(0.1)  # keeps activations in range
    backbone = torchvision.models.detection.backbone_utils._resnet_fpn_extractor(network, 3)
    original = (
        torchvision.models.detection.FasterRCNN(backbone, 91, box_score_thresh=0.013)
        .to(device)
        .eval()
    )
    images = [torch.rand(3, inputs.HEIGHT, 1333, device=device)]

    models: dict[str, Callable[[Any], Any]] = {
        "torchvision, float32": original,
        "`accelerate`, float32": rcnn_ops.accelerate(copy.deepcopy(original)),
    }
    for precision in ("float32", "bfloat16"):
        models[f"`from_torchvision`, {precision}"] = model = FasterRCNN.from_torchvision(original)
        model.precision = precision
        if device.type == "cuda":
            models[f"`GraphedDetector`, {precision}"] = GraphedDetector(model)
    with torch.no_grad():
        best = [models[name](images)[0]["scores"][:10] for name in models if "float32" in name]
        torch.testing.assert_close(best, [best[0]] * len(best), rtol=1e-2, atol=0)
        calls: list[list[Callable[[], Any]]] = [[partial(run, images)] for run in models.values()]
        timings = harness.time_in_turns(calls, device, options.rounds)

    print(report.describe_machine(device, harness.measure_bandwidth(device)))
    print("\n| Model | Time per image | Ratio |\n|---|--:|--:|")
    for name, timing in zip(models, timings, strict=True):
        time = f"{timing.median * 1e3:,.1f} ms ±{timing.spread / 2:.0%}"
        print(f"| {name} | {time} | {timings[0].median / timing.median:.2f}x |")


if __name__ == "__main__":
    main()

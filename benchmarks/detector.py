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

Detect = Callable[[Any], Any]

_SCORES_WITHIN = {"float32": 0.01, "bfloat16": 0.05}


def _in_precision(model: Any, precision: str) -> Detect:
    def detect(images: list[torch.Tensor]) -> Any:
        with torch.autocast(images[0].device.type, torch.bfloat16, precision == "bfloat16"):
            return model(images)

    return detect


def _contenders(original: Any, precision: str, device: torch.device) -> dict[str, Detect]:
    channels_last = copy.deepcopy(original).to(memory_format=torch.channels_last)
    ours = FasterRCNN.from_torchvision(original)
    ours.precision = precision
    models: dict[str, Detect] = {
        "torchvision": _in_precision(original, precision),
        "torchvision, channels-last": _in_precision(channels_last, precision),
        "`accelerate`, channels-last": _in_precision(
            rcnn_ops.accelerate(copy.deepcopy(channels_last)), precision
        ),
        "`from_torchvision`": ours,
    }
    return (
        models | {"`GraphedDetector`": GraphedDetector(ours)} if device.type == "cuda" else models
    )


def _best_scores(detect: Detect, images: list[torch.Tensor]) -> torch.Tensor:
    """Random weights give nearly equal scores, so rounding decides which boxes have them."""
    return detect(images)[0]["scores"][:10].float()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detector", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precision", nargs="+", choices=_SCORES_WITHIN, default=_SCORES_WITHIN)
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

    print(report.describe_machine(device, harness.measure_bandwidth(device)))
    print("\n| Model | Precision | Time per image | Ratio |\n|---|---|--:|--:|")
    torch.set_grad_enabled(False)
    expected = _best_scores(original, images)
    for precision in options.precision:
        models = _contenders(original, precision, device)
        for detect in models.values():
            scores = _best_scores(detect, images)
            torch.testing.assert_close(scores, expected, rtol=_SCORES_WITHIN[precision], atol=0)
        calls: list[list[Callable[[], Any]]] = [[partial(run, images)] for run in models.values()]
        timings = dict(
            zip(models, harness.time_in_turns(calls, device, options.rounds), strict=True)
        )
        peer = min(timing.median for name, timing in timings.items() if name.startswith("torch"))
        for name, timing in timings.items():
            time = f"{timing.median * 1e3:,.1f} ms ±{timing.spread / 2:.0%}"
            print(f"| {name} | {precision} | {time} | {peer / timing.median:.2f}x |")


if __name__ == "__main__":
    main()

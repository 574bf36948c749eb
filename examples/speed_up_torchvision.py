"""Runs torchvision's Faster R-CNN on a folder of photos: as it is, patched, and accelerated.

Shows that detections, losses and gradients agree, which kernels ran, and the time saved.

    python examples/speed_up_torchvision.py PHOTOS [--weights DEFAULT]
"""

import argparse
import contextlib
import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import rcnn_ops

MODELS = [
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
]


def read_photos(folder: Path, count: int, device: str) -> list[Tensor]:
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise SystemExit(f"{folder} holds no JPEG or PNG files")
    photos = [torchvision.io.decode_image(str(path), mode="RGB") for path in paths[:count]]
    return [photo.to(device) / torch.iinfo(photo.dtype).max for photo in photos]


def make_model(name: str, weights: str | None, photos: list[Tensor]) -> Any:
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights=weights, weights_backbone=None)
    model.to(photos[0].device)
    if weights is None:
        # Random weights give useful scores only with true batch statistics and a bolder head.
        for layer in model.backbone.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad():
            model.backbone.train()(model.transform(photos)[0].tensors)
            model.roi_heads.box_predictor.cls_score.weight *= 10
    return model


def detect(model: Any, photos: list[Tensor], _: Any = None) -> list[dict[str, Tensor]]:
    with torch.no_grad():
        return model.eval()(photos)


def train_step(model: Any, photos: list[Tensor], targets: Any) -> dict[str, Tensor]:
    torch.manual_seed(0)
    model.train().zero_grad()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()  # so that one step does not change the next
    losses = model(photos, targets)
    torch.stack(list(losses.values())).sum().backward()
    gradient = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    return {name: loss.detach() for name, loss in losses.items()} | {"gradient": gradient}


def in_box_order(_: nn.Module, __: Any, output: Any) -> Any:
    """Orders proposals by position, so that every variant draws the same training samples.

    torchvision ranks proposals whose probabilities round to the same number in no fixed order.
    """
    proposals, losses = output
    mix = proposals[0].new_tensor([1, 2**0.5, 3**0.5, 5**0.5], dtype=torch.float64)
    return [boxes[(boxes.double() @ mix).argsort()] for boxes in proposals], losses


def compare(found: Any, expected: Any, step: Any, expected_step: Any) -> str:
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-2)
    errors = {name: (step[name] - x).norm() / x.norm() for name, x in expected_step.items()}
    gradient_error, loss_error = errors.pop("gradient"), max(errors.values())
    assert loss_error < 1e-3, f"losses differ: {step} and {expected_step}"
    assert gradient_error < 1e-2, f"gradients differ by {gradient_error:.1e}"
    count = sum(len(one["boxes"]) for one in found)
    closeness = f"losses within {loss_error:.0e}, gradient within {gradient_error:.0e}"
    return f"the same {count} detections; {closeness}"


def seconds(run: Callable[..., Any], *arguments: Any) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    run(*arguments)
    wait()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="a folder, searched recursively")
    parser.add_argument("--model", choices=MODELS, default=MODELS[0])
    parser.add_argument(
        "--weights", help="DEFAULT downloads torchvision's; otherwise they are random"
    )
    parser.add_argument("--batch", type=int, default=1, help="how many photos to use")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each variant")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # it would magnify differences in the last bit

    photos = read_photos(
        options.photos, options.batch, "cuda" if torch.cuda.is_available() else "cpu"
    )
    model = make_model(options.model, options.weights, photos)
    # The model's best detections stand in for labels.
    targets = [
        {key: one[key][:10].clone() for key in ("boxes", "labels")} for one in detect(model, photos)
    ]
    model.rpn.register_forward_hook(in_box_order)
    variants: dict[str, tuple[Any, Callable[[], Any]]] = {
        "torchvision": (model, contextlib.nullcontext),
        "patch_torchvision()": (model, rcnn_ops.patch_torchvision),
        "accelerate(model)": (rcnn_ops.accelerate(copy.deepcopy(model)), contextlib.nullcontext),
    }

    expected = detect(model, photos), train_step(model, photos, targets)
    for name, (variant, context) in list(variants.items())[1:]:
        with (
            context(),
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        ):
            found, step = detect(variant, photos), train_step(variant, photos, targets)
        keys = {event.key.replace("::_", "::") for event in profile.key_averages()}
        print(f"{name}: {compare(found, expected[0], step, expected[1])}")
        print(
            "  kernels:", *sorted(k for k in keys if k.startswith(("rcnn_ops::", "torchvision::")))
        )

    for title, run in (("inference", detect), ("training step", train_step)):
        times: dict[str, list[float]] = {name: [] for name in variants}
        for _ in range(options.rounds):
            for name, (variant, context) in variants.items():
                with context():
                    times[name].append(seconds(run, variant, photos, targets))
        before = statistics.median(times["torchvision"])
        for name, median in ((name, statistics.median(own)) for name, own in times.items()):
            print(f"{title:14} {name:20} {median * 1000:7.1f} ms  {before / median:.2f}x")


if __name__ == "__main__":
    main()

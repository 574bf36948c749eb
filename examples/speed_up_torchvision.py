"""Runs torchvision's detectors on a folder of photos: as they are, patched, and accelerated.

Shows that detections, losses and gradients agree, which kernels ran, and the time saved.

    python examples/speed_up_torchvision.py PHOTOS [--model NAME ...] [--weights DEFAULT]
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
from torchvision.models.detection import FCOS
from torchvision.models.detection.ssd import SSD

import rcnn_ops

MODELS = [
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
    "maskrcnn_resnet50_fpn",
    "retinanet_resnet50_fpn",
    "retinanet_resnet50_fpn_v2",
    "fcos_resnet50_fpn",
    "ssd300_vgg16",
    "ssdlite320_mobilenet_v3_large",
]


def read_photos(folder: Path, count: int, device: str) -> list[Tensor]:
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not paths:
        raise SystemExit(f"{folder} holds no JPEG or PNG files")
    photos = [torchvision.io.decode_image(str(path), mode="RGB") for path in paths[:count]]
    return [photo.to(device) / torch.iinfo(photo.dtype).max for photo in photos]


def spread_outputs(module: nn.Module, deviation: float, mean: float = 0) -> None:
    """Rescales the module's last convolution, by its next output."""
    layer: Any = [one for one in module.modules() if isinstance(one, nn.Conv2d)][-1]

    def rescale(_: nn.Module, __: Any, output: Tensor) -> None:
        layer.weight *= deviation / (output - layer.bias[:, None, None]).std()
        layer.bias.fill_(mean)
        handle.remove()

    handle = layer.register_forward_hook(rescale)


def make_lifelike(model: Any, photos: list[Tensor]) -> None:
    """Random weights give varied scores only with true batch statistics and a bolder head."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    images = model.train().transform(photos)[0].tensors
    if hasattr(model, "roi_heads"):
        model.backbone(images)
        model.roi_heads.box_predictor.cls_score.weight *= 10
        return
    classifier, regressor = model.head.classification_head, model.head.regression_head
    if isinstance(model, SSD):
        # Its last map has one cell, so statistics take several images.
        images = torch.cat([images.flip(axes) for axes in ([], [1], [2], [3], [1, 2], [2, 3])])
        for scores, deltas in zip(classifier.module_list, regressor.module_list, strict=True):
            spread_outputs(scores, 1.5)
            spread_outputs(deltas, 1)
    else:
        spread_outputs(classifier.cls_logits, 2)
        spread_outputs(regressor.bbox_reg, 0.3, mean=2 if isinstance(model, FCOS) else 0)
    features = list(model.backbone(images).values())
    model.head(features)
    if isinstance(model, SSD):
        for name, parameter in classifier.named_parameters():
            if name.endswith("bias") and len(parameter) % classifier.num_columns == 0:
                parameter[:: classifier.num_columns] = 8  # most anchors are 95% background
    else:  # a few thousand scores pass the threshold
        logits = classifier(features).flatten(1)
        classifier.cls_logits.bias -= 2.5 + logits.topk(3000).values[:, -1].mean()


def make_model(name: str, weights: str | None, size: int | None, photos: list[Tensor]) -> Any:
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights=weights, weights_backbone=None)
    model.to(photos[0].device)
    if size is not None:
        model.transform.min_size = (size,)  # SSD's fixed size comes first
    if weights is None:
        with torch.no_grad():
            make_lifelike(model, photos)
    return model


def as_target(found: dict[str, Tensor]) -> dict[str, Tensor]:
    """The model's best detections stand in for labels."""
    best = (found["boxes"][:, 2:] > found["boxes"][:, :2]).all(1).nonzero()[:10, 0]
    target = {key: found[key][best] for key in ("boxes", "labels")}
    if "masks" in found:
        target["masks"] = (found["masks"][best, 0] > 0.5).byte()
    return target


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


def position(boxes: Tensor) -> Tensor:
    """A number that tells boxes apart."""
    return boxes.double() @ boxes.new_tensor([1, 2**0.5, 3**0.5, 5**0.5], dtype=torch.float64)


def in_box_order(_: nn.Module, __: Any, output: Any) -> Any:
    """Orders proposals by position, so that every variant draws the same training samples.

    torchvision ranks proposals whose probabilities round to the same number in no fixed order.
    """
    proposals, losses = output
    return [boxes[position(boxes).argsort()] for boxes in proposals], losses


def check_detections(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    torch.testing.assert_close(found["scores"], expected["scores"], rtol=1e-4, atol=1e-6)
    # Scores that round alike rank in no fixed order.
    orders = [(position(x["boxes"]) + 1e6 * x["labels"]).argsort() for x in (found, expected)]
    for key in expected:
        ours, theirs = found[key][orders[0]], expected[key][orders[1]]
        if key == "masks":  # a box's last bit can move its mask's edge by a pixel
            assert (ours - theirs).abs().sum() <= 1e-3 * theirs.sum(), "masks differ"
        else:
            torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-2 * (key == "boxes"))


def compare(found: Any, expected: Any, step: Any, expected_step: Any) -> str:
    for pair in zip(found, expected, strict=True):
        check_detections(*pair)
    errors = {name: (step[name] - x).norm() / x.norm() for name, x in expected_step.items()}
    gradient_error, loss_error = errors.pop("gradient"), max(errors.values())
    assert loss_error < 1e-3, f"losses differ: {step} and {expected_step}"
    assert gradient_error < 1e-2, f"gradients differ by {gradient_error:.1e}"
    scores = torch.cat([one["scores"] for one in found])
    assert len(scores) > 0, "nothing was detected"
    spread = f"scoring {scores.min():.2f} to {scores.max():.2f}"
    closeness = f"losses within {loss_error:.0e}, gradient within {gradient_error:.0e}"
    return f"the same {len(scores)} detections, {spread}; {closeness}"


def seconds(run: Callable[..., Any], *arguments: Any) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    run(*arguments)
    wait()
    return time.perf_counter() - start


def check_and_time(model: Any, photos: list[Tensor], rounds: int) -> list[str]:
    """Prints the checks, and returns the table's cells for inference and for training."""
    expected = detect(model, photos)
    targets = [as_target(one) for one in expected]
    if hasattr(model, "rpn"):
        model.rpn.register_forward_hook(in_box_order)
    variants: dict[str, tuple[Any, Callable[[], Any]]] = {
        "torchvision": (model, contextlib.nullcontext),
        "patch_torchvision()": (model, rcnn_ops.patch_torchvision),
        "accelerate(model)": (rcnn_ops.accelerate(copy.deepcopy(model)), contextlib.nullcontext),
    }

    expected_step = train_step(model, photos, targets)
    for name, (variant, context) in list(variants.items())[1:]:
        with (
            context(),
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        ):
            found, step = detect(variant, photos), train_step(variant, photos, targets)
        keys = {event.key.replace("::_", "::") for event in profile.key_averages()}
        print(f"{name}: {compare(found, expected, step, expected_step)}")
        print(
            "  kernels:", *sorted(k for k in keys if k.startswith(("rcnn_ops::", "torchvision::")))
        )

    rows = []
    for title, run in (("inference", detect), ("training step", train_step)):
        times: dict[str, list[float]] = {name: [] for name in variants}
        while len(times["torchvision"]) < rounds or sum(times["torchvision"]) < 0.3 * rounds:
            for name, (variant, context) in variants.items():
                with context():
                    times[name].append(seconds(run, variant, photos, targets))
        before, patched, accelerated = map(statistics.median, times.values())
        gains = f"{before / patched:.2f}x | {before / accelerated:.2f}x"
        rows.append(f"{title} | {before * 1000:,.0f} ms | {gains}")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="a folder, searched recursively")
    parser.add_argument("--model", choices=MODELS, nargs="+", default=MODELS[:1])
    parser.add_argument(
        "--weights", help="DEFAULT downloads torchvision's; otherwise they are random"
    )
    parser.add_argument("--batch", type=int, default=1, help="how many photos to use")
    parser.add_argument("--size", type=int, help="the shorter side that photos are resized to")
    parser.add_argument("--rounds", type=int, default=3, help="the fewest timed runs of a variant")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # it would magnify differences in the last bit

    photos = read_photos(
        options.photos, options.batch, "cuda" if torch.cuda.is_available() else "cpu"
    )
    table = [
        "| Model | Work | torchvision | `patch_torchvision()` | `accelerate` |",
        "|---|---|--:|--:|--:|",
    ]
    for name in options.model:
        print(name)
        model = make_model(name, options.weights, options.size, photos)
        table += [f"| `{name}` | {row} |" for row in check_and_time(model, photos, options.rounds)]
    print("", *table, sep="\n")


if __name__ == "__main__":
    main()

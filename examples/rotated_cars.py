"""Takes rotated boxes through a detector's last steps, on an image with DOTA labels.

Jitters each label into several guesses, pulls them back by gradient descent on the IoU, removes the
duplicates with NMS, cuts the objects out upright with RoIAlign, and draws the result.

    python examples/rotated_cars.py IMAGE LABELS [--out cars.png]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

import rcnn_ops

GUESSES_PER_OBJECT, STEPS = 8, 100
CROP_HEIGHT, CROP_WIDTH = 32, 64


def read_labels(path: Path) -> Tensor:
    """`[N, 5]` boxes as "cxcywhr", from lines of `x1 y1 ... x4 y4 class difficulty`."""
    rows = [line.split() for line in path.read_text().splitlines()]
    corners = [[float(number) for number in row[:8]] for row in rows if len(row) >= 9]
    return rcnn_ops.box_convert(torch.tensor(corners).view(-1, 8), "xyxyxyxy", "cxcywhr")


def jitter(boxes: Tensor) -> Tensor:
    centres, sizes, degrees = boxes.split([2, 2, 1], 1)
    centres = centres + 0.15 * sizes.amin(1, keepdim=True) * torch.randn_like(centres)
    sizes = sizes * (0.15 * torch.randn_like(sizes)).exp()
    return torch.cat([centres, sizes, degrees + 15 * torch.randn_like(degrees)], 1)


def best_iou(guesses: Tensor, labels: Tensor) -> Tensor:
    return rcnn_ops.box_iou(guesses, labels, "cxcywhr").amax(1)


def pull_back(guesses: Tensor, labels: Tensor) -> Tensor:
    guesses = guesses.clone().requires_grad_()
    optimiser = torch.optim.Adam([guesses], lr=1.5)  # pixels and degrees
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        (1 - best_iou(guesses, labels)).sum().backward()
        optimiser.step()
        schedule.step()
    return guesses.detach()


def cut_out(image: Image.Image, boxes: Tensor) -> list[Image.Image]:
    """Each box's content, with its long side level."""
    turned = boxes[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90])
    level = torch.where(boxes[:, 2:3] < boxes[:, 3:4], turned, boxes)
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float()
    crops = rcnn_ops.roi_align_rotated(pixels, [level], (CROP_HEIGHT, CROP_WIDTH))
    return [Image.fromarray(crop.permute(1, 2, 0).round().byte().numpy()) for crop in crops]


def outlined(image: Image.Image, boxes: Tensor, colour: str) -> Image.Image:
    copy = image.copy()
    for corners in rcnn_ops.box_convert(boxes, "cxcywhr", "xyxyxyxy").tolist():
        ImageDraw.Draw(copy).polygon(corners, outline=colour)
    return copy


def draw(image: Image.Image, guesses: Tensor, kept: Tensor) -> Image.Image:
    """The guesses on the left, the kept boxes on the right, and their crops below."""
    per_row = max(1, 2 * image.width // CROP_WIDTH)
    rows = -(-len(kept) // per_row)
    sheet = Image.new("RGB", (2 * image.width, image.height + rows * CROP_HEIGHT))
    sheet.paste(outlined(image, guesses, "orange"))
    sheet.paste(outlined(image, kept, "lime"), (image.width, 0))
    for i, crop in enumerate(cut_out(image, kept)):
        row, column = divmod(i, per_row)
        sheet.paste(crop, (column * CROP_WIDTH, image.height + row * CROP_HEIGHT))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("labels", type=Path, help="the image's text file, in DOTA's format")
    parser.add_argument("--out", type=Path, default=Path("cars.png"))
    options = parser.parse_args()
    labels = read_labels(options.labels)
    if len(labels) == 0:
        parser.error(f"{options.labels} has no line of four corners and a class")

    torch.manual_seed(0)
    guesses = jitter(labels.repeat(GUESSES_PER_OBJECT, 1))
    before = best_iou(guesses, labels).mean()
    print(f"{len(guesses)} guesses at {len(labels)} objects: mean IoU {before:.3f}")
    refined = pull_back(guesses, labels)
    scores = best_iou(refined, labels)
    print(f"after gradient descent: mean IoU {scores.mean():.3f}")
    kept = rcnn_ops.nms(refined, scores, 0.5, fmt="cxcywhr")
    print(f"after NMS: {len(kept)} boxes, least IoU {scores[kept].min():.3f}")
    draw(Image.open(options.image).convert("RGB"), guesses, refined[kept]).save(options.out)
    print(f"drawn in {options.out}")


if __name__ == "__main__":
    main()

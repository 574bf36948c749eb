"""Charts and annotated pictures. Class names are drawn as they are, never as markup."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import colors, font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rcnn_ops.engine.metrics import Curve
from rcnn_ops.engine.text import drawable
from rcnn_ops.files import written_atomically

_MOST_IN_A_LEGEND = 30
_LONGEST_CAPTION = 40  # characters: a longer legend leaves no room for the axes


def _plot(
    curves: Sequence[tuple[Any, Any]],
    captions: Sequence[tuple[str, str | None]],
    path: Path,
    **axes_settings: Any,
) -> None:
    """`captions` are the legend's texts, each with its font's file."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(x, y)[0] for x, y in curves]
    axes.set(**axes_settings)
    axes.grid(alpha=0.3)
    if captions:
        legend = figure.legend(
            lines, ["name"] * len(lines), loc="outside right upper", fontsize="small"
        )
        for text, (caption, font) in zip(legend.get_texts(), captions, strict=True):
            properties = font_manager.FontProperties(fname=font, size="small")
            text.set(text=caption, fontproperties=properties, parse_math=False, usetex=False)
    with written_atomically(path) as temporary:
        figure.savefig(temporary, dpi=110, format=path.suffix[1:] or "png")


def plot_losses(log: list[dict[str, float]], path: Path) -> None:
    names = [name for entry in log[:1] for name in entry if name.startswith("loss")]
    steps = [entry["step"] for entry in log]
    curves = [(steps, [entry.get(name) for entry in log]) for name in names]
    captions = [(name, None) for name in names]
    _plot(curves, captions, path, xlabel="step", ylabel="loss", yscale="log")


def plot_precision_recall(curves: dict[int, Curve], class_names: Sequence[str], path: Path) -> None:
    captions = []
    for label, curve in curves.items() if len(curves) <= _MOST_IN_A_LEGEND else ():
        name, font = drawable(class_names[label - 1], label)
        if len(name) > _LONGEST_CAPTION:
            name = f"#{label} {name[:_LONGEST_CAPTION]}..."
        captions.append((f"{name}: {curve.all_point():.3f}", font))
    axes = {"xlabel": "recall", "ylabel": "precision at IoU 0.5", "xlim": (0, 1), "ylim": (0, 1.02)}
    _plot(list(curves.values()), captions, path, **axes)


def draw_detections(
    pixels: Tensor, found: dict[str, Tensor], class_names: Sequence[str], least_score: float
) -> Image.Image:
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    unit = max(round(max(picture.size) / 500), 1)
    load_font = functools.cache(lambda file: ImageFont.truetype(file, 10 * unit))
    pen, palette = ImageDraw.Draw(picture), list(colors.TABLEAU_COLORS.values())
    rows = zip(*(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True)
    for box, label, score in reversed([row for row in rows if row[2] >= least_score]):
        colour = palette[(label - 1) % len(palette)]
        name, font_file = drawable(class_names[label - 1], label)
        caption, font = f"{name}: {score:.0%}", load_font(font_file)
        corner = box[0], max(box[1] - 12 * unit, 0)
        pen.rectangle(box, outline=colour, width=unit)
        corner = min(corner[0], picture.width - pen.textbbox((0, 0), caption, font)[2]), corner[1]
        pen.rectangle(pen.textbbox(corner, caption, font), fill=colour, outline=colour)
        pen.text(corner, caption, "white", font)
    return picture

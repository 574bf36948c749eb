"""Charts and annotated pictures. Class names are drawn as they are, never as markup."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import colors, font_manager
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from rcnn_ops.files import written_atomically

_MOST_IN_A_LEGEND = 30


def _plot(curves: Sequence[tuple[str, Any, Any]], path: Path, **axes_settings: Any) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(x, y)[0] for _, x, y in curves]
    axes.set(**axes_settings)
    axes.grid(alpha=0.3)
    if 0 < len(curves) <= _MOST_IN_A_LEGEND:
        legend = figure.legend(
            lines, ["name"] * len(lines), loc="outside right upper", fontsize="small"
        )
        for text, (name, _, _) in zip(legend.get_texts(), curves, strict=True):
            text.set(text=name, parse_math=False)
    with written_atomically(path) as temporary:
        figure.savefig(temporary, dpi=110)


def plot_losses(log: list[dict[str, float]], path: Path) -> None:
    names = [name for entry in log[:1] for name in entry if name.startswith("loss")]
    steps = [entry["step"] for entry in log]
    curves = [(name, steps, [entry[name] for entry in log]) for name in names]
    _plot(curves, path, xlabel="step", ylabel="loss", yscale="log")


def plot_precision_recall(curves: Sequence[tuple[str, Any, Any]], path: Path) -> None:
    _plot(curves, path, xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))


def draw_detections(
    pixels: Tensor, found: dict[str, Tensor], class_names: Sequence[str], least_score: float
) -> Image.Image:
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    unit = max(round(max(picture.size) / 500), 1)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 10 * unit)
    pen, palette = ImageDraw.Draw(picture), list(colors.TABLEAU_COLORS.values())
    rows = zip(*(found[key].tolist() for key in ("boxes", "labels", "scores")), strict=True)
    for box, label, score in reversed([row for row in rows if row[2] >= least_score]):
        colour = palette[(label - 1) % len(palette)]
        caption, corner = (
            f"{class_names[label - 1]}: {score:.0%}",
            (box[0], max(box[1] - 12 * unit, 0)),
        )
        pen.rectangle(box, outline=colour, width=unit)
        corner = min(corner[0], picture.width - pen.textbbox((0, 0), caption, font)[2]), corner[1]
        pen.rectangle(pen.textbbox(corner, caption, font), fill=colour, outline=colour)
        pen.text(corner, caption, "white", font)
    return picture

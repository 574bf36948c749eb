"""Charts. Class names are drawn as they are, never as markup."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from rcnn_ops.engine.fonts import drawable
from rcnn_ops.engine.metrics import Curve
from rcnn_ops.engine.mistakes import Confusion
from rcnn_ops.files import written_atomically

_MOST_IN_A_LEGEND = 30
_LONGEST_CAPTION = 40  # characters: a longer legend leaves no room for the axes


def _caption(class_names: Sequence[str], label: int) -> tuple[str, str]:
    """With its font's file."""
    name, font = drawable(class_names[label - 1], label)
    return f"#{label} {name[:_LONGEST_CAPTION]}..." if len(name) > _LONGEST_CAPTION else name, font


def _as_plain_text(text: Text, caption: str, font: str | None) -> None:
    properties = font_manager.FontProperties(fname=font, size="small")
    text.set(text=caption, fontproperties=properties, parse_math=False, usetex=False)


def _save(figure: Figure, path: Path) -> None:
    with written_atomically(path) as temporary:
        figure.savefig(temporary, dpi=110, format=path.suffix[1:] or "png", bbox_inches="tight")


def _plot(
    curves: Sequence[tuple[Any, ...]],
    captions: Sequence[tuple[str, str | None]],
    path: Path,
    **axes_settings: Any,
) -> None:
    """`captions` are the legend's texts, each with its font's file."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(*curve)[0] for curve in curves]
    axes.set(**axes_settings)
    axes.grid(alpha=0.3)
    if captions:
        legend = figure.legend(
            lines, ["name"] * len(lines), loc="outside right upper", fontsize="small"
        )
        for text, caption in zip(legend.get_texts(), captions, strict=True):
            _as_plain_text(text, *caption)
    _save(figure, path)


def plot_losses(log: list[dict[str, float]], path: Path) -> None:
    names = [name for entry in log[:1] for name in entry if name.startswith("loss")]
    steps = [entry["step"] for entry in log]
    curves = [(steps, [entry.get(name) for entry in log]) for name in names]
    captions = [(name, None) for name in names]
    _plot(curves, captions, path, xlabel="step", ylabel="loss", yscale="log")


def plot_validation(log: list[dict[str, float]], path: Path) -> None:
    steps, names = [entry["step"] for entry in log], ("AP", "AP50")
    curves = [(steps, [entry[name] for entry in log], "o-") for name in names]
    captions = [(name, None) for name in names]
    _plot(curves, captions, path, xlabel="step", ylabel="validation score", ylim=(0, 1.02))


def plot_precision_recall(curves: dict[int, Curve], class_names: Sequence[str], path: Path) -> None:
    captions = []
    for label, curve in curves.items() if len(curves) <= _MOST_IN_A_LEGEND else ():
        name, font = _caption(class_names, label)
        captions.append((f"{name}: {curve.all_point():.3f}", font))
    axes = {"xlabel": "recall", "ylabel": "precision at IoU 0.5", "xlim": (0, 1), "ylim": (0, 1.02)}
    _plot(list(curves.values()), captions, path, **axes)


def plot_confusion(
    confusion: Confusion, class_names: Sequence[str], title: str, path: Path
) -> None:
    """Of many classes, those with the most mistakes."""
    mistakes: collections.Counter[int] = collections.Counter()
    for (truth, found), count in confusion.items():
        mistakes.update({truth: count, found: count} if truth != found else {truth: 0})
    del mistakes[0]
    labels = [*sorted(label for label, _ in mistakes.most_common(_MOST_IN_A_LEGEND)), 0]
    counts = np.array([[confusion[truth, found] for found in labels] for truth in labels])
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    figure = Figure(figsize=(2 + 0.45 * len(labels),) * 2)
    axes = figure.subplots()
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(
            column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8
        )
    for place, label in enumerate(labels):
        caption = _caption(class_names, label) if label else ("(none)", None)
        _as_plain_text(axes.text(-0.6, place, "", ha="right", va="center"), *caption)
        _as_plain_text(axes.text(place, -0.6, "", ha="center", va="bottom", rotation=90), *caption)
    axes.set(xticks=[], yticks=[], xlabel=f"rows: objects; columns: detections\n{title}")
    _save(figure, path)

"""An evaluation's scores as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from rcnn_ops.engine.text import columns, escaped

_WIDEST_MATRIX = 120  # columns of text; past this the commonest mistakes are listed
_MISTAKES_LISTED = 15
_NOTHING = "(none)"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *rest in rows:
        cells = [first + " " * (widths[0] - columns(first))]
        cells += [
            " " * (w - columns(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True)
        ]
        lines.append("  ".join(cells))
    return lines


def _confusion(entries: list[dict[str, Any]]) -> list[str]:
    def shown(name: str | None) -> str:
        return _NOTHING if name is None else escaped(name)

    counts = {(entry["object"], entry["detected"]): entry["count"] for entry in entries}
    mentioned = [truth for truth, _ in counts] + [found for _, found in counts]
    names = [*dict.fromkeys(name for name in mentioned if name is not None), None]
    if sum(columns(shown(name)) + 4 for name in names) <= _WIDEST_MATRIX:
        rows = [[shown(a), *(str(counts.get((a, b), ".")) for b in names)] for a in names]
        header = ["", *map(shown, names)]
        return [
            "Objects by row, and what they were detected as by column:",
            *_table([header, *rows]),
        ]
    wrong = sorted((pair for pair in counts if pair[0] != pair[1]), key=lambda pair: -counts[pair])
    rows = [[shown(a), shown(b), str(counts[a, b])] for a, b in wrong[:_MISTAKES_LISTED]]
    return ["The commonest mistakes:", *_table([["object", "detected as", "times"], *rows])]


def scores_as_text(scores: dict[str, Any]) -> str:
    keys = "AP", "VOC_all_point", "VOC_11_point"
    by_class = [
        [escaped(name), *(f"{own[key]:.3f}" for key in keys)]
        for name, own in [*scores["classes"].items(), ("(mean)", scores)]
    ]
    lines = [
        "  ".join(f"{key} {scores[key]:.3f}" for key in ("AP", "AP50", "AP75")),
        *_table([["", "AP", "VOC all-point", "VOC 11-point"], *by_class]),
        "",
        f"The best F1 is {scores['F1']:.3f}, at --threshold {scores['best_threshold']:.3f}: "
        f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}",
        *_confusion(scores["confusion"]),
    ]
    if worst := scores["worst_images"]:
        rows = [[escaped(x["file_name"]), str(x["missed"]), str(x["wrong"])] for x in worst]
        lines += ["", *_table([["The worst images", "missed", "wrong"], *rows])]
    return "\n".join(lines)

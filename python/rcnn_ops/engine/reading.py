"""Puts detections in reading order: lines from top to bottom, each from left to right."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# All are in heights of a character.
_FARTHEST_NEIGHBOUR = 2.5
_FARTHEST_FROM_LINE = 0.6
_WIDEST_GAP_IN_A_NUMBER = 0.5
_NARROWEST = 0.3  # a 1 is given more room than its stroke takes


def _rough_slope(centres: NDArray[Any], height: float) -> float:
    """That of the steps between neighbours that stand side by side."""
    from scipy.spatial import KDTree

    _, nearest = KDTree(centres).query(centres, min(len(centres), 4))
    across, down = (centres[nearest.reshape(len(centres), -1)] - centres[:, None]).reshape(-1, 2).T
    is_beside = (np.abs(down) < 0.5 * across) & (across < _FARTHEST_NEIGHBOUR * height)
    return float(np.median(down[is_beside] / across[is_beside])) if is_beside.sum() > 4 else 0.0


def _fitted_slope(centres: NDArray[Any], lines: list[list[int]], height: float) -> float:
    across, down = np.concatenate([centres[line] - centres[line].mean(0) for line in lines]).T
    return float(across @ down / (across @ across + (2 * height) ** 2))  # a few say little


def _lines(centres: NDArray[Any], heights: NDArray[Any], slope: float) -> list[list[int]]:
    """Each character joins the line whose last few are most nearly level with it."""
    levels = centres[:, 1] - slope * centres[:, 0]
    lines: list[list[int]] = []
    ends, sizes = np.empty(len(levels)), np.empty(len(levels))
    for index in np.argsort(centres[:, 0], kind="stable").tolist():
        count = len(lines)
        distances = np.abs(ends[:count] - levels[index]) / sizes[:count].clip(heights[index])
        row = int(distances.argmin()) if distances.min(initial=1) < _FARTHEST_FROM_LINE else count
        if row == count:
            lines.append([])
        lines[row].append(index)
        ends[row], sizes[row] = levels[lines[row][-4:]].mean(), heights[lines[row][-4:]].mean()
    return sorted(lines, key=lambda line: levels[line].mean())


def as_text(boxes: ArrayLike, names: Sequence[str]) -> str:
    """What was found, in reading order. Single characters that stand close are joined.

    The page may be turned by up to about 15 degrees.

    Args:
        boxes: `[N, 4]`, as from `predict`.
        names: the class of each.

    Example:
        >>> boxes = [[12, 0, 22, 20], [0, 0, 10, 20], [0, 40, 10, 60]]
        >>> print(engine.as_text(boxes, ["2", "4", "7"]))
        42
        7
    """
    corners = np.asarray(boxes, float).reshape(-1, 2, 2)
    if not len(corners):
        return ""
    centres, (widths, heights) = corners.mean(1), (corners[:, 1] - corners[:, 0]).clip(1e-6).T
    usual = float(np.median(heights))
    lines = _lines(centres, heights, _rough_slope(centres, usual))
    texts = []
    for line in _lines(centres, heights, _fitted_slope(centres, lines, usual)):
        height = np.median(heights[line])
        reach = widths[line].clip(_NARROWEST * height) / 2
        gaps = np.diff(centres[line, 0]) - reach[1:] - reach[:-1]
        text = names[line[0]]
        for before, index, gap in zip(line, line[1:], gaps, strict=False):
            are_characters = len(names[before]) == len(names[index]) == 1
            is_joined = are_characters and gap < _WIDEST_GAP_IN_A_NUMBER * height
            text += names[index] if is_joined else f" {names[index]}"
        texts.append(text)
    return "\n".join(texts)

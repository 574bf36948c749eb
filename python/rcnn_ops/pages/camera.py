"""Where an A4 sheet lies in a picture."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

A4 = np.array([210.0, 297.0])  # mm


@dataclass
class Camera:
    width: int
    height: int
    pixels_per_mm: float
    centre: tuple[float, float] = (A4[0] / 2, A4[1] / 2)
    """The point of the sheet, in mm, that is in the middle of the picture."""
    angle: float = 0.0
    """Of the sheet's lines, in radians, clockwise."""

    def _turn(self) -> NDArray[np.float64]:
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return self.pixels_per_mm * np.array([[cosine, sine], [-sine, cosine]])

    def pixels_of(self, points: ArrayLike) -> NDArray[np.float64]:
        """From `[..., 2]` mm on the sheet."""
        from_centre = np.asarray(points, np.float64) - self.centre
        return from_centre @ self._turn() + (self.width / 2, self.height / 2)

    def in_view(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The least and the greatest corner, in mm, of the part of the sheet that may show."""
        half = np.array([self.width, self.height]) / 2
        reach = half @ np.abs(np.linalg.inv(self._turn()))
        return (self.centre - reach).clip(0, A4), (self.centre + reach).clip(0, A4)

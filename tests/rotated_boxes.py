"""Rotated boxes for tests, and their overlap in exact fractions."""

import math
from fractions import Fraction

import torch


def rotated_boxes(*shape, extent=100.0, size=40.0, dtype=torch.float32):
    uniform = torch.rand(*shape, 5, dtype=torch.float64)
    scale = torch.tensor([extent, extent, size, size, 720], dtype=torch.float64)
    return (uniform * scale + torch.tensor([0, 0, 1, 1, -360])).to(dtype)


def crowded_boxes(count, objects=6, extent=300.0, dtype=torch.float32):
    """Jittered copies of a few boxes, as a detector gives them."""
    own = rotated_boxes(objects, extent=extent, dtype=torch.float64)[
        torch.randint(objects, (count,))
    ]
    own[:, 2:4] = (own[:, 2:4] + 9) * (0.2 * torch.randn(count, 2)).exp()
    return (own + torch.randn(count, 5) * torch.tensor([5, 5, 0, 0, 15])).to(dtype)


def _direction(degrees):
    """A rational point of the unit circle, within 1e-16 of `degrees`, exact at right angles."""
    quarters, rest = divmod(Fraction(degrees) + 45, 90)
    half_tangent = Fraction(math.tan(math.radians(rest - 45) / 2))
    scale = 1 + half_tangent**2
    cosine, sine = (1 - half_tangent**2) / scale, 2 * half_tangent / scale
    for _ in range(quarters % 4):
        cosine, sine = -sine, cosine
    return cosine, sine


def _corners(box):
    x, y, width, height = map(Fraction, box[:4])
    cosine, sine = _direction(box[4])
    steps = [(u * width / 2, v * height / 2) for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cosine + v * sine, y - u * sine + v * cosine) for u, v in steps]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _cut(polygon, start, end):
    """The part of `polygon` on the inner side of the line from `start` to `end`."""

    def depth(point):
        return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (
            point[0] - start[0]
        )

    kept = []
    for (p, depth_p), (q, depth_q) in _edges([(point, depth(point)) for point in polygon]):
        if depth_p >= 0:
            kept.append(p)
        if (depth_p < 0) != (depth_q < 0):
            share = depth_p / (depth_p - depth_q)
            kept.append((p[0] + share * (q[0] - p[0]), p[1] + share * (q[1] - p[1])))
    return kept


def exact_overlaps(boxes1, boxes2):
    """The IoU and the IoF of corresponding "cxcywhr" boxes `[N, 5]`, rounded once to float64."""
    rows = []
    for a, b in zip(boxes1.tolist(), boxes2.tolist(), strict=True):
        polygon = _corners(a)
        for start, end in _edges(_corners(b)):
            polygon = _cut(polygon, start, end)
        common = Fraction(sum(p[0] * q[1] - p[1] * q[0] for p, q in _edges(polygon)), 2)
        area_a, area_b = (Fraction(box[2]) * Fraction(box[3]) for box in (a, b))
        rows.append([float(common / (area_a + area_b - common)), float(common / area_a)])
    iou, iof = torch.tensor(rows, dtype=torch.float64).unbind(1)
    return {"iou": iou, "iof": iof}


def _moved(boxes, along_width, along_height):
    """By shares of their own sides."""
    x, y, width, height, degrees = boxes.unbind(1)
    u, v, radians = along_width * width, along_height * height, degrees.deg2rad()
    x, y = x + u * radians.cos() + v * radians.sin(), y - u * radians.sin() + v * radians.cos()
    return torch.stack([x, y, width, height, degrees], 1)


def hard_pairs(count):
    """By name, pairs of float64 `[count, 5]` on which sorting polygons' corners goes wrong."""

    def noise(*scales):
        return (
            torch.randn(count, len(scales), dtype=torch.float64) * torch.tensor(scales)
        ).squeeze(1)

    def scaled(boxes, x, y, width, height):
        return boxes * torch.tensor([x, y, width, height, 1], dtype=torch.float64)

    a = rotated_boxes(count, extent=1000, size=200, dtype=torch.float64)
    near = _moved(a, noise(0.3), noise(0.3)) + noise(0, 0, 0, 0, 40)
    whole = a.round()
    square = torch.cat([whole[:, :2] % 4, whole[:, 2:4] % 4 + 1, whole[:, 4:] * 45], 1)
    thin, hair = a.clone(), a.clone()
    thin[:, 3], hair[:, 3] = a[:, 2] / 1000, 1e-6
    speck = scaled(_moved(a, noise(0.1), noise(0.1)), 1, 1, 1e-5, 1e-5) + noise(0, 0, 0, 0, 40)
    far = torch.tensor([3e6, -5e6, 0, 0, 0])
    return {
        "general": (a, near),
        "identical": (a, a),
        "described another way": (
            whole,
            whole[:, [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, 90]),
        ),
        "nearly identical": (a, a + noise(1e-4, 1e-4, 1e-5, 1e-5, 1e-5)),
        "collinear edges": (a, _moved(a, noise(0.5), 0)),
        "touching": (a, _moved(a, noise(0.5), 1)),
        "on a grid": (square, square.roll(1, 0)),
        "barely turned": (
            a * torch.tensor([1, 1, 1, 1, 1e-20]),
            near * torch.tensor([1, 1, 1, 1, 1e-9]),
        ),
        "aspect 1000": (thin, _moved(thin, noise(0.2), noise(0.3)) + noise(0, 0, 0, 0, 0.05)),
        "a side of 1e-6": (
            hair,
            torch.where(torch.rand(count, 1) < 0.5, hair, a + noise(0, 0, 0, 0, 40)),
        ),
        "tiny in large": (speck, a),
        "large around tiny": (a, speck),
        "normalised": (scaled(a, *[2**-13] * 4), scaled(near, *[2**-13] * 4)),
        "large coordinates": (a + far, near + far),
        "huge angles": (
            a * torch.tensor([1, 1, 1, 1, 1e6]),
            near * torch.tensor([1, 1, 1, 1, 1e25]),
        ),
    }

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Case
from benchmarks.workloads import (
    anchors,
    generate_proposals,
    multiscale_roi_align,
    postprocess_detections,
)


def _fused() -> Iterator[Case]:
    for count, images, first in ((1, 1, 4), (100, 1, 3), (6000, 1, 2), (1000, 8, 0)):
        name = f"generate_proposals, {images} x {5 - first} levels, best {count:,}"
        yield generate_proposals.case(name, count, images, slice(first, None))
    for images, rois, classes, least in (
        (1, 1, 2, 0.0),
        (8, 300, 21, 0.05),
        (1, 300, 21, 0.0),
        (1, 1000, 1204, 0.001),
    ):
        name = f"postprocess_detections, {images} x {rois:,} x {classes:,}, above {least}"
        yield postprocess_detections.case(name, images, rois, classes, least)
    for images, count, size in ((1, 1, 7), (1, 100, 14), (4, 128, 7)):
        name = f"MultiScaleRoIAlign, {images} x {count} RoIs to {size}"
        yield (forward := multiscale_roi_align.case(name, images, count, size))
        yield replace(forward, name=f"{name}, backward", backward=True)


def cases() -> Iterator[Case]:
    yield from _fused()
    yield anchors.sampling(2000)
    yield anchors.generating(first_level=4)

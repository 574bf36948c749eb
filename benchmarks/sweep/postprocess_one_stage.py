from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Case
from benchmarks.workloads.postprocess_one_stage import FCOS_HEAD, RETINANET, SSDLITE


def cases() -> Iterator[Case]:
    for name, head, images, classes in [
        ("RetinaNet, 100 anchors x 2", replace(RETINANET, level_sizes=[100]), 1, 2),
        ("RetinaNet, 8 images x 3 classes", RETINANET, 8, 3),
        ("RetinaNet, every score passes", replace(RETINANET, score_threshold=0), 1, 20),
        (
            "RetinaNet, best 10,000",
            replace(RETINANET, score_threshold=0, pre_nms_top_n=10**4),
            1,
            5,
        ),
        ("FCOS, every score passes", replace(FCOS_HEAD, score_threshold=0), 1, 91),
        ("SSDlite, every score passes", replace(SSDLITE, score_threshold=0), 1, 91),
        ("SSD, 8 images of 24,564 anchors x 21", replace(SSDLITE, level_sizes=[24_564]), 8, 21),
    ]:
        yield head.case(f"postprocess_one_stage, {name}", images, classes)

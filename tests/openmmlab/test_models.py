"""mmdetection's and mmrotate's own models, under `rcnn-ops run`."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks.openmmlab_models import CONFIGS
from native_builds import ROOT, unavailable

QUICK = ["Mask R-CNN", "TOOD", "Oriented R-CNN"]


def step(*models):
    """Returns the ops that were served, with no call handed on or refused."""
    for package in {CONFIGS[name].partition("/")[0] for name in models}:
        if find_spec(package) is None:
            unavailable(f"{package} is not installed: see docs/mmdetection.md")
    script = Path(__file__).with_name("step_models.py")
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-m", "rcnn_ops", "run", script, *models],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": path},
    )
    assert result.returncode == 0, result.stderr[-8000:]
    for name in models:
        assert re.search(rf"^{name}: [1-9]\d* boxes", result.stdout, re.MULTILINE)
    return set(re.findall(r"mmcv\.ops\.(\w+) +[1-9][\d,]* +0 +0\n", result.stderr))


def test_three_models_train_and_predict(is_compiled):
    expected = {"nms", "roi_align", "box_iou_rotated", "nms_rotated", "roi_align_rotated"}
    assert step(*QUICK) == expected | (set() if is_compiled else {"deform_conv2d"})


@pytest.mark.large
def test_the_other_models_train_and_predict():
    assert "nms" in step(*(name for name in CONFIGS if name not in QUICK))

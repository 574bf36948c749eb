import re
import sys

from native_builds import ROOT, run


def test_the_example_learns_its_boxes():
    output = run(sys.executable, ROOT / "examples" / "small_detector.py").stdout
    found, detections = map(int, re.match(r"Found (\d+) of 100 .* (\d+) det", output).groups())
    assert 90 <= found <= detections <= 110

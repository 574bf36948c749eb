import re
import sys

from PIL import Image

from native_builds import ROOT, run


def test_on_real_cars(shared_data, tmp_path):
    folder, name = shared_data / "hit_uav_cars" / "test", "1_60_60_0_04178"
    inputs = folder / "images" / f"{name}.jpg", folder / "annfiles" / f"{name}.txt"
    script, drawing = ROOT / "examples" / "rotated_cars.py", tmp_path / "cars.png"
    output = run(sys.executable, script, *inputs, "--out", drawing).stdout
    before, after, least_kept = map(float, re.findall(r"IoU ([\d.]+)", output))
    assert before < 0.7
    assert min(after, least_kept) > 0.97
    assert "at 11 objects" in output
    assert "after NMS: 11 boxes" in output
    assert Image.open(drawing).size == (1280, 544)

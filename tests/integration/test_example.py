import sys

from native_builds import ROOT, run


def test_on_real_photos(shared_data):
    script, model = (
        ROOT / "examples" / "speed_up_torchvision.py",
        "fasterrcnn_mobilenet_v3_large_320_fpn",
    )
    output = run(
        sys.executable, script, shared_data / "bccd", "--model", model, "--batch=2", "--rounds=1"
    ).stdout
    assert output.count("the same 200 detections") == 2
    assert "rcnn_ops::roi_align_backward" in output
    assert "rcnn_ops::generate_proposals" in output
    assert "torchvision::" not in output

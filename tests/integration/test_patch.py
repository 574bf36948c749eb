import inspect
import pickle

import pytest
import torch
import torchvision
from torchvision.ops import box_iou, nms

import rcnn_ops
from detectors import detections, losses_and_gradients, make_batch, make_detector, ops_called
from support import NAN, assert_close, assert_same, boxes, channels_last, rois


def is_ours():
    """torchvision lets a NaN score win."""
    return nms(boxes(1).expand(2, 4), torch.tensor([0.5, NAN]), iou_threshold=0.5).tolist() == [0]


def test_reaches_names_imported_earlier_and_is_reversible():
    signature = inspect.signature(nms)
    assert not is_ours()
    with rcnn_ops.patch_torchvision():
        assert is_ours()
        assert inspect.signature(nms) == signature
        rcnn_ops.patch_torchvision().undo()
        assert is_ours()
    assert not is_ours()


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN"])
def test_a_detector_built_earlier_gives_the_same_on_our_kernels(kind):
    model, (images, targets) = make_detector(kind).double(), make_batch(dtype=torch.float64)
    expected = detections(model, images), losses_and_gradients(model, images, targets)
    with rcnn_ops.patch_torchvision():
        copy = pickle.loads(pickle.dumps(model))
        actual = detections(copy, images), losses_and_gradients(copy, images, targets)
        called = ops_called(losses_and_gradients, model, images, targets)
    assert_close(actual, expected, looser=20)
    assert {
        f"rcnn_ops::{op}" for op in ("nms", "box_iou", "roi_align", "roi_align_backward")
    } <= called
    assert not any(op.startswith("torchvision::") for op in called)


def test_what_we_do_not_cover_goes_to_torchvision():
    quantized = [
        torch.quantize_per_tensor(x, 1.0, 0, torch.quint8) for x in (boxes(9), torch.rand(9) * 99)
    ]
    features, regions = torch.ones(1, 1, 4, 4, device="meta"), torch.ones(2, 5, device="meta")
    expected = nms(*quantized, 0.5)
    with rcnn_ops.patch_torchvision():
        assert_same(nms(*quantized, 0.5), expected)
        assert "torchvision::roi_align" in ops_called(
            torchvision.ops.roi_align, features, regions, 2
        )


@pytest.mark.skipif(not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="old torchvision")
def test_rotated_boxes_go_to_torchvision():
    rotated = torch.rand(4, 5) * 9
    expected = box_iou(rotated, rotated, fmt="cxcywhr")
    with rcnn_ops.patch_torchvision():
        assert_same(box_iou(rotated, rotated, fmt="cxcywhr"), expected)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_results_keep_torchvisions_layout(name):
    with rcnn_ops.patch_torchvision():
        pooled = getattr(torchvision.ops, name)(
            channels_last(torch.ones(1, 4, 5, 5)), rois(2, 1, 5, 5), 2
        )
    assert pooled.is_contiguous()


def test_patched_code_still_scripts_and_compiles():
    def overlaps(a, b):
        return box_iou(a, b)

    a, b = boxes(4), boxes(5)
    expected = overlaps(a, b)
    with rcnn_ops.patch_torchvision():
        assert_same(torch.jit.script(overlaps)(a, b), expected)
        assert_same(torch.compile(overlaps, fullgraph=True, backend="eager")(a, b), expected)

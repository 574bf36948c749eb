import pytest
import torch

import rcnn_ops

FORMS = {"xyxy": [1, 2, 5, 10], "xywh": [1, 2, 4, 8], "cxcywh": [3, 6, 4, 8]}


@pytest.mark.parametrize("source", FORMS)
@pytest.mark.parametrize("target", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.bfloat16])
def test_convert_and_area(source, target, dtype):
    box = torch.tensor([FORMS[source]], dtype=dtype)
    assert rcnn_ops.box_convert(box, source, target).tolist() == [FORMS[target]]
    assert rcnn_ops.box_convert(box, source, target).dtype in (torch.float32, torch.int64)
    assert rcnn_ops.box_area(box, source).tolist() == [32]


def test_narrow_types_neither_overflow_nor_round():
    box = torch.tensor([[200, 200, 250, 250]], dtype=torch.uint8)
    assert rcnn_ops.box_convert(box, "xyxy", "cxcywh").tolist() == [[225, 225, 50, 50]]
    assert rcnn_ops.box_area(torch.tensor([0, 0, 1000, 1000]).half()).item() == 1e6
    wide = torch.tensor([[0, 0, 2000, 2000]]).bfloat16()
    assert rcnn_ops.clip_boxes_to_image(wide, (799, 1333)).tolist() == [[0, 0, 1333, 799]]


def test_clip_and_remove_small():
    clipped = rcnn_ops.clip_boxes_to_image(
        torch.tensor([[-1, -2, 30, 40], [19, 1, 25, 9]]), (10, 20)
    )
    assert clipped.tolist() == [[0, 0, 20, 10], [19, 1, 20, 9]]
    assert rcnn_ops.remove_small_boxes(clipped, 1).tolist() == [0, 1]
    assert rcnn_ops.remove_small_boxes(clipped, 1.5).tolist() == [0]

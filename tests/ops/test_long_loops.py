"""Sizes at which the CUDA kernels for IoU and the sums go round their loops again."""

import pytest
import torch

import rcnn_ops
from rcnn_ops import reference
from support import assert_same, boxes


def test_iou_walks_down_its_tiles(backend):
    arguments = boxes(5300), boxes(50)
    assert_same(backend(rcnn_ops.box_iou, *arguments), reference.box_iou(*arguments))


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_a_sum_over_thousands_of_blocks(backend, reduction):
    input, target = torch.randn(2, 1_000_000, 4)
    actual = backend(rcnn_ops.smooth_l1_loss, input, target, None, 1.0, reduction)
    exact = reference.smooth_l1_loss(input.double(), target.double(), None, 1.0, reduction)
    assert float(actual) == pytest.approx(float(exact), rel=3e-7)

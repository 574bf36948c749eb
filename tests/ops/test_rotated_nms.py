"""NMS and matching of rotated boxes."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from rcnn_ops.reference.match_boxes import labels_from_iou
from rotated_boxes import crowded_boxes, hard_pairs, rotated_boxes
from support import SEEDS, assert_same, misaligned, needs_torchscript, spoil, strided

nms = functools.partial(rcnn_ops.nms, fmt="cxcywhr")
batched_nms = functools.partial(rcnn_ops.batched_nms, fmt="cxcywhr")
nms_padded = functools.partial(rcnn_ops.nms_padded, fmt="cxcywhr")
match_boxes = functools.partial(rcnn_ops.match_boxes, fmt="cxcywhr")
DTYPES = [torch.float32, torch.float64]


def greedy(backend, boxes, scores, threshold, idxs=None):
    """NMS on the kernel's own IoUs, which also settles the pairs within rounding of `threshold`."""
    suppresses = backend(rcnn_ops.box_iou, boxes, boxes, "cxcywhr") > threshold
    if idxs is not None:
        suppresses &= idxs[:, None] == idxs
    kept, lost = [], torch.zeros(len(boxes), dtype=torch.bool)
    for i in scores.argsort(descending=True, stable=True).tolist():
        if not lost[i]:
            kept.append(i)
            lost |= suppresses[i]
    return torch.tensor(kept, dtype=torch.int64)


def awkward_boxes(count, dtype):
    """With equal, touching, thin, tiny, far-off and unusable boxes among them."""
    pairs = torch.cat([torch.cat(pair) for pair in hard_pairs(count // 30 + 1).values()])
    return spoil(pairs[torch.randperm(len(pairs))[:count]].to(dtype), 0.01)


def test_crossing_bars_survive_though_their_enclosures_are_equal(backend):
    bars = torch.tensor([[9.0, 9, 40, 4, 45], [9, 9, 40, 4, -45], [9, 9, 4, 40, 47]])
    scores = torch.tensor([0.9, 0.8, 0.7])
    assert backend(nms, bars, scores, 0.5).tolist() == [0, 1]
    assert backend(batched_nms, bars, scores, torch.tensor([0, 0, 1]), 0.5).tolist() == [0, 1, 2]
    assert backend(match_boxes, bars[:2], bars, 0.5, 0.4).tolist() == [0, 1, 1]
    assert backend(nms, torch.tensor([]), torch.tensor([]), 0.5).tolist() == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "limit"), [(1, None), (90, None), (700, None), (700, 40)])
def test_matches_reference(backend, dtype, count, limit):
    boxes, scores = crowded_boxes(count, dtype=dtype), torch.rand(count)
    for idxs in (None, torch.randint(3, (count,))):
        expected = reference.nms(boxes.double(), scores, 0.4, idxs, limit, "cxcywhr")
        assert_same(backend(batched_nms, boxes, scores, idxs, 0.4, limit), expected)


@given(
    seed=SEEDS,
    count=st.integers(0, 300),
    threshold=st.sampled_from([-0.1, 0.0, 1 / 3, 0.5, 0.9999, 1.0]),
    limit=st.none() | st.integers(0, 30),
    dtype=st.sampled_from(DTYPES),
)
def test_agrees_with_box_iou_on_any_numbers(backend, seed, count, threshold, limit, dtype):
    torch.manual_seed(seed)
    boxes, scores = awkward_boxes(count, dtype), torch.rand(count).round(decimals=2)
    idxs = torch.randint(3, (count,)) if seed % 2 else None
    expected = greedy(backend, boxes, scores, threshold, idxs)[:limit]
    assert_same(backend(batched_nms, boxes, scores, idxs, threshold, limit), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("copies", "groups"), [(3, None), (9, None), (9, 2), (36, None), (36, 50)])
def test_many_boxes(backend, dtype, copies, groups):
    """Copies of one scene, too far apart to meet, each keep what the scene keeps."""
    count = 500
    scene = (
        torch.cat([crowded_boxes(100), rotated_boxes(count - 100, extent=900)]).round().to(dtype)
    )
    ids = None if groups is None else torch.randint(groups, (count,))
    scene_scores = torch.randperm(count)
    survives = torch.zeros(count, dtype=torch.bool)
    survives[greedy(backend, scene, scene_scores, 0.3, ids)] = True
    shifts = torch.arange(copies)[:, None, None] * torch.tensor([2048, 0, 0, 0, 0])
    boxes, scores = (scene + shifts).flatten(0, 1), scene_scores.repeat(copies).float()
    order = scores.argsort(descending=True, stable=True)
    idxs = None if ids is None else ids.repeat(copies)
    assert_same(
        backend(batched_nms, boxes, scores, idxs, 0.3), order[survives.repeat(copies)[order]]
    )


@pytest.mark.cuda_code
@pytest.mark.parametrize(("dtype", "threshold"), [(torch.float32, 0.3), (torch.float64, 0.0)])
def test_the_gpu_tree_finds_every_rival(backend, dtype, threshold):
    count = 2**15 + 40
    boxes = spoil(rotated_boxes(1, count, extent=3000, dtype=dtype), 0.002)
    arguments = boxes, torch.rand(1, count), threshold, count, None, 0.7
    assert_same(backend(nms_padded, *arguments), backend.on_cpu_kernels(nms_padded, *arguments))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("score_dtype", DTYPES)
@pytest.mark.parametrize(
    ("images", "count", "limit"), [(2, 0, 3), (2, 200, 9), (9, 20, 30), (2, 1100, 90)]
)
def test_padded(backend, images, count, limit, dtype, score_dtype):
    boxes = rotated_boxes(images, count, extent=5 * count**0.5, dtype=dtype)
    scores = torch.rand(images, count, dtype=score_dtype)
    arguments = boxes, scores, 0.3, limit, torch.randint(2, (images, count)), 0.4
    expected = reference.nms_padded(*arguments, "cxcywhr")
    assert_same(tuple(backend(nms_padded, *arguments)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int64])
@pytest.mark.parametrize("layout", [misaligned, strided])
def test_dtypes_and_layouts(backend, dtype, layout):
    boxes, scores = rotated_boxes(90, dtype=dtype), torch.rand(90)
    expected = reference.nms(boxes.double(), scores, 0.21, fmt="cxcywhr")
    assert_same(backend(nms, layout(boxes), scores, 0.21), expected)
    expected = reference.match_boxes(boxes[:9].double(), boxes, 0.41, 0.21, fmt="cxcywhr")
    assert_same(backend(match_boxes, layout(boxes[:9]), layout(boxes), 0.41, 0.21), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rescue", [False, True])
@pytest.mark.parametrize(("truths", "count"), [(0, 5), (1, 1), (9, 3000), (300, 400)])
def test_matching_matches_reference(backend, dtype, rescue, truths, count):
    gt_boxes, boxes = (rotated_boxes(n, extent=200, dtype=dtype) for n in (truths, count))
    expected = reference.match_boxes(gt_boxes.double(), boxes, 0.5, 0.3, rescue, "cxcywhr")
    assert_same(backend(match_boxes, gt_boxes, boxes, 0.5, 0.3, rescue), expected)


@pytest.mark.cuda_code
def test_matching_many_truths_to_many_boxes(backend):
    gt_boxes, boxes = rotated_boxes(260, extent=900), rotated_boxes(2**15 + 1, extent=900)
    arguments = gt_boxes, boxes[boxes[:, 0].argsort()], 0.5, 0.3, True
    assert_same(backend(match_boxes, *arguments), backend.on_cpu_kernels(match_boxes, *arguments))


@given(
    seed=SEEDS,
    truths=st.integers(1, 60),
    count=st.integers(1, 400),
    thresholds=st.sampled_from([(0.0, 0.0), (0.5, 1 / 3), (1.0, 0.5), (2.0, 2.0)]),
    rescue=st.booleans(),
    dtype=st.sampled_from(DTYPES),
)
def test_matching_agrees_with_box_iou_on_any_numbers(
    backend, seed, truths, count, thresholds, rescue, dtype
):
    torch.manual_seed(seed)
    gt_boxes, boxes = awkward_boxes(truths + count, dtype).split([truths, count])
    iou = backend(rcnn_ops.box_iou, gt_boxes, boxes, "cxcywhr")
    expected = labels_from_iou(iou, *thresholds, rescue)
    assert_same(backend(match_boxes, gt_boxes, boxes, *thresholds, rescue), expected)


@needs_torchscript
def test_scripts():
    boxes, scores = crowded_boxes(50), torch.rand(50)
    scripted = torch.jit.script(rcnn_ops.nms)
    assert_same(scripted(boxes, scores, 0.5, None, "cxcywhr"), nms(boxes, scores, 0.5))

import collections
import json

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import FLOATS, NAN, SEEDS, assert_same, misaligned, needs_torchscript, spoil, strided

SIDES = st.sampled_from([1, 2, 15, 31, 32, 33, 63, 64, 65, 100, 129, 300])


def blobs(count, height, width, holes=0.1):
    """Rectangles with holes. Some are empty, and many reach a border."""
    inside = []
    for side in (height, width):
        ends = (torch.rand(2, count, 1) * 1.6 - 0.3).sort(0).values * side
        inside.append((torch.arange(side) >= ends[0]) & (torch.arange(side) < ends[1]))
    solid = inside[0][:, :, None] & inside[1][:, None, :]
    return solid & (torch.rand(solid.shape) >= holes)


def column_major(masks):
    return masks.mT.contiguous().mT


def assert_all_match_reference(backend, masks, others):
    assert_same(backend(rcnn_ops.masks_to_boxes, masks), reference.masks_to_boxes(masks))
    assert_same(backend(rcnn_ops.mask_iou, masks, others), reference.mask_iou(masks, others))
    assert backend(rcnn_ops.encode_masks, masks) == reference.encode_masks(masks)
    scores = torch.rand(len(masks))
    expected = reference.mask_nms(masks, scores, 0.2)
    assert_same(backend(rcnn_ops.mask_nms, masks, scores, 0.2), expected)


def test_hand_computed(backend):
    masks = torch.tensor([[[0, 1, 1], [0, 1, 0]], [[1, 1, 1], [1, 1, 1]], [[0, 0, 0], [0, 0, 0]]])
    assert backend(rcnn_ops.masks_to_boxes, masks).tolist() == [[1, 0, 2, 1], [0, 0, 2, 1], [0] * 4]
    assert backend(rcnn_ops.mask_iou, masks, masks).tolist() == [[1, 0.5, 0], [0.5, 1, 0], [0] * 3]
    encoded = backend(rcnn_ops.encode_masks, masks)
    assert encoded == [{"size": [2, 3], "counts": counts} for counts in (b"231", b"06", b"6")]
    scores = torch.tensor([1, 3, 2])
    assert backend(rcnn_ops.mask_nms, masks, scores, 0.5).tolist() == [1, 2, 0]
    assert backend(rcnn_ops.mask_nms, masks, scores, 0.49).tolist() == [1, 2]


@given(
    seed=SEEDS,
    count=st.integers(1, 6),
    height=SIDES,
    width=SIDES,
    holes=st.sampled_from([0, 0.1, 0.999]),
    layout=st.sampled_from([torch.clone, misaligned, strided, column_major]),
)
def test_matches_reference(backend, seed, count, height, width, holes, layout):
    torch.manual_seed(seed)
    masks = layout(blobs(count, height, width, holes))
    assert_all_match_reference(backend, masks, layout(blobs(3, height, width)))


@pytest.mark.parametrize("shape", [(0, 4, 5), (2, 0, 5), (2, 4, 0)])
def test_no_masks_or_no_pixels(backend, shape):
    assert_all_match_reference(backend, torch.ones(shape), torch.ones(3, *shape[1:]))
    assert backend(rcnn_ops.mask_iou, torch.ones(3, *shape[1:]), torch.ones(shape)).shape[0] == 3


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64, *FLOATS])
def test_any_value_but_zero_is_set(backend, dtype):
    values = torch.tensor([1, 2, 127, 128, 255, 256, -1, 0.25]).to(torch.float32)
    values = values if dtype.is_floating_point else values.long()
    masks = (blobs(4, 40, 70) * values[torch.randint(8, (4, 40, 70))]).to(dtype)
    assert_all_match_reference(backend, masks, blobs(2, 40, 70))


def test_iou_of_two_layouts(backend):
    first, second = column_major(blobs(5, 40, 70)), blobs(2, 40, 70)
    expected = reference.mask_iou(first, second)
    assert_same(backend(rcnn_ops.mask_iou, first, second), expected)
    assert_same(backend(rcnn_ops.mask_iou, second, first), expected.T)


@pytest.mark.parametrize("layout", [torch.clone, column_major])
@pytest.mark.parametrize("shape", [(3, 5, 64), (2, 33, 128), (2, 32, 65)])
def test_runs_go_on_from_one_column_to_the_next(backend, shape, layout):
    masks = layout(torch.zeros(shape, dtype=torch.bool))
    masks[0] = True
    masks[1, -1, :64] = True
    assert backend(rcnn_ops.encode_masks, masks) == reference.encode_masks(masks)


def test_many_columns_and_long_runs(backend):
    masks = blobs(9, 70, 1000, holes=0)
    assert backend(rcnn_ops.encode_masks, masks) == reference.encode_masks(masks)


def test_iou_of_several_groups_and_several_tiles_to_a_block(backend):
    first, second = blobs(70, 40, 40), blobs(130, 40, 40)
    assert_same(backend(rcnn_ops.mask_iou, first, second), reference.mask_iou(first, second))
    wide = blobs(3, 2, 70_000)
    assert_same(backend(rcnn_ops.mask_iou, wide, wide[:2]), reference.mask_iou(wide, wide[:2]))


@given(
    seed=SEEDS,
    threshold=st.sampled_from([-1, 0, 0.25, 1 / 3, 0.5, 1]),
    ids=st.sampled_from([None, torch.int64, torch.float32]),
    dtype=st.sampled_from(FLOATS),
)
def test_nms_with_ties_and_groups(backend, seed, threshold, ids, dtype):
    torch.manual_seed(seed)
    masks, scores = blobs(40, 3, 4), spoil(torch.rand(40).round(decimals=1).to(dtype), 0.2)
    idxs = ids and (torch.randint(-1, 2, (40,)) << 40).to(ids)
    expected = reference.mask_nms(masks, scores, threshold, idxs)
    assert_same(backend(rcnn_ops.mask_nms, masks, scores, threshold, idxs), expected)


def test_nms_across_chunks(backend):
    masks, scores, idxs = blobs(2100, 6, 6, 0.3), torch.rand(2100), torch.randint(3, (2100,))
    expected = reference.mask_nms(masks, scores, 0.5, idxs)
    assert 500 < len(expected) < 1900
    assert_same(backend(rcnn_ops.mask_nms, masks, scores, 0.5, idxs), expected)


@pytest.mark.large
def test_offsets_past_32_bits(backend):
    if backend.name.startswith("emulated"):
        pytest.skip("too slow under emulation")
    places = torch.full((4097, 4), NAN, device=backend.device)
    places[-1] = torch.tensor([1000, 990, 1020, 1024])
    ones = torch.ones(4097, 1, 1, device=backend.device)
    masks = rcnn_ops.paste_masks(ones, places, (1024, 1024), 0.1, aligned=True)
    last = masks[-1:].cpu()
    assert_same(
        last, reference.paste_masks(ones[-1:].cpu(), places[-1:].cpu(), last.shape[1:], 0.1, True)
    )
    assert_same(rcnn_ops.masks_to_boxes(masks)[-1:].cpu(), reference.masks_to_boxes(last))
    assert rcnn_ops.mask_iou(masks, masks[-1:]).flatten().tolist() == [0] * 4096 + [1]
    assert rcnn_ops.encode_masks(masks)[-1:] == reference.encode_masks(last)


def test_strings_are_those_of_pycocotools():
    coco = pytest.importorskip("pycocotools.mask")
    for masks in (blobs(9, 50, 70), blobs(4, 1100, 1000, holes=0), torch.ones(1, 0, 3).bool()):
        expected = coco.encode(np.asfortranarray(masks.byte().permute(1, 2, 0).numpy()))
        assert rcnn_ops.encode_masks(masks) == reference.encode_masks(masks) == expected


def test_real_masks(backend, shared_data):
    coco = pytest.importorskip("pycocotools.mask")
    by_image = collections.defaultdict(list)
    for one in json.loads((shared_data / "nuclei" / "instances.json").read_text())["annotations"]:
        by_image[one["image_id"]].append(one["segmentation"])
    images = list(by_image.values())
    for stored in images[:2] if backend.name.startswith("emulated") else images:
        masks = torch.from_numpy(coco.decode(stored)).permute(2, 0, 1)
        encoded = backend(rcnn_ops.encode_masks, masks)
        assert [{**one, "counts": one["counts"].decode()} for one in encoded] == stored
        assert_same(backend(rcnn_ops.masks_to_boxes, masks), torchvision.ops.masks_to_boxes(masks))
        moved = masks.roll((3, 5), (1, 2))  # nuclei do not overlap
        ious = coco.iou(stored, rcnn_ops.encode_masks(moved), [0] * len(stored))
        assert_same(backend(rcnn_ops.mask_iou, masks, moved), torch.from_numpy(ious).float())


@needs_torchscript
def test_boxes_script():
    masks = blobs(3, 9, 9)
    assert_same(torch.jit.script(rcnn_ops.masks_to_boxes)(masks), reference.masks_to_boxes(masks))


def test_encoding_passes_opcheck_and_runs_under_compile():
    masks = blobs(3, 9, 9)
    torch.library.opcheck(torch.ops.rcnn_ops.encode_masks.default, (masks,))
    compiled = torch.compile(lambda x: rcnn_ops.encode_masks(~x), backend="aot_eager")
    assert compiled(masks) == reference.encode_masks(~masks)


M, S = torch.ones(2, 3, 4), torch.ones(2)


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [
        (RuntimeError, lambda: rcnn_ops.masks_to_boxes(M[0]), "shape [3, 4], expected [*, *, *]"),
        (RuntimeError, lambda: rcnn_ops.encode_masks(M.cfloat()), "masks has dtype ComplexFloat"),
        (RuntimeError, lambda: rcnn_ops.mask_iou(M, M.mT), "[2, 4, 3], expected [*, 3, 4]"),
        (RuntimeError, lambda: rcnn_ops.mask_nms(M, S[:1], 0.5), "scores has shape [1], expected"),
        (RuntimeError, lambda: rcnn_ops.mask_nms(M, S, 0.5, S[:1]), "idxs has shape [1], expected"),
        (ValueError, lambda: rcnn_ops.mask_nms(M, S, NAN), "iou_threshold is NaN"),
        (
            RuntimeError,
            lambda: rcnn_ops.masks_to_boxes(S[:1].expand(1, 2**16, 2**15)),
            "fewer than 2^31 pixels in a mask",
        ),
    ],
)
def test_errors(error, call, message):
    with pytest.raises(error) as raised:
        call()
    assert message in str(raised.value)

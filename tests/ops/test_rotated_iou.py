import functools
import math

import pytest
import torch
import torchvision
from hypothesis import given

import rcnn_ops
from rcnn_ops import reference
from rotated_boxes import crowded_boxes, exact_overlaps, hard_pairs, rotated_boxes
from support import (
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    boxes,
    misaligned,
    needs_torchscript,
    spoil,
    strided,
    with_gradients,
)

matrix = functools.partial(rcnn_ops.box_iou, fmt="cxcywhr")
paired = functools.partial(rcnn_ops.paired_box_iou, fmt="cxcywhr")
reference_matrix = functools.partial(reference.box_iou, fmt="cxcywhr")
reference_paired = functools.partial(reference.paired_box_iou, fmt="cxcywhr")
FAMILIES = list(hard_pairs(1))
KINDS = ["iou", "iof"]
FORMS = {
    "cxcywhr": [3, 6, 4, 8, 90],
    "xywhr": [-1, 8, 4, 8, 90],
    "xyxyxyxy": [-1, 8, -1, 4, 7, 4, 7, 8],
}


@functools.cache
def family_and_truth(name):
    torch.manual_seed(0)
    a, b = (one.float() for one in hard_pairs(60)[name])
    return a, b, exact_overlaps(a, b)


def test_hand_computed(backend):
    square = torch.tensor([[0.0, 0, 2, 2, 0]])
    others = torch.tensor([[0.0, 0, 2, 2, 45], [1, 0, 2, 2, 90], [0, 0, 1, 1, 30], [2, 0, 2, 2, 0]])
    assert_close(backend(matrix, square, others), torch.tensor([[0.5**0.5, 1 / 3, 1 / 4, 0]]))
    iof = torch.tensor([2 * 2**0.5 - 2, 1 / 2, 1 / 4, 0])
    assert_close(backend(paired, square, others, "iof"), iof)


def test_the_angle_runs_counter_clockwise_on_the_screen(backend):
    rising = torch.tensor([[0.0, 0, 20, 2, 45]])
    top_right_and_bottom_right = torch.tensor([[5.0, -5, 1, 1, 0], [5, 5, 1, 1, 0]])
    assert backend(paired, top_right_and_bottom_right, rising, "iof").tolist() == pytest.approx(
        [1, 0]
    )


def test_pairs_that_torchvision_gets_wrong(backend):
    size_and_angle = [165.56654, 126.181274, -31.564037]
    a = torch.tensor([[873, 842, 143, 137, -71], [829.7132, 312.10645, *size_and_angle]])
    b = torch.tensor([[873, 842, 137, 143, 19], [943.2997, 381.8871, *size_and_angle]])
    assert backend(paired, a, b).tolist() == [1, pytest.approx(0.108, abs=5e-4)]


@pytest.mark.parametrize("name", FAMILIES)
def test_against_exact_clipping(backend, name):
    a, b, truth = family_and_truth(name)
    in_float32 = 1e-4 if name in ("aspect 1000", "described another way") else 5e-6
    for dtype, tolerance in ((torch.float32, in_float32), (torch.float64, 1e-12)):
        for kind in KINDS:
            ours = backend(paired, a.to(dtype), b.to(dtype), kind)
            assert (ours - truth[kind]).abs().max() <= tolerance
            assert ours.min() >= 0
            assert ours.max() <= 1


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_against_exact_clipping(name, kind):
    a, b, truth = family_and_truth(name)
    assert (reference_paired(a.double(), b.double(), kind) - truth[kind]).abs().max() <= 1e-12


def test_a_tiny_overlap_keeps_its_precision(backend):
    a, b, truth = family_and_truth("large around tiny")
    torch.testing.assert_close(backend(paired, a, b).double(), truth["iou"], rtol=1e-5, atol=0)


def test_equal_boxes_give_exactly_one_and_disjoint_ones_exactly_zero(backend):
    a, b = rotated_boxes(300), rotated_boxes(300)
    assert (backend(paired, a, a) == 1).all()
    assert not backend(paired, a, b)[exact_overlaps(a, b)["iou"] == 0].any()


@pytest.fixture(params=[torch.float32, torch.float64], scope="module")
def mixed_families(request):
    """With their IoU from the usual library, as it is found before a back end is switched in."""
    torch.manual_seed(0)
    sides = zip(*hard_pairs(9).values(), strict=True)
    a, b = (spoil(torch.cat(side).to(request.param), 0.02) for side in sides)
    return a, b, matrix(a, b)


def test_the_same_bits_in_any_order_and_form_and_on_every_back_end(backend, mixed_families):
    a, b, overlaps = mixed_families
    assert_same(backend(matrix, a, b), overlaps)
    assert_same(backend(matrix, b, a).T, overlaps)
    assert_same(backend(paired, a, b), overlaps.diagonal())


@pytest.mark.parametrize(
    ("n", "m"), [(0, 3), (3, 0), (1, 1), (37, 50), (1100, 3), (5, 1300), (1, 9000)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_values_and_gradients(backend, dtype, n, m):
    a, b = rotated_boxes(n, dtype=dtype), rotated_boxes(m, dtype=dtype)
    expected = with_gradients(reference_matrix, a.double(), b.double())
    assert_close(backend(with_gradients, matrix, a, b), [one.to(dtype) for one in expected], 20)


@pytest.mark.parametrize("extent", [20.0, 400.0])
def test_a_matrix_with_long_walks(backend, extent):
    """Nearly all pairs overlap, or nearly none."""
    a, b = rotated_boxes(2700, extent=extent), rotated_boxes(150, extent=extent)
    some = torch.randint(len(a), (200,))
    overlaps = backend(matrix, a, b)
    assert_close(overlaps[some], reference_matrix(a[some].double(), b.double()).float())
    assert_same(backend(matrix, b, a).T, overlaps)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_paired_values_and_gradients(backend, kind, dtype):
    a, b = crowded_boxes(2 * 701, objects=1, dtype=dtype).chunk(2)
    expected = with_gradients(
        functools.partial(reference_paired, kind=kind), a.double(), b.double()
    )
    ours = backend(with_gradients, functools.partial(paired, kind=kind), a, b)
    assert_close(ours, [one.to(dtype) for one in expected], 20)


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_iof_of_all_pairs(backend, fmt, dtype):
    make = boxes if fmt == "xyxy" else rotated_boxes
    op = torch.ops.rcnn_ops.box_iou if fmt == "xyxy" else torch.ops.rcnn_ops.box_iou_rotated
    a, b = make(20, dtype=dtype), make(30, dtype=dtype)
    plain = functools.partial(reference.box_iou, kind="iof", fmt=fmt)
    expected = [one.to(dtype) for one in with_gradients(plain, a.double(), b.double())]
    assert_close(backend(with_gradients, lambda a, b: op(a, b, "iof", 0.0), a, b), expected)


@pytest.mark.parametrize("fmt", FORMS)
def test_gradcheck(backend, fmt):
    centred = rotated_boxes(2, 3, extent=9, dtype=torch.float64)
    inputs = [backend.move(rcnn_ops.box_convert(one, "cxcywhr", fmt)) for one in centred]
    inputs = [one.requires_grad_() for one in inputs]
    assert torch.autograd.gradcheck(functools.partial(rcnn_ops.box_iou, fmt=fmt), inputs)
    iof = functools.partial(rcnn_ops.paired_box_iou, kind="iof", fmt=fmt)
    assert torch.autograd.gradcheck(iof, inputs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_coincident_edges_count_half_as_for_upright_boxes(backend, kind, degrees):
    """On a grid, where equal, nested and touching boxes are common."""
    a, b = torch.randint(1, 4, (2, 400, 4)).double()
    upright = functools.partial(rcnn_ops.paired_box_iou, kind=kind, fmt="cxcywh")

    def turned(a, b):
        b = b[:, [0, 1, 3, 2]] if degrees % 180 else b
        pad = functools.partial(torch.nn.functional.pad, pad=(0, 1))
        return paired(pad(a), pad(b, value=degrees), kind)

    assert_close(backend(with_gradients, turned, a, b), backend(with_gradients, upright, a, b))


def test_equal_boxes_are_a_resting_point(backend):
    a = rotated_boxes(50)
    _, by_a, by_b = backend(with_gradients, paired, a, a.clone())
    assert by_a.abs().max() < 1e-6
    assert by_b.abs().max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_empty_negative_and_non_finite_boxes_overlap_nothing(backend, kind):
    good = torch.tensor([1.0, 1, 4, 4, 30])
    bad = [good.index_fill(0, torch.tensor(i), v) for i in range(5) for v in (NAN, INF, -INF)]
    sizes = (0, 4), (4, 0), (-4, 4), (4, -4), (-4, -4)
    bad = torch.stack(bad + [torch.tensor([1.0, 1, *size, 30]) for size in sizes])
    function = functools.partial(paired, kind=kind)
    for a, b in ((bad, good), (good, bad), (bad, bad)):
        assert not any(one.any() for one in backend(with_gradients, function, a, b))


@given(seed=SEEDS)
def test_any_numbers_give_overlaps_from_0_to_1_and_no_nan_gradient(backend, seed):
    torch.manual_seed(seed)
    a, b = spoil(rotated_boxes(20, extent=30), 0.15), spoil(rotated_boxes(30, extent=30), 0.15)
    overlaps, *gradients = backend(with_gradients, matrix, a, b)
    assert ((overlaps >= 0) & (overlaps <= 1)).all()
    assert not any(gradient.isnan().any() for gradient in gradients)


@pytest.mark.parametrize(("first", "second"), [((2, 3), (2, 3)), ((2, 1), (3,))])
def test_leading_dimensions_broadcast(backend, first, second):
    a, b = rotated_boxes(*first, 5).double(), rotated_boxes(*second, 18).double()
    assert_close(backend(with_gradients, matrix, a, b), with_gradients(reference_matrix, a, b))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int64])
@pytest.mark.parametrize("layout", [misaligned, strided])
def test_dtypes_and_layouts(backend, dtype, layout):
    a, b = rotated_boxes(9, dtype=dtype), rotated_boxes(20)
    expected = reference_matrix(a.double(), b.double()).float()
    assert_close(backend(matrix, layout(a), layout(b)), expected)


@pytest.mark.parametrize("fmt", ["xywhr", "xyxyxyxy"])
def test_formats(backend, fmt):
    a, b = rotated_boxes(2, 30, dtype=torch.float64)
    converted = [rcnn_ops.box_convert(one, "cxcywhr", fmt) for one in (a, b)]
    assert_close(backend(rcnn_ops.box_iou, *converted, fmt), reference_matrix(a, b))
    assert_close(
        backend(rcnn_ops.paired_box_iou, *converted, "iof", fmt), reference_paired(a, b, "iof")
    )


@pytest.mark.parametrize("source", FORMS)
@pytest.mark.parametrize("target", FORMS)
def test_convert(source, target):
    for dtype in (torch.float32, torch.int32, torch.bfloat16):
        converted = rcnn_ops.box_convert(torch.tensor([FORMS[source]], dtype=dtype), source, target)
        assert converted.dtype in (torch.float32, torch.int64)
        assert converted[0].tolist() == pytest.approx(FORMS[target], abs=1e-5)
    given = torchvision.ops.box_convert(rotated_boxes(3, 50).double(), "cxcywhr", source)
    expected = torchvision.ops.box_convert(given, source, target)
    assert_close(rcnn_ops.box_convert(given, source, target), expected)


def test_corners_may_start_anywhere_and_run_either_way():
    corners = rcnn_ops.box_convert(rotated_boxes(50).double(), "cxcywhr", "xyxyxyxy")
    for start in range(4):
        backwards = corners.view(-1, 4, 2).flip(1).roll(start, 1).flatten(1)
        assert rcnn_ops.paired_box_iou(corners, backwards, fmt="xyxyxyxy").min() > 1 - 1e-12


def test_corners_of_padding_have_no_overlap_and_no_gradient():
    box = torch.tensor([[-1.0, -1, 1, -1, 1, 1, -1, 1]])
    function = functools.partial(rcnn_ops.box_iou, fmt="xyxyxyxy")
    assert not any(one.any() for one in with_gradients(function, torch.zeros(1, 8), box))


@pytest.mark.parametrize("fmt", FORMS)
@needs_torchscript
def test_scripts(fmt):
    a, b = rcnn_ops.box_convert(rotated_boxes(2, 9), "cxcywhr", fmt)
    assert_close(torch.jit.script(rcnn_ops.box_iou)(a, b, fmt), rcnn_ops.box_iou(a, b, fmt))
    convert = torch.jit.script(rcnn_ops.box_convert)
    for target in FORMS:
        assert_close(
            convert(a.double(), fmt, target), rcnn_ops.box_convert(a.double(), fmt, target)
        )


def test_gradient_descent_aligns_boxes(backend):
    def align(guess, target):
        guess.requires_grad_()
        for step in range(60):
            (gradient,) = torch.autograd.grad(paired(guess, target).sum(), guess)
            guess.data += gradient.sign() * math.exp(-step / 15)
        return paired(guess.detach(), target)

    target = rotated_boxes(20) + torch.tensor([0, 0, 20, 10, 0])
    assert backend(align, target + 2 * torch.randn(20, 5), target).min() > 0.97

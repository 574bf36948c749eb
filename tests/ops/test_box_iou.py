import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rcnn_ops
from rcnn_ops import reference
from support import (
    INF,
    NAN,
    SEEDS,
    assert_close,
    assert_same,
    boxes,
    grid_boxes,
    misaligned,
    spoil,
    strided,
    with_gradients,
)

MATRICES = {
    "iou": rcnn_ops.box_iou,
    "giou": rcnn_ops.generalized_box_iou,
    "diou": rcnn_ops.distance_box_iou,
    "ciou": rcnn_ops.complete_box_iou,
}
LOSSES = {
    "giou": rcnn_ops.generalized_box_iou_loss,
    "diou": rcnn_ops.distance_box_iou_loss,
    "ciou": rcnn_ops.complete_box_iou_loss,
}


def test_hand_computed(backend):
    a, b = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 1, 3, 3], [4, 0, 6, 2]])
    expected = {
        "iou": [1 / 7, 0],
        "giou": [1 / 7 - 2 / 9, -4 / 12],
        "diou": [1 / 7 - 2 / 18, -16 / 40],
        "ciou": [1 / 7 - 2 / 18, -16 / 40],
    }
    for kind, values in expected.items():
        assert_close(backend(MATRICES[kind], a, b), torch.tensor([values]))
        assert_close(backend(rcnn_ops.paired_box_iou, a, b, kind), torch.tensor(values))
    assert backend(rcnn_ops.paired_box_iou, a, b * 0.5, "iof").tolist() == [1 / 4, 0]


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0), (1, 1), (37, 50), (1100, 3), (5, 1300)])
def test_values_and_gradients(backend, kind, dtype, n, m):
    a, b = boxes(n, dtype=dtype), boxes(m, dtype=dtype)
    expected = with_gradients(functools.partial(reference.box_iou, kind=kind), a, b)
    assert_close(backend(with_gradients, MATRICES[kind], a, b), expected)


@given(seed=SEEDS, n=st.integers(1, 70), m=st.integers(1, 300))
def test_iou_is_bit_exact_on_any_numbers(backend, seed, n, m):
    torch.manual_seed(seed)
    a, b = spoil(boxes(n)), spoil(torch.cat([boxes(m), grid_boxes(9)]))
    assert_same(backend(rcnn_ops.box_iou, a, b), reference.box_iou(a, b))


@given(seed=SEEDS)
def test_iof_is_bit_exact_on_any_numbers(backend, seed):
    torch.manual_seed(seed)
    a, b = spoil(boxes(90, extent=20)), spoil(boxes(90, extent=20))
    assert_same(
        backend(rcnn_ops.paired_box_iou, a, b, "iof"), reference.paired_box_iou(a, b, "iof")
    )


@pytest.mark.parametrize("kind", [*MATRICES, "iof"])
@given(seed=SEEDS)
def test_ties_and_degenerate_boxes(backend, kind, seed):
    torch.manual_seed(seed)
    a, b = grid_boxes(40).double(), grid_boxes(40).double()
    ours = functools.partial(rcnn_ops.paired_box_iou, kind=kind)
    expected = with_gradients(functools.partial(reference.paired_box_iou, kind=kind), a, b)
    assert_close(backend(with_gradients, ours, a, b), expected)
    if kind in LOSSES:
        expected = with_gradients(functools.partial(reference.box_iou_loss, kind=kind), a, b)
        assert_close(backend(with_gradients, LOSSES[kind], a, b), expected)


@pytest.mark.parametrize("kind", ["iou", "giou", "diou"])  # complete IoU holds its alpha constant
def test_gradcheck(backend, kind):
    inputs = [backend.move(boxes(3, extent=9, dtype=torch.float64)).requires_grad_() for _ in "ab"]
    assert torch.autograd.gradcheck(MATRICES[kind], inputs)
    assert torch.autograd.gradcheck(functools.partial(rcnn_ops.paired_box_iou, kind=kind), inputs)


@pytest.mark.parametrize(("first", "second"), [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (4,))])
def test_leading_dimensions_broadcast(backend, first, second):
    a, b = boxes(*first, 5), boxes(*second, 18)
    expected = with_gradients(reference.box_iou, a, b)
    assert_close(backend(with_gradients, rcnn_ops.box_iou, a, b), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int64])
@pytest.mark.parametrize("layout", [misaligned, strided])
def test_dtypes_and_layouts(backend, dtype, layout):
    a, b = boxes(9, dtype=dtype), boxes(20)
    assert_same(backend(rcnn_ops.box_iou, layout(a), layout(b)), reference.box_iou(a, b))


def test_the_gradient_of_one_box_against_many(backend):
    a, b = boxes(1, dtype=torch.float64), boxes(9000, dtype=torch.float64)
    assert_close(
        backend(with_gradients, rcnn_ops.box_iou, a, b), with_gradients(reference.box_iou, a, b)
    )


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("count", [1, 37, 3001])
def test_reduced_losses_and_their_gradients(backend, reduction, count):
    a, b = boxes(count), boxes(count)
    expected = with_gradients(
        lambda a, b: getattr(reference.box_iou_loss(a, b, "giou"), reduction)(), a, b
    )
    ours = functools.partial(rcnn_ops.generalized_box_iou_loss, reduction=reduction)
    assert_close(backend(with_gradients, ours, a, b), expected)


def test_expanded_gradient(backend):
    a, b = boxes(20), boxes(33)
    expected = with_gradients(lambda a, b: reference.box_iou(a, b).sum(0), a, b)
    assert_close(
        backend(with_gradients, lambda a, b: rcnn_ops.box_iou(a, b).sum(0), a, b), expected
    )


@pytest.mark.parametrize("fmt", ["xywh", "cxcywh"])
def test_formats(backend, fmt):
    a, b = boxes(5), boxes(6)
    converted = [rcnn_ops.box_convert(one, "xyxy", fmt) for one in (a, b)]
    assert_close(backend(rcnn_ops.box_iou, *converted, fmt), reference.box_iou(a, b))


@pytest.mark.parametrize("kind", MATRICES)
def test_a_point_has_zero_overlap_and_a_finite_gradient(backend, kind):
    point = torch.full((1, 4), 3.0)
    value, *gradients = backend(with_gradients, MATRICES[kind], point, point)
    assert value.item() == 0
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_non_finite_box_does_not_spoil_the_others_gradients(backend):
    a, b = boxes(4, extent=9), boxes(5, extent=9)
    b[0, 0], b[1, 3] = NAN, INF
    _, by_a, by_b = backend(with_gradients, rcnn_ops.box_iou, a, b)
    assert by_a.isfinite().all()
    assert by_a.any()
    assert not by_b[:2].any()


@pytest.mark.parametrize("kind", LOSSES)
def test_a_nan_prediction_gives_a_nan_loss(backend, kind):
    predictions = boxes(4).where(torch.eye(4) == 0, NAN)
    assert backend(LOSSES[kind], predictions, boxes(4)).isnan().all()


@pytest.mark.parametrize("kind", LOSSES)
def test_loss_reductions(backend, kind):
    a, b = boxes(3, 700), boxes(3, 700)
    each = reference.box_iou_loss(a, b, kind)
    assert_close(backend(LOSSES[kind], a, b, "sum"), each.sum())
    assert_close(backend(LOSSES[kind], a, b, "mean"), each.mean())
    assert backend(LOSSES[kind], a[:0], b[:0], "mean").item() == 0


def test_integers_do_not_overflow(backend):
    a, b = torch.tensor([[[0, 0, 50000, 50000]], [[0, 0, 50000, 25000]]], dtype=torch.int32)
    assert backend(rcnn_ops.box_iou, a, b).item() == pytest.approx(0.5, abs=2**-24)  # float32
    assert backend(rcnn_ops.box_area, a).item() == 50000**2


@pytest.mark.parametrize("kind", LOSSES)
@given(seed=SEEDS)
def test_the_other_forms_on_huge_and_nan_boxes(backend, kind, seed):
    torch.manual_seed(seed)
    a, b = (spoil(boxes(50), 0.1, (NAN, 1e15, -1e15, 0.0, 1e-40)).double() for _ in "ab")
    close = functools.partial(torch.testing.assert_close, equal_nan=True)
    close(backend(rcnn_ops.paired_box_iou, a, b, kind), reference.paired_box_iou(a, b, kind))
    close(backend(LOSSES[kind], a, b), reference.box_iou_loss(a, b, kind))

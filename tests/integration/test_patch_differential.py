"""Any call gives the same with and without the patch: the result, its gradients, or the error.

The inputs leave out only what docs/migrating.md lists as the patch's differences.
"""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision import ops

import rcnn_ops
from detectors import ops_called
from rcnn_ops.integration.served_by_patch import FUNCTIONS
from support import (
    SEEDS,
    assert_close,
    boxes,
    channels_last,
    grid_boxes,
    misaligned,
    rois,
    spoil,
    strided,
)


def mostly(usual, *odd):
    """Most calls must get past their other arguments for an odd one to be reached."""
    return st.sampled_from([*usual] * (1 + 4 * len(odd) // len(usual)) + [*odd])


def numbers(*usual, odd=()):
    kinds = mostly([lambda x: x], np.float32, np.float64, torch.tensor, str, lambda x: None)
    return st.builds(lambda kind, value: kind(value), kinds, mostly(usual, *odd))


def unchanged(tensor):
    return tensor


DTYPES = mostly([torch.float32, torch.float64], torch.float16, torch.int32, torch.int64)
DISGUISES = mostly(
    [unchanged, strided, misaligned],
    lambda tensor: tensor[None],
    lambda tensor: tensor[:1],
    lambda tensor: tensor[..., :-1],
    lambda tensor: torch.cat([tensor, tensor[..., :1]], -1),
    lambda tensor: tensor.sum(0),
    torch.Tensor.tolist,
    torch.Tensor.numpy,
)
COUNTS = mostly([7, 40], 0, 1)
THRESHOLDS = numbers(0.2, 0.25, 0.3, 1 / 3, 0.5, 0.6, odd=(0, 1, -0.5, 2.0, float("nan")))


def nms_call(draw, name):
    count, dtype = draw(COUNTS), draw(DTYPES)
    corners, scores = grid_boxes(count), spoil(torch.randint(9, (count,)) / 8, 0.2)
    if name == "batched_nms":
        corners += 3  # torchvision's groups mix at negative coordinates
    elif dtype.is_floating_point:
        corners = spoil(corners, 0.02)
    tensors = [corners.to(dtype), scores.to(dtype)]
    if name == "batched_nms":
        tensors.append(torch.randint(3, (count,)).to(draw(mostly([torch.int64], torch.float32))))
    return [*(draw(DISGUISES)(tensor) for tensor in tensors), draw(THRESHOLDS)], {}


def overlap_call(draw, name):
    count, dtype = draw(COUNTS), draw(DTYPES)
    is_loss = name.endswith("loss")
    shapes = [(count,), (count,) if is_loss else (draw(COUNTS),)]
    dtypes = dtype, draw(mostly([dtype], torch.float32))
    options = {}
    if is_loss:
        options["reduction"] = draw(mostly(["none", "mean", "sum"], "max", None))
    if name == "box_iou" and draw(st.booleans()):
        options["fmt"] = draw(mostly(["xyxy", "xywh", "cxcywh"], "XYXY", None))
    elif name not in ("box_iou", "generalized_box_iou"):
        options["eps"] = draw(numbers(1e-7, 0.1, odd=(0, -1e-3)))
    pair = [boxes(*shape, extent=30).to(one) for shape, one in zip(shapes, dtypes, strict=True)]
    if draw(st.booleans()):
        pair[0][::3] = pair[0][::3].roll(2, 1)  # inverted
    return [draw(DISGUISES)(one) for one in pair], options


def roi_call(draw, name):
    dtype = draw(mostly([torch.float32, torch.float64], torch.int64))
    features = (torch.randn(2, draw(mostly([3], 0)), 9, 11) * 9).to(dtype)
    regions = rois(draw(COUNTS), 2, 18, 22, dtype)
    regions[::5, 1:] = regions[::5, 1:].roll(2, 1)  # inverted
    if draw(st.booleans()):
        regions = draw(mostly([list], tuple))([regions[:3, 1:], regions[3:, 1:]])
    else:
        regions = draw(mostly([unchanged, strided], torch.Tensor.tolist, lambda x: x[:, 1:]))(
            regions
        )
    features = draw(mostly([unchanged, channels_last, strided], torch.Tensor.numpy))(features)
    size = draw(
        mostly(
            [2, (3, 2), [1, 4]],
            *(np.array([2, 3]), np.int64(2), torch.tensor([2, 3]), torch.Size([2, 1])),
            *((2, 3, 4), (2,), 2.0, None, 0, True),
        )
    )
    options = {"spatial_scale": draw(numbers(0.5, 1, odd=(0, -1.0)))}
    if name == "roi_align":
        options["sampling_ratio"] = draw(mostly([-1, 0, 2], 2.0, np.int32(1)))
        options["aligned"] = draw(mostly([False, True], 1, None, np.True_))
    return [features, regions, size], options


def focal_loss_call(draw, name):
    shape, dtype = (draw(COUNTS), 5), draw(mostly([torch.float32, torch.float64], torch.bfloat16))
    logits = (2 * torch.randn(shape)).to(dtype)
    soft = torch.rand(shape).to(dtype)
    targets = draw(
        mostly(
            [soft, (soft > 0.9).to(dtype)],
            *(soft > 0.5, soft.round().long(), soft.double(), soft.mean(0), soft[:, :1]),
            torch.randint(5, shape[:1]),  # classes, which torchvision does not take
        )
    )
    layouts = mostly([unchanged], lambda x: x.t().contiguous().t() if x.dim() == 2 else x)
    options = {
        "alpha": draw(mostly([0.25, -1, 0, 1], 1.5, -0.5, float("nan"), torch.tensor(0.3), None)),
        "gamma": draw(mostly([2, 0, 1, 1.5], -1, float("inf"), torch.tensor(2.0), np.float32(2))),
        "reduction": draw(mostly(["none", "mean", "sum"], "max", None)),
    }
    return [draw(DISGUISES)(draw(layouts)(logits)), draw(layouts)(targets)], options


def masks_call(draw, name):
    shape = draw(COUNTS), draw(mostly([9, 70], 0, 1)), draw(mostly([11, 130], 0, 1))
    dtype = draw(mostly([torch.bool, torch.uint8, torch.float32], torch.int64, torch.complex64))
    masks = (torch.rand(shape) < draw(mostly([0.1, 0.5], 0, 0.005))) * torch.randn(shape) * 9
    masks = spoil(masks, 0.001) if dtype.is_floating_point else masks.long().to(dtype)
    return [draw(DISGUISES)(masks)], {}


CALLS = {"sigmoid_focal_loss": focal_loss_call, "masks_to_boxes": masks_call}


def outcome(function, arguments, options, with_gradient):
    def prepare(tensor):
        return tensor.detach().requires_grad_(with_gradient and tensor.is_floating_point())

    arguments = tree_map_only(torch.Tensor, prepare, arguments)
    try:
        result = function(*arguments, **options)
        if not result.requires_grad:
            return [result]
        wanted = [x for x in tree_leaves(arguments) if getattr(x, "requires_grad", False)]
        weights = torch.arange(result.numel()).sin().view(result.shape).to(result)
        gradients = torch.autograd.grad(result, wanted, weights, materialize_grads=True)
        return [result.detach(), *gradients]
    except Exception as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["nms", *FUNCTIONS])
def test_same_outcome(backend, name):
    if backend.name == "emulated":
        pytest.skip("the patch is the same Python on every back end")
    make_call = nms_call if "nms" in name else roi_call if "roi" in name else overlap_call
    make_call = CALLS.get(name, make_call)
    function, served = getattr(ops, name), []

    @settings(max_examples=3 * settings().max_examples)
    @given(seed=SEEDS, data=st.data(), with_gradient=st.booleans())
    def compare(seed, data, with_gradient):
        torch.manual_seed(seed)
        arguments, options = make_call(data.draw, name)
        call = (
            function,
            tree_map_only(torch.Tensor, backend.move, arguments),
            options,
            with_gradient,
        )
        expected = outcome(*call)
        with rcnn_ops.patch_torchvision():
            actual = outcome(*call)
            if len(served) < 3 and any("rcnn_ops" in op for op in ops_called(outcome, *call)):
                served.append(call)
        if isinstance(expected, list):
            assert isinstance(actual, list), actual
            assert_close(actual, expected, looser=20)
        elif not isinstance(actual, list):  # ours takes more dtypes than torchvision
            assert actual == expected

    compare()
    assert len(served) == 3


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_the_focal_loss_keeps_its_layout_and_every_derivative(reduction):
    def results():
        def total(logits, targets):
            return ops.sigmoid_focal_loss(logits, targets, reduction=reduction).square().sum()

        hessian = torch.autograd.functional.hessian(total, pair)
        transposed = ops.sigmoid_focal_loss(pair[0].t(), pair[1].t(), reduction=reduction)
        return hessian, torch.func.jvp(total, pair, pair), torch.tensor(transposed.stride())

    pair = torch.randn(3, 4, dtype=torch.float64), torch.rand(3, 4, dtype=torch.float64)
    expected = results()
    with rcnn_ops.patch_torchvision():
        assert_close(results(), expected, looser=20)
        assert "rcnn_ops::sigmoid_focal_loss" in ops_called(ops.sigmoid_focal_loss, *pair)


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 0, 4), (0, 3, 4)])
def test_empty_masks_follow_this_torchvision(shape):
    call = ops.masks_to_boxes, [torch.zeros(shape)], {}, False
    expected = outcome(*call)
    with rcnn_ops.patch_torchvision():
        assert repr(outcome(*call)) == repr(expected)

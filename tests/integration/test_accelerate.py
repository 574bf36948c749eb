"""`accelerate` on Faster, Mask and Keypoint R-CNN."""

import contextlib
import copy
import pickle

import pytest
import torch
import torchvision

import rcnn_ops
from accelerated import accelerated_copy
from detectors import detections, losses_and_gradients, make_batch, make_detector, ops_called
from support import assert_close, assert_same


@torch.no_grad()
def ranked_detections(model, images):
    """Scores that differ in their last bit alone, as on RoIs of the same pixels, rank by box."""
    results = []
    for one in model.eval()(images):
        keys = zip(one["scores"].float().neg().tolist(), one["boxes"].sum(1).tolist(), strict=True)
        order = [index for _, index in sorted((key, index) for index, key in enumerate(keys))]
        assert order
        assert (one["scores"].diff() <= 0).all()
        results += [one[key][order] for key in sorted(one)]
    return results


def assert_same_behaviour(model, original):
    weight = next(original.parameters())
    images, targets = make_batch(weight.device, weight.dtype)
    assert_close(ranked_detections(model, images), ranked_detections(original, images), looser=50)
    assert_close(
        *(losses_and_gradients(one, images, targets) for one in (model, original)), looser=50
    )


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN", "KeypointRCNN"])
@pytest.mark.parametrize("pyramid", [True, False])
def test_same_detections_losses_and_gradients(kind, pyramid):
    original = make_detector(kind, pyramid).double()  # in float32, rounding flips a few ReLUs
    model = accelerated_copy(original)
    assert_same(model.state_dict(), original.state_dict())
    assert_same_behaviour(model, original)


def test_on_every_back_end(backend):
    original = make_detector().to(backend.device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same_behaviour(accelerated_copy(original), original)


def test_the_fused_ops_are_the_ones_called():
    model, (images, targets) = accelerated_copy(make_detector()), make_batch()
    called = ops_called(losses_and_gradients, model, images, targets) | ops_called(
        detections, model, images
    )
    fused = (
        "generate_proposals",
        "match_boxes",
        "multiscale_roi_align_backward",
        "postprocess_detections_to_labels",
    )
    assert {f"rcnn_ops::{op}" for op in fused} <= called
    assert not any(op.startswith("torchvision::") for op in called)


def test_images_with_different_numbers_of_proposals():
    original = make_detector()
    original.rpn._post_nms_top_n["testing"] = 1000

    assert_same_behaviour(accelerated_copy(original), original)
    original.rpn.score_thresh = 1.0
    found = accelerated_copy(original).eval()(make_batch()[0])
    assert [one["boxes"].shape for one in found] == [(0, 4)] * 3


def test_copies_and_pickles():
    original = make_detector()
    model = pickle.loads(pickle.dumps(copy.deepcopy(accelerated_copy(original))))
    assert "Fused" in type(model.rpn).__name__
    assert_same_behaviour(model, original)


def test_distributed_data_parallel(tmp_path):
    original, (images, targets) = make_detector(), make_batch()
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(accelerated_copy(original))
        for one in (model, original):
            torch.manual_seed(0)
            for chosen in (slice(0, 2), slice(2, 3)):  # the second step has no objects
                sum(one(images[chosen], targets[chosen]).values()).backward()
        assert_close(*([p.grad for p in one.parameters()] for one in (model, original)), looser=50)
    finally:
        torch.distributed.destroy_process_group()


def test_boxes_stay_float32_under_autocast():
    original, (images, targets) = make_detector(), make_batch()
    original.rpn.anchor_generator.__init__(((16,), (32,), (1026,)), (0.5, 1, 2))
    exact = original.rpn.anchor_generator.cell_anchors
    with torch.autocast("cpu", torch.bfloat16):
        detections(original, images)  # leaves its anchors rounded
        model = accelerated_copy(original)
        assert model(images)[0]["boxes"].dtype == torch.float32
        assert all(x.isfinite().all() for x in losses_and_gradients(model, images, targets))
    assert_same(model.rpn.anchor_generator.cell_anchors, exact)


def test_customised_stages_are_left_working():
    original = make_detector()
    original.rpn.__class__ = type("MyNetwork", (type(original.rpn),), {})
    original.roi_heads.box_similarity = torchvision.ops.generalized_box_iou
    with pytest.warns(UserWarning, match="rpn is a MyNetwork.*in roi_heads, box_similarity"):
        model = rcnn_ops.accelerate(copy.deepcopy(original))
    assert "Fused" in type(model.roi_heads.box_roi_pool).__name__
    assert_same_behaviour(model, original)


def test_a_hook_on_the_anchors_is_called_and_named():
    original = make_detector()
    original.rpn.anchor_generator.register_forward_hook(lambda _, __, found: [x + 3 for x in found])
    with pytest.warns(UserWarning, match="in rpn, anchor_generator has a hook"):
        model = rcnn_ops.accelerate(copy.deepcopy(original))
    assert_same_behaviour(model, original)


@pytest.mark.parametrize("finest", [4, 3])
def test_scales_that_were_set_on_the_pooler_are_used(finest):
    original = make_detector()
    pooler = original.roi_heads.box_roi_pool
    pooler.scales = [1 / 16, 1 / 32, 1 / 64]
    pooler.map_levels = torchvision.ops.poolers.LevelMapper(finest, 6, 20, 4)
    expected = (
        contextlib.nullcontext() if finest == 4 else pytest.warns(match="not those of a pyramid")
    )
    with expected:
        assert_same_behaviour(rcnn_ops.accelerate(copy.deepcopy(original)), original)


@pytest.mark.parametrize("odd", ["dtypes", "order"])
def test_pyramids_that_the_fused_op_refuses_are_pooled_as_before(odd):
    maps = {name: torch.rand(1, 8, side, side) for name, side in (("0", 16), ("1", 8), ("2", 4))}
    if odd == "dtypes":  # as autocast leaves them, if some levels end in a normalisation
        maps["1"] = maps["1"].bfloat16()
    else:
        maps["1"] = maps.pop("1")
    original, boxes = make_detector(), torch.tensor([[0.0, 0, 20, 20], [5, 5, 45, 45]])
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (
            model.roi_heads.box_roi_pool(maps, [boxes], [(128, 128)])
            for model in (accelerated_copy(original), original)
        )
    assert_same(ours, theirs)


def test_an_image_without_objects_may_have_any_labels():
    original, (images, targets) = make_detector(), make_batch()
    targets[2]["labels"] = torch.zeros(1, 1, dtype=torch.int64)
    models = accelerated_copy(original), original
    assert_close(*(losses_and_gradients(one, images, targets) for one in models), looser=50)


@pytest.mark.parametrize("limit", [None, 10**9, -1])
def test_limits_that_are_none_or_huge(limit):
    original, images = make_detector().double(), make_batch(dtype=torch.float64)[0]
    original.roi_heads.detections_per_img = original.rpn._post_nms_top_n["testing"] = limit
    original.rpn._pre_nms_top_n["testing"] = 10**9
    found = detections(accelerated_copy(original), images)
    assert_close(found, detections(original, images), looser=50)
    assert max(one.untyped_storage().nbytes() for one in found) < 200_000


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision_trains(dtype):
    model, (images, targets) = accelerated_copy(make_detector().to(dtype)), make_batch()
    model.backbone.stages[0].register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype))
    gradients = losses_and_gradients(model, [image.to(dtype) for image in images], targets)
    assert all(x.isfinite().all() for x in gradients)


def test_an_unknown_model_is_returned_with_a_message():
    model = torch.nn.Linear(1, 1)
    with pytest.warns(UserWarning, match="Linear holds none of torchvision's detectors"):
        assert rcnn_ops.accelerate(model) is model


@pytest.mark.parametrize("level", [4.0, 5.5])
def test_a_canonical_level_that_is_a_float(level):
    original = make_detector("FasterRCNN", True).double()
    original.roi_heads.box_roi_pool.canonical_level = level
    assert_same_behaviour(accelerated_copy(original), original)


def test_box_weights_in_a_tensor():
    original = make_detector().double()
    for stage in (original.rpn, original.roi_heads):
        stage.box_coder.weights = 2 * torch.tensor(stage.box_coder.weights)
    assert_same_behaviour(accelerated_copy(original), original)

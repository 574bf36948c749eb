import contextlib
import copy
import functools
import inspect
import io
import pickle
import warnings

import pytest
import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection import _utils, roi_heads

import rcnn_ops
from detectors import detections, losses_and_gradients, make_batch, make_detector, ops_called
from examples_of_ops import Wrapper
from support import assert_close, assert_same


def accelerated_copy(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return rcnn_ops.accelerate(rcnn_ops.accelerate(copy.deepcopy(model)))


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
    fused = "generate_proposals match_boxes multiscale_roi_align_backward postprocess_detections"
    assert {f"rcnn_ops::{op}" for op in fused.split()} <= called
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


@pytest.mark.parametrize("how", ["export", "compile"])
def test_inference_is_one_graph(how):
    model, images = accelerated_copy(make_detector()).eval(), make_batch()[0][:2]
    with torch.no_grad():
        if how == "export":
            graph = torch.export.export(model, (images,)).module()
        else:
            graph = torch.compile(model, fullgraph=True, backend="aot_eager")
        others = [torch.rand_like(image) for image in images]
        torch.testing.assert_close(graph(others), model(others))


def test_customised_stages_are_left_working():
    original = make_detector()
    original.rpn.__class__ = type("MyNetwork", (type(original.rpn),), {})
    original.roi_heads.box_similarity = torchvision.ops.generalized_box_iou
    with pytest.warns(UserWarning, match="rpn is a MyNetwork.*in roi_heads, box_similarity"):
        model = rcnn_ops.accelerate(copy.deepcopy(original))
    assert "Fused" in type(model.roi_heads.box_roi_pool).__name__
    assert_same_behaviour(model, original)


def everything_replaceable(model):
    """Each function and method of torchvision's detection code, in each place that holds it."""
    modules = [detection.rpn, roi_heads, _utils, torchvision.ops.boxes, torchvision.ops.poolers]
    rpn, heads = model.rpn, model.roi_heads
    instances = [rpn, heads, rpn.anchor_generator, heads.box_roi_pool, heads.mask_roi_pool]
    for stage in (rpn, heads):
        instances += [stage.box_coder, stage.proposal_matcher, stage.fg_bg_sampler]
    classes = [type(one) for one in instances] + [torchvision.ops.poolers.LevelMapper]
    for owner in dict.fromkeys(modules + classes + instances):
        holder = type(owner) if owner in instances else owner
        for name, value in vars(holder).items():
            is_step = inspect.isfunction(value) and name not in ("__init__", "__repr__")
            if is_step and name not in ("_log_api_usage_once", "_assert_has_ops", "_upcast"):
                yield owner, name
    yield rpn, "box_similarity"


@pytest.mark.parametrize("when", ["before", "after"])
def test_whatever_is_replaced_is_still_called(monkeypatch, when):
    """Replaces one thing at a time, of all that torchvision's own model calls."""
    batch, called = make_batch(), set()

    def spy(patcher, owner, name):
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args, **kwargs):
            called.add((owner, name))
            return original(*args, **kwargs)

        if owner in instances:  # `setattr` would leave the original on the instance
            patcher.setitem(vars(owner), name, replacement)
        else:
            patcher.setattr(owner, name, replacement)

    def exercise():
        for pooler in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool):
            pooler.scales = None
        with torch.no_grad():
            model.eval()(batch[0][:1]), model.train()(batch[0][:1], batch[1][:1])

    model = make_detector("MaskRCNN")
    model.roi_heads.mask_predictor = torch.nn.Conv2d(256, 4, 1)
    stock_classes = {module: type(module) for module in model.modules()}
    places = list(everything_replaceable(model))
    instances = [owner for owner, _ in places if not isinstance(owner, (type, type(torch)))]
    with monkeypatch.context() as patcher:
        for place in reversed(places):
            spy(patcher, *place)
        exercise()
    used = [place for place in places if place in called]
    assert len(used) > 50

    for place in used:
        with monkeypatch.context() as patcher, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for module, stock_class in stock_classes.items():
                module.__class__ = stock_class
            steps = [lambda: spy(patcher, *place), lambda: rcnn_ops.accelerate(model)]  # noqa: B023
            for step in steps if when == "before" else reversed(steps):
                step()
            called.clear()
            exercise()
            assert called == {place}, place


def test_replaced_losses_are_used_beside_the_fused_ops(monkeypatch):
    monkeypatch.setattr(detection.rpn.RegionProposalNetwork, "compute_loss", lambda *_: (1, 2))
    replacement = functools.wraps(roi_heads.fastrcnn_loss)(lambda *_: (3, 4))
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", replacement)
    model = accelerated_copy(make_detector())
    assert sorted(model(*make_batch()).values()) == [1, 2, 3, 4]
    assert "rcnn_ops::generate_proposals" in ops_called(model, *make_batch())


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN"])
def test_traces_and_exports_to_onnx_as_before(kind):
    def converted(model):
        file, module = io.BytesIO(), Wrapper(lambda image: tuple(model([image])[0].values()))
        module.model = model.eval()
        torch.onnx.export(module.eval(), (first,), file, dynamo=False)
        return file.getvalue(), torch.jit.trace(module, first, check_trace=False)

    original, (first, second, _) = make_detector(kind), make_batch()[0]
    (file, trace), (expected_file, expected) = map(
        converted, (accelerated_copy(original), original)
    )
    assert_same(trace(second), expected(second))
    operators, expected_operators = (
        [node.op_type for node in pytest.importorskip("onnx").load_from_string(one).graph.node]
        for one in (file, expected_file)
    )
    assert operators == expected_operators


@pytest.mark.filterwarnings("ignore")
def test_scripts_as_before():
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    anchors = detection.anchor_utils.AnchorGenerator(((32,),))
    original = detection.FasterRCNN(backbone, 3, 96, 160, rpn_anchor_generator=anchors).eval()
    images = make_batch()[0][:1]
    scripts = map(torch.jit.script, (accelerated_copy(original), original))
    assert_same(*(script(images)[1] for script in scripts))


@pytest.mark.parametrize("on_the_class", [False, True])
def test_a_compiled_model_calls_what_was_replaced(monkeypatch, on_the_class):
    torch.compiler.reset()
    model, images = accelerated_copy(make_detector()).eval(), make_batch()[0][:1]
    owner = _utils.BoxCoder if on_the_class else model.roi_heads.box_coder
    decode = owner.decode
    monkeypatch.setattr(owner, "decode", lambda *arguments: decode(*arguments) / 2)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="eager")(images), model(images))


def test_an_unknown_model_is_returned_with_a_message():
    model = torch.nn.Linear(1, 1)
    with pytest.warns(UserWarning, match="Linear holds none of torchvision's detectors"):
        assert rcnn_ops.accelerate(model) is model

"""`accelerate` on RetinaNet, FCOS and SSD, and on Mask R-CNN's pasting."""

import copy
import functools
import inspect
import io
import pickle
import warnings

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import _utils, fcos, retinanet, roi_heads, ssd, transform
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator

import backends
import rcnn_ops
from detectors import (
    Backbone,
    detections,
    losses_and_gradients,
    make_batch,
    make_detector,
    ops_called,
)
from examples_of_ops import Wrapper
from support import NAN, assert_close, assert_same

CLASSES = 5
every_kind = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS", "SSD"])
with_focal_loss = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS"])
with_masks_too = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS", "SSD", "MaskRCNN"])


def make_model(kind, backbone=None):
    """Scores vary widely, and the threshold and both limits each drop some."""
    if kind == "MaskRCNN":
        model = make_detector(kind)
        model.roi_heads.mask_predictor = nn.Conv2d(256, 4, 1)
        return model
    torch.manual_seed(0)
    levels = 1 if backbone else 3
    backbone = backbone or Backbone(pyramid=True)
    options = {"num_classes": CLASSES, "topk_candidates": 40, "detections_per_img": 50}
    if kind == "SSD":
        anchors = DefaultBoxGenerator([[2]] * levels)
        options["head"] = ssd.SSDHead([8] * levels, anchors.num_anchors_per_location(), CLASSES)
        return ssd.SSD(backbone, anchors, (96, 128), score_thresh=0.25, **options)
    options |= {"min_size": 96, "max_size": 160}
    if kind == "FCOS":
        head = fcos.FCOSHead(8, 1, CLASSES, num_convs=0)
        anchors = AnchorGenerator((8, 16, 32)[:levels], (1,))
    else:
        head = retinanet.RetinaNetHead(8, 3, CLASSES, functools.partial(nn.GroupNorm, 2))
        anchors = AnchorGenerator((16, 32, 64)[:levels], (0.5, 1, 2))
    nn.init.normal_(head.classification_head.cls_logits.weight, std=0.3)
    nn.init.constant_(head.classification_head.cls_logits.bias, -3)
    nn.init.constant_(head.regression_head.bbox_reg.bias, 1.5 if kind == "FCOS" else 0)
    return getattr(detection, kind)(backbone, anchor_generator=anchors, head=head, **options)


def make_labelled_batch(device="cpu", dtype=torch.float32):
    images, targets = make_batch(device, dtype)
    for target in targets:
        target["labels"] = target["labels"].cumsum(0)
    return images, targets


def accelerated_copy(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return rcnn_ops.accelerate(rcnn_ops.accelerate(copy.deepcopy(model)))


def assert_same_behaviour(model, original, batch=None):
    weight = next(original.parameters())
    images, targets = batch or make_labelled_batch(weight.device, weight.dtype)
    assert_close(detections(model, images), detections(original, images), looser=10)
    steps = [losses_and_gradients(one, images, targets) for one in (model, original)]
    assert_close(*steps, looser=10)


def our_ops(function, *arguments):
    called = ops_called(function, *arguments)
    return {op.removeprefix("rcnn_ops::") for op in called if op.startswith("rcnn_ops::")}


@every_kind
def test_same_detections_losses_and_gradients(backend, kind):
    original = make_model(kind).to(backend.device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_same_behaviour(accelerated_copy(original), original)


@every_kind
def test_copies_and_pickles_in_float64(kind):
    original = make_model(kind).double()
    model = pickle.loads(pickle.dumps(accelerated_copy(nn.ModuleList([original]))))[0]
    assert "Fused" in type(model).__name__
    assert isinstance(model, type(original))
    assert_same(model.state_dict(), original.state_dict())
    assert_same_behaviour(model, original)


@with_masks_too
def test_on_real_photos(shared_data, kind):
    paths = sorted((shared_data / "raccoon" / "images").iterdir())[:3]
    images = [torchvision.io.decode_image(str(path), mode="RGB").double() / 255 for path in paths]
    original = make_model(kind).double()
    with torch.no_grad():
        found = original.eval()(images)
    assert all(len(one["scores"].unique()) >= 10 for one in found)
    targets = [{key: value[:4] for key, value in one.items()} for one in found]
    if kind == "MaskRCNN":
        targets = [{**one, "masks": one["masks"][:, 0] > 0.5} for one in targets]
    assert_same_behaviour(accelerated_copy(original), original, (images, targets))


@pytest.mark.parametrize(
    ("kind", "in_inference", "in_training"),
    [
        ("RetinaNet", "postprocess_one_stage", {"match_boxes", "sigmoid_focal_loss_and_gradient"}),
        ("FCOS", "postprocess_one_stage", {"sigmoid_focal_loss_and_gradient"}),
        ("SSD", "postprocess_one_stage", set()),
        ("MaskRCNN", "paste_masks", set()),
    ],
)
def test_the_fused_ops_are_called_also_under_the_patch(kind, in_inference, in_training):
    model, (images, targets) = accelerated_copy(make_model(kind)), make_labelled_batch()
    assert in_training <= our_ops(model.train(), images, targets)
    assert in_inference in our_ops(detections, model, images)
    with rcnn_ops.patch_torchvision():
        assert in_inference in our_ops(detections, accelerated_copy(model), images)


class CountWaits(torch.overrides.TorchFunctionMode):
    """Counts the calls of torch that would read a GPU's memory from the host."""

    READS = frozenset(["item", "tolist", "nonzero", "unique", "__bool__", "__int__", "__index__"])
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        by_mask = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        self.count += name in self.READS or by_mask or (name == "where" and len(args) == 1)
        return function(*args, **(kwargs or {}))


@with_masks_too
def test_inference_waits_for_the_device_as_often_whatever_it_finds(kind):
    def waits(model, images):
        with backends.use("emulated") as emulated, CountWaits() as in_torch, torch.no_grad():
            before = emulated.library.rcnn_ops_waits()
            model.eval()(images)
            return in_torch.count + emulated.library.rcnn_ops_waits() - before

    original, images = make_model(kind), make_batch()[0]
    model, expected = accelerated_copy(original), 2 if kind == "MaskRCNN" else 1
    assert waits(original, images[:1]) > 5
    assert waits(model, images[:2]) == expected
    getattr(model, "roi_heads", model).score_thresh = 1.0
    assert waits(model, images[:1]) == expected


@with_masks_too
def test_nothing_found_and_no_objects(kind):
    original, (images, targets) = make_model(kind), make_labelled_batch()
    getattr(original, "roi_heads", original).score_thresh = 1.0
    models = accelerated_copy(original), original
    with torch.no_grad():
        ours, theirs = (one.eval()(images) for one in models)
    assert [list(one) for one in ours] == [list(one) for one in theirs]
    torch.testing.assert_close(ours, theirs)
    assert_close(*(losses_and_gradients(one, images[2:], targets[2:]) for one in models))


@with_masks_too
def test_detections_keep_their_gradients(kind):
    def gradients(model):
        image = make_batch(dtype=torch.float64)[0][0].requires_grad_()
        (found,) = model.eval()([image])
        floats = [value for value in found.values() if value.is_floating_point()]
        return [torch.autograd.grad(one.sum(), image, retain_graph=True)[0] for one in floats]

    original = make_model(kind).double()
    assert_close(gradients(accelerated_copy(original)), gradients(original), looser=50)


@with_focal_loss
def test_losses_have_every_kind_of_derivative(kind):
    def derivatives(model):
        def loss(image):
            return model([image], targets[:1])["classification"]

        image = images[0].clone().requires_grad_()
        (first,) = torch.autograd.grad(loss(image), image, create_graph=True)
        (second,) = torch.autograd.grad(first.square().sum(), image)
        with torch.autograd.forward_ad.dual_level():
            dual = loss(torch.autograd.forward_ad.make_dual(images[0], images[0]))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        return first, second, tangent, torch.func.grad(loss)(images[0])

    original, (images, targets) = (
        make_model(kind).double(),
        make_labelled_batch("cpu", torch.double),
    )
    assert_close(derivatives(accelerated_copy(original)), derivatives(original), looser=50)


@with_focal_loss
@pytest.mark.parametrize(
    "labels",
    [[0, 4, 0], [-1, 2, -2], [5, 5, 5], [1.0, 2.0, 3.0], [], torch.tensor([1, 2, 3]).int()],
    ids=str,
)
def test_odd_labels_give_the_same_loss_or_error(kind, labels):
    def outcome(model):
        try:
            return losses_and_gradients(model, images[:1], targets[:1])
        except (IndexError, RuntimeError) as error:
            return type(error)

    original, (images, targets) = make_model(kind), make_batch()
    targets[0]["labels"] = torch.as_tensor(labels, dtype=torch.int64 if labels == [] else None)
    actual, expected = outcome(accelerated_copy(original)), outcome(original)
    if isinstance(expected, list):
        assert_close(actual, expected, looser=10)
    else:
        assert actual is expected


@every_kind
@pytest.mark.parametrize(
    "options",
    [
        {"detections_per_img": None},
        {"detections_per_img": -1},
        {"detections_per_img": 0},
        {"detections_per_img": 10**9, "topk_candidates": 10**9},
        {"score_thresh": torch.tensor(0.3)},
        {"score_thresh": 0, "nms_thresh": 1},
    ],
    ids=str,
)
def test_odd_options(kind, options):
    original, images = make_model(kind).double().eval(), make_batch(dtype=torch.float64)[0][:1]
    vars(original).update(options)
    with torch.no_grad():
        found = accelerated_copy(original)(images)
        torch.testing.assert_close(found, original(images))
    assert found[0]["boxes"].untyped_storage().nbytes() < 200_000


@every_kind
def test_equal_scores_give_the_same_boxes_in_some_order(kind):
    original, images = make_model(kind), make_batch()[0][:1]
    vars(original).update(topk_candidates=10**4, detections_per_img=None, nms_thresh=1.0)
    original.head.register_forward_hook(lambda _, __, out: {k: out[k].round() for k in out})
    ours, theirs = (
        sorted(torch.column_stack(detections(model, images)).round(decimals=2).tolist())
        for model in (accelerated_copy(original), original)
    )
    torch.testing.assert_close(torch.tensor(ours), torch.tensor(theirs))


@every_kind
def test_nan_scores_are_dropped(kind):
    def spoil(_, __, outputs):
        outputs["cls_logits"][:, ::3] = NAN

    original, images = make_model(kind), make_batch()[0]
    original.head.register_forward_hook(spoil)
    assert_close(detections(accelerated_copy(original), images), detections(original, images))


@every_kind
def test_each_image_keeps_its_own_anchors(kind):
    original = make_model(kind)
    original.anchor_generator.register_forward_hook(
        lambda _, __, anchors: [one + 3 * image for image, one in enumerate(anchors)]
    )
    assert_same_behaviour(accelerated_copy(original), original)


@every_kind
def test_autocast(kind):
    original, (images, targets) = make_model(kind), make_labelled_batch()
    models = accelerated_copy(original), original
    # torch 2.10 would train on the weights that it cached without a gradient.
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        (boxes, _, scores), (_, _, expected_scores) = (detections(x, images[:1]) for x in models)
        losses = [one.train()(images, targets) for one in models]
    assert boxes.dtype == scores.dtype == torch.float32
    assert_close(scores[:3].bfloat16(), expected_scores[:3].bfloat16())
    torch.testing.assert_close(*losses, rtol=1e-2, atol=0)
    sum(losses[0].values()).backward()
    assert all(weight.grad.isfinite().all() for weight in models[0].head.parameters())


def test_subclasses_and_odd_coders_are_left_working():
    original = make_model("RetinaNet")
    original.__class__ = type("MyNet", (type(original),), {})
    with pytest.warns(UserWarning, match="the model is a MyNet, not torchvision's RetinaNet"):
        model = rcnn_ops.accelerate(copy.deepcopy(original))
    assert "Fused" in type(model.head.classification_head).__name__
    assert_same_behaviour(model, original)

    original = make_model("FCOS")
    original.box_coder.normalize_by_size = False
    with pytest.warns(UserWarning, match="in the model, box_coder does not normalize"):
        assert_same_behaviour(rcnn_ops.accelerate(copy.deepcopy(original)), original)


@pytest.mark.parametrize("shape", [(2, 1, 7, 14), (2, 3, 7, 7)])
def test_masks_of_odd_shapes_paste_as_before(shape):
    original, masks = make_model("MaskRCNN").eval(), torch.rand(shape)
    boxes = torch.tensor([[3.0, 4, 40, 30], [0, 9, 22, 50]])
    ours, theirs = (
        model.transform.postprocess([{"masks": masks, "boxes": boxes}], [(50, 60)], [(75, 90)])
        for model in (accelerated_copy(original), original)
    )
    torch.testing.assert_close(ours, theirs)


def test_masks_keep_their_dtype_under_autocast(backend):
    original, masks = make_model("MaskRCNN").eval(), torch.rand(2, 1, 7, 7).bfloat16()
    found = {"masks": masks, "boxes": torch.tensor([[3.0, 4, 40, 30], [0, 9, 22, 50]])}
    found = {key: backend.move(value) for key, value in found.items()}
    with torch.autocast(backend.device, torch.bfloat16):
        ours, theirs = (
            model.transform.postprocess([dict(found)], [(50, 60)], [(75, 90)])
            for model in (accelerated_copy(original), original)
        )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0.02)


def everything_replaceable(model):
    """Each function and method that the model may call, in each place that holds it."""
    if isinstance(model, detection.MaskRCNN):
        modules, instances = [transform, roi_heads], [model.transform]
    else:
        is_fcos = isinstance(model, detection.FCOS)
        modules = [inspect.getmodule(model), _utils, torchvision.ops.boxes]
        instances = [model, model.box_coder, model.head, model.head.classification_head]
        instances.append(model.head.box_coder if is_fcos else model.proposal_matcher)
    for owner in dict.fromkeys([*modules, *map(type, instances), *instances]):
        for name, value in vars(type(owner) if owner in instances else owner).items():
            unused = "__init__", "_log_api_usage_once", "_assert_has_ops", "_upcast"
            if inspect.isfunction(value) and name not in unused:
                yield owner, name, owner in instances


@with_masks_too
@pytest.mark.filterwarnings("ignore")
def test_whatever_is_replaced_is_still_called(monkeypatch, kind):
    """Replaces one thing at a time, before and after `accelerate`, of all that the model calls."""
    (images, targets), called = make_labelled_batch(), set()

    def spy(patcher, owner, name, is_instance):
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*args, **kwargs):
            called.add((owner, name, is_instance))
            return original(*args, **kwargs)

        if is_instance:  # `setattr` would leave the original on the instance
            patcher.setitem(vars(owner), name, replacement)
        else:
            patcher.setattr(owner, name, replacement)

    @torch.no_grad()
    def exercise():
        model.eval()(images[:1])
        if kind != "MaskRCNN":
            model.train()(images[:2], targets[:2])

    model = make_model(kind)
    stock_classes = {module: type(module) for module in model.modules()}
    places = list(everything_replaceable(model))
    with monkeypatch.context() as patcher:
        for place in reversed(places):
            spy(patcher, *place)
        exercise()
    used = [place for place in places if place in called]
    assert len(used) > 10

    for place in used:
        for is_accelerated_first in (False, True):
            for module, stock_class in stock_classes.items():
                module.__class__ = stock_class
            with monkeypatch.context() as patcher:
                if is_accelerated_first:
                    rcnn_ops.accelerate(model)
                spy(patcher, *place)
                if not is_accelerated_first:
                    rcnn_ops.accelerate(model)
                called.clear()
                exercise()
                assert called == {place}, place


@with_masks_too
def test_inference_compiles_to_one_graph(kind):
    torch.compiler.reset()
    # torch 2.10 takes compiling for exporting, which keeps torchvision's code and its graph breaks.
    is_exporting = torch.compile(lambda x: x + torch.compiler.is_exporting(), backend="eager")
    is_one_graph = not is_exporting(torch.zeros(()))
    model, images = accelerated_copy(make_model(kind)).eval(), make_batch()[0][:1]
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=is_one_graph, backend="eager")
        torch.testing.assert_close(compiled(images), model(images))


@pytest.mark.filterwarnings("ignore")
@every_kind
def test_traces_and_exports_to_onnx_as_before(kind):
    def converted(model):
        file, module = io.BytesIO(), Wrapper(lambda image: tuple(model([image])[0].values()))
        module.model = model.eval()
        torch.onnx.export(module.eval(), (image,), file, dynamo=False)
        nodes = pytest.importorskip("onnx").load_from_string(file.getvalue()).graph.node
        return [node.op_type for node in nodes], torch.jit.trace(module, image, check_trace=False)

    original, image = make_model(kind), make_batch()[0][0]
    with torch.no_grad():
        ours, theirs = converted(accelerated_copy(original)), converted(original)
    assert ours[0] == theirs[0]
    assert_same(ours[1](image.flip(1)), theirs[1](image.flip(1)))


@pytest.mark.filterwarnings("ignore")
@every_kind
def test_scripts_as_before(kind):
    backbone = nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    original, images = make_model(kind, backbone).eval(), make_batch()[0][:1]
    scripts = map(torch.jit.script, (accelerated_copy(original), original))
    assert_same(*(script(images)[1] for script in scripts))

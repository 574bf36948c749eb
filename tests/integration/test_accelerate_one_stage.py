"""`accelerate` on RetinaNet, FCOS and SSD, and on Mask R-CNN's pasting."""

import copy
import pickle

import pytest
import torch
import torchvision
from torch import nn

import backends
import rcnn_ops
from accelerated import (
    accelerated_copy,
    every_kind,
    make_labelled_batch,
    make_model,
    with_masks_too,
)
from detectors import (
    detections,
    losses_and_gradients,
    make_batch,
    ops_called,
)
from support import NAN, assert_close, assert_same

with_focal_loss = pytest.mark.parametrize("kind", ["RetinaNet", "FCOS"])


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

    original = make_model(kind).double()
    images, targets = make_labelled_batch(dtype=torch.float64)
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

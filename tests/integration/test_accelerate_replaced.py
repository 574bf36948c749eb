"""An accelerated model calls whatever the user has replaced, before or after `accelerate`."""

import functools
import inspect

import pytest
import torch
import torchvision
from torchvision.models import detection
from torchvision.models.detection import _utils, roi_heads, transform

import rcnn_ops
from accelerated import accelerated_copy, make_labelled_batch, make_model, with_masks_too
from detectors import make_batch, make_detector, ops_called

NOT_STEPS = "__init__", "__repr__", "_log_api_usage_once", "_assert_has_ops", "_upcast"


def everything_replaceable(modules_and_classes, instances):
    """Each of their functions and methods, in each place that holds it."""
    for owner in dict.fromkeys([*modules_and_classes, *map(type, instances), *instances]):
        for name, value in vars(type(owner) if owner in instances else owner).items():
            if inspect.isfunction(value) and name not in NOT_STEPS:
                yield owner, name


def spy(patcher, owner, name, called):
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args, **kwargs):
        called.add((owner, name))
        return original(*args, **kwargs)

    if inspect.isclass(owner) or inspect.ismodule(owner):
        patcher.setattr(owner, name, replacement)
    else:  # `setattr` would leave the original on the instance
        patcher.setitem(vars(owner), name, replacement)


@torch.no_grad()
def assert_replacements_are_called(model, places, exercise, more_than):
    """Replaces one thing at a time, of all that torchvision's own model calls."""
    stock_classes = {module: type(module) for module in model.modules()}
    called = set()
    with pytest.MonkeyPatch.context() as patcher:
        for place in reversed(places):
            spy(patcher, *place, called)
        exercise()
    used = [place for place in places if place in called]
    assert len(used) > more_than

    for place in used:
        for is_accelerated_first in (False, True):
            for module, stock_class in stock_classes.items():
                module.__class__ = stock_class
            with pytest.MonkeyPatch.context() as patcher:
                if is_accelerated_first:
                    rcnn_ops.accelerate(model)
                spy(patcher, *place, called)
                if not is_accelerated_first:
                    rcnn_ops.accelerate(model)
                called.clear()
                exercise()
                assert called == {place}, place


@pytest.mark.filterwarnings("ignore")
def test_in_the_stages_of_an_rcnn():
    model, (images, targets) = make_model("MaskRCNN"), make_batch()
    rpn, heads, poolers = model.rpn, model.roi_heads, torchvision.ops.poolers
    holders = detection.rpn, roi_heads, _utils, torchvision.ops.boxes, poolers, poolers.LevelMapper
    instances = [rpn, heads, rpn.anchor_generator, heads.box_roi_pool, heads.mask_roi_pool]
    for stage in (rpn, heads):
        instances += [stage.box_coder, stage.proposal_matcher, stage.fg_bg_sampler]

    def exercise():
        heads.box_roi_pool.scales = heads.mask_roi_pool.scales = None
        model.eval()(images[:1])
        model.train()(images[:1], targets[:1])

    places = [*everything_replaceable(holders, instances), (rpn, "box_similarity")]
    assert_replacements_are_called(model, places, exercise, more_than=50)


@with_masks_too
@pytest.mark.filterwarnings("ignore")
def test_in_one_stage_detectors_and_pasting(kind):
    model, (images, targets) = make_model(kind), make_labelled_batch()
    if kind == "MaskRCNN":
        modules, instances = [transform, roi_heads], [model.transform]
    else:
        modules = [inspect.getmodule(model), _utils, torchvision.ops.boxes]
        instances = [model, model.box_coder, model.head, model.head.classification_head]
        instances.append(model.head.box_coder if kind == "FCOS" else model.proposal_matcher)

    def exercise():
        model.eval()(images[:1])
        if kind != "MaskRCNN":
            model.train()(images[:2], targets[:2])

    places = list(everything_replaceable(modules, instances))
    assert_replacements_are_called(model, places, exercise, more_than=10)


def test_replaced_losses_are_used_beside_the_fused_ops(monkeypatch):
    monkeypatch.setattr(detection.rpn.RegionProposalNetwork, "compute_loss", lambda *_: (1, 2))
    replacement = functools.wraps(roi_heads.fastrcnn_loss)(lambda *_: (3, 4))
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", replacement)
    model = accelerated_copy(make_detector())
    assert sorted(model(*make_batch()).values()) == [1, 2, 3, 4]
    assert "rcnn_ops::generate_proposals" in ops_called(model, *make_batch())


@pytest.mark.parametrize("on_the_class", [False, True])
def test_a_compiled_model_calls_what_was_replaced(monkeypatch, on_the_class):
    torch.compiler.reset()
    model, images = accelerated_copy(make_detector()).eval(), make_batch()[0][:1]
    owner = _utils.BoxCoder if on_the_class else model.roi_heads.box_coder
    decode = owner.decode
    monkeypatch.setattr(owner, "decode", lambda *arguments: decode(*arguments) / 2)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model, backend="eager")(images), model(images))

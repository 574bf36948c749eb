import copy
import pickle
import warnings

import pytest
import torch
import torchvision
from torchvision.models.detection import roi_heads

import rcnn_ops
from detectors import detections, losses_and_gradients, make_batch, make_detector, ops_called
from support import assert_close, assert_same


def accelerated_copy(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return rcnn_ops.accelerate(rcnn_ops.accelerate(copy.deepcopy(model)))


def assert_same_behaviour(model, original):
    weight = next(original.parameters())
    images, targets = make_batch(weight.device, weight.dtype)
    assert_close(detections(model, images), detections(original, images), looser=50)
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
    assert not any(op.startswith(("torchvision::", "aten::smooth_l1")) for op in called)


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
    with pytest.warns(UserWarning, match="rpn is a MyNetwork.*roi_heads.box_similarity"):
        model = rcnn_ops.accelerate(copy.deepcopy(original))
    assert type(model.roi_heads.box_roi_pool) is rcnn_ops.MultiScaleRoIAlign
    assert_same_behaviour(model, original)


def test_a_replaced_method_or_loss_is_respected(monkeypatch):
    model = make_detector()
    model.rpn.compute_loss = lambda *_: (torch.tensor(1.0), torch.tensor(2.0))
    with pytest.warns(UserWarning, match="rpn.compute_loss has been replaced"):
        rcnn_ops.accelerate(model)
    monkeypatch.setattr(
        roi_heads, "fastrcnn_loss", lambda *_: (torch.tensor(3.0), torch.tensor(4.0))
    )
    assert sorted(model(*make_batch()).values()) == [1, 2, 3, 4]


def test_an_unknown_model_is_returned_with_a_message():
    model = torch.nn.Linear(1, 1)
    with pytest.warns(UserWarning, match="Linear holds none of torchvision's R-CNN models"):
        assert rcnn_ops.accelerate(model) is model

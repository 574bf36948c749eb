import copy

import pytest
import safetensors.torch
import timm
import torch
import torchvision

from detectors import make_batch, ops_called
from rcnn_ops.errors import InputError
from rcnn_ops.models import MODELS, RCNN, DetectorConfig, FasterRCNN, FastRCNN, backbone, targets
from support import assert_close, boxes

TINY = {
    "pretrained": False,
    "backbone": "test_resnet",
    "min_size": 96,
    "head_width": 32,
    "crop_size": 32,
}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("kind", "settings"), [*((kind, {}) for kind in MODELS), ("faster-rcnn", {"strides": [16]})]
)
def test_torchvisions_interface(kind, settings, precision):
    model, (images, truths) = MODELS[kind](["a", "b"], **TINY, **settings), make_batch()
    model.precision = precision
    for chosen in (slice(0, 3), slice(2, 3)):  # the last image has no objects
        model.zero_grad()
        sum(model(images[chosen], truths[chosen]).values()).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    for image, found in zip(images, model.eval()(images), strict=True):
        assert found["boxes"].dtype == found["scores"].dtype == torch.float32
        assert set(found["labels"].tolist()) <= {1, 2}
        assert 0 < len(found["boxes"]) == len(found["scores"]) <= 100
        assert (found["boxes"][:, 2:] <= torch.tensor(image.shape[:0:-1]) + 1e-3).all()


def test_a_single_map_is_the_papers_model():
    model = FasterRCNN(["a"], **TINY, strides=[16])
    assert model.proposal_network.cell_anchors.shape == (1, 9, 4)
    assert model.config.anchor_sizes == [[128, 256, 512]]
    assert "rcnn_ops::roi_pool_backward" in ops_called(
        lambda: sum(model(*make_batch()).values()).backward()
    )


@pytest.mark.parametrize("kind", [FastRCNN, RCNN])
def test_the_callers_proposals_are_used(kind):
    model, images = kind(["a"], **TINY).eval(), make_batch()[0][:2]
    given = [torch.tensor([[10.0, 20, 50, 70]]), torch.empty(0, 4)]
    first, second = model(images, proposals=given)
    torch.testing.assert_close(first["boxes"], given[0], atol=0.5, rtol=0)
    assert len(second["boxes"]) == 0
    assert len(model(images[1:], proposals=given[1:])[0]["boxes"]) == 0


def test_sampling_follows_the_papers_rules():
    target = {
        "boxes": torch.tensor([[0.0, 0, 10, 10]]),
        "labels": torch.tensor([3]),
        "ignored": torch.tensor([[5.0, 0, 99, 10]]),
    }
    # Overlaps of 0.6, 0.2 and 0.05; one inside the crowd; padding.
    proposals = torch.tensor(
        [[[0.0, 0, 10, 6], [0, 0, 2, 10], [0, 0, 1, 5], [8, 0, 12, 10], [0, 0, 0, 0]]]
    )
    for least, expected in ((0.1, {0: 3, 5: 3, 1: 0}), (0.0, {0: 3, 5: 3, 1: 0, 2: 0})):
        sample = targets.draw_rois(
            proposals, [target], DetectorConfig(["a"], rois_per_image=8, background_iou=least)
        )
        drawn = dict(zip(sample.indices[0].tolist(), sample.labels[0].tolist(), strict=True))
        assert drawn == expected | {-1: targets.NO_LABEL}


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_050", "resnetv2_50"])
def test_folding_batch_norm_changes_nothing(name):
    network, image = timm.create_model(name, features_only=True), torch.randn(2, 3, 64, 64)
    network(image * 3 + 1)  # moves the statistics away from the identity
    folded = copy.deepcopy(network.eval())
    assert backbone.fold_batch_norms(folded)
    assert_close(folded(image), network(image), looser=20)


def test_backbone_weights_from_a_file(tmp_path):
    network, image = timm.create_model("resnet18").eval(), torch.randn(1, 3, 64, 64)
    safetensors.torch.save_file(network.state_dict(), tmp_path / "weights.safetensors")
    model = FastRCNN(["a"], tmp_path / "weights.safetensors")
    assert_close(model.backbone(image)[0], network.forward_intermediates(image)[1][3], looser=20)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules())
    assert not model.backbone.body.layer1[1].conv2.weight.requires_grad
    assert model.backbone.body.layer2[0].conv1.weight.requires_grad


def test_vgg_has_the_papers_layers():
    with torch.device("meta"):
        model = RCNN(["a"], False, backbone="vgg16", frozen_norm=True)
        features = model.network(torch.ones(1, 3, 224, 224))
    assert {name: x.shape[1] for name, x in features.items()} == {
        "pool5": 25088,
        "fc6": 4096,
        "fc7": 4096,
    }


def test_from_torchvision_gives_the_same_detections():
    """On weights made here: the tests download nothing."""
    images = make_batch()[0]
    original = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None,
        min_size=200,
        max_size=250,
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=10,
    )
    with torch.no_grad():
        for layer in original.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
                layer.weight.uniform_(0.1, 0.5)
        original.backbone(original.transform(images)[0].tensors)
        original.roi_heads.box_predictor.cls_score.weight *= 100
        model = FasterRCNN.from_torchvision(original.eval())
        expected = original(images)
        torch.testing.assert_close(model(images), expected, rtol=1e-3, atol=1e-2)
    assert all(len(one["boxes"]) == 10 for one in expected)
    assert model.config.class_names[:2] == ["person", "bicycle"]


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="model is not a fasterrcnn_resnet50_fpn"):
        FasterRCNN.from_torchvision(torch.nn.Linear(1, 1))
    with pytest.raises(InputError, match="backbone is 'hf-hub:someone/something'"):
        FasterRCNN(["a"], backbone="hf-hub:someone/something")
    model, image = FasterRCNN(["a"], **TINY), torch.rand(3, 50, 50)
    for images, truth, message in [
        ([image.permute(1, 2, 0)], None, r"shape \[50, 50, 3\]"),
        ([image], None, "one target per image"),
        ([image], [{"boxes": boxes(1), "labels": torch.tensor([0])}], r"labels is \[0\]"),
        (
            [image],
            [{"boxes": torch.ones(1, 4), "labels": torch.tensor([1])}],
            "no finite, positive size",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            model(images, truth)

"""A timm backbone works, or is refused in one line before the run's folder is made."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from rcnn_ops import engine
from rcnn_ops.errors import InputError
from rcnn_ops.models import RCNN, FasterRCNN
from scenes import command, tiny_model
from support import assert_close


def weights_of(name, folder, keep=lambda key: True, **options):
    state = timm.create_model(name, **options).state_dict()
    path = folder / f"{name}.safetensors"
    save_file({key: x.contiguous() for key, x in state.items() if keep(key)}, path)
    return path


@pytest.mark.parametrize("model", ["faster-rcnn", "rcnn"])
@pytest.mark.parametrize("name", ["mobilevit_xxs", "test_mambaout", "test_efficientnet"])
def test_it_trains_from_its_weights(name, model, photos, tmp_path):
    options = {"strides": [8, 16], "min_size": 64, "search_boxes": 4, "rois_per_image": 4}
    weights, run = weights_of(name, tmp_path, num_classes=7), tmp_path / "run"
    engine.train(photos, run, model=model, backbone=name, pretrained=weights, epochs=0.5, **options)
    assert engine.evaluate(engine.load(run), photos, split="all")["images"] == 3


@pytest.mark.parametrize(
    "options",
    [
        "--backbone swin_tiny_patch4_window7_224",
        "--backbone vit_tiny_patch16_224 --model rcnn",
        "--backbone vit_tiny_patch16_224 --single-map",
        "--backbone test_vit",
        "--backbone skresnet18 --image-size 160 --batch-size 1",
    ],
)
def test_one_that_cannot_work_is_refused(options, photos, tmp_path):
    with pytest.raises(SystemExit, match=options.split()[1]) as refusal:
        command("train", photos, "--out", tmp_path / "run", "--from-scratch", *options.split())
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "run").exists()


def test_norms_of_pooled_maps_train_in_batches(photos, tmp_path):
    options = {"backbone": "skresnet18", "strides": [8], "min_size": 160, "head_width": 8}
    model = engine.train(photos, tmp_path / "run", pretrained=False, epochs=0.5, **options)
    assert model.backbone.body.bn1.num_batches_tracked == 1  # the trial step has left no trace


def test_rcnn_reads_a_channels_last_backbone():
    model, crops = RCNN(["a"], False, backbone="test_mambaout").eval(), torch.rand(2, 3, 64, 64)
    last_stage = model.network.body(crops)[-1]
    assert last_stage.shape[3] == model.svms.in_features == 64
    assert_close(model.network(crops)["fc7"], last_stage.mean((1, 2)))


def test_weights_that_do_not_fit_are_refused(tmp_path):
    engine.save(tiny_model(), tmp_path / "run")
    without_statistics = weights_of("test_resnet", tmp_path, lambda key: "running" not in key)
    for name, weights, cause in [
        ("test_resnet", tmp_path / "run/model.safetensors", "they lack"),
        ("test_resnet", without_statistics, "they lack .*running_mean"),
        ("test_efficientnet", weights_of("test_convnext", tmp_path), "they lack"),
        ("test_convnext", weights_of("test_convnext", tmp_path, depths=(1, 2, 5, 2)), "no place"),
    ]:
        for kind in (FasterRCNN, RCNN):
            with pytest.raises(InputError, match=f"do not fit the backbone {name}: .*{cause}"):
                kind(["a"], weights, backbone=name)


def test_weights_need_only_the_layers_in_use(tmp_path):
    weights = weights_of("test_resnet", tmp_path, lambda key: not key.startswith(("fc", "layer4")))
    model = FasterRCNN(["a"], weights, backbone="test_resnet", strides=[16])
    assert model.backbone(torch.rand(1, 3, 64, 64))[0].shape[2:] == (4, 4)

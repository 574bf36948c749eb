"""Small torchvision detectors with random weights, and inputs for them."""

import torch
from torch import nn
from torchvision.models import detection
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from support import boxes


class Backbone(nn.Module):
    out_channels = 8

    def __init__(self, pyramid):
        super().__init__()
        self.stages = nn.ModuleList(
            [nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2), nn.Conv2d(8, 8, 2, 2)]
        )
        self.pyramid = FeaturePyramidNetwork([8] * 3, 8) if pyramid else None

    def forward(self, x):
        # Padding is flat and would give equal scores, which torchvision ranks in no fixed order.
        x = x + torch.arange(x[0].numel(), device=x.device).sqrt().mul(999).sin().view(x.shape[1:])
        levels = {str(i): (x := stage(x)) for i, stage in enumerate(self.stages)}
        return self.pyramid(levels) if self.pyramid else levels["0"]


def make_detector(kind="FasterRCNN", pyramid=True):
    torch.manual_seed(0)
    sizes = ((16,), (32,), (64,)) if pyramid else ((16, 32, 64),)
    options = {
        "min_size": 96,
        "max_size": 160,
        "rpn_anchor_generator": detection.anchor_utils.AnchorGenerator(sizes, (0.5, 1, 2)),
        "rpn_post_nms_top_n_test": 60,
        "box_batch_size_per_image": 32,
        "box_detections_per_img": 12,
        "box_roi_pool": MultiScaleRoIAlign(list("012"), 3, 2, canonical_scale=32),
    }
    if kind == "KeypointRCNN":
        options["keypoint_head"] = nn.Conv2d(8, 512, 1)
    if kind == "MaskRCNN":
        options["mask_head"] = nn.Conv2d(8, 256, 1)
    model = getattr(detection, kind)(
        Backbone(pyramid), 2 if kind == "KeypointRCNN" else 4, **options
    )
    # Scores far enough apart that rounding cannot reorder them.
    for layer in model.rpn.head.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.1)
    nn.init.ones_(model.rpn.head.conv[0][0].bias)
    return model


def make_batch(device="cpu", dtype=torch.float32):
    """The last image has no objects."""
    torch.manual_seed(1)
    images = [torch.rand(3, *size).to(device, dtype) for size in ((100, 140), (120, 90), (96, 96))]
    targets = [
        {
            "boxes": boxes(count, extent=45, dtype=dtype),
            "labels": torch.ones(count, dtype=torch.int64),
            "masks": (torch.rand(count, *image.shape[1:]) < 0.5).byte(),
            "keypoints": torch.cat([torch.rand(count, 17, 2) * 80, torch.ones(count, 17, 1)], -1),
        }
        for count, image in zip((3, 2, 0), images, strict=True)
    ]
    return images, [{key: value.to(device) for key, value in one.items()} for one in targets]


def detections(model, images):
    with torch.no_grad():
        found = model.eval()(images)
    assert all(len(one["boxes"]) for one in found)
    return [one[key] for one in found for key in sorted(one)]


def losses_and_gradients(model, images, targets):
    torch.manual_seed(2)
    losses = model.train()(images, targets)
    trained = [p for p in model.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(sum(losses.values()), trained, allow_unused=True)
    # torchvision's objectness loss is float32 even in a float64 model.
    return [x.float() for x in (*map(losses.get, sorted(losses)), *gradients) if x is not None]


def ops_called(function, *args):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args)
    return {event.key.replace("::_", "::") for event in profile.key_averages()}

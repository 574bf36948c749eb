"""Fast R-CNN's head (Girshick 2015, section 2): pools each RoI, then scores and refines it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Losses
from rcnn_ops.models.targets import BOX_LOSS_BETA, Sample
from rcnn_ops.ops.multiscale_roi_align import multiscale_roi_align
from rcnn_ops.ops.roi_pool import roi_pool
from rcnn_ops.ops.smooth_l1_loss import smooth_l1_loss

POOLED_SIDE = 7


def classification_loss(logits: Tensor, sample: Sample) -> Tensor:
    total = functional.cross_entropy(logits.flatten(0, 1), sample.labels.flatten(), reduction="sum")
    return total / (sample.labels >= 0).sum().clamp(min=1)


class BoxHead(nn.Module):
    def __init__(self, config: DetectorConfig, channels: int) -> None:
        super().__init__()
        self.config = config
        classes, width = len(config.class_names) + 1, config.head_width
        self.fc6 = nn.Linear(POOLED_SIDE**2 * channels, width)  # reads row, column, channel
        self.fc7 = nn.Linear(width, width)
        self.logits = nn.Linear(width, classes)
        self.deltas = nn.Linear(width, 4 * classes)
        for layer, deviation in ((self.logits, 0.01), (self.deltas, 0.001)):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def forward(self, maps: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits `[B, R, C]` and deltas `[B, R, 4 * C]` for boxes `[B, R, 4]`."""
        scales = [1 / stride for stride in self.config.strides]
        if self.config.has_pyramid:
            pooled = multiscale_roi_align(
                maps, list(boxes), POOLED_SIDE, scales, 2, self.config.aligned
            )
        else:
            pooled = roi_pool(maps[0], list(boxes), POOLED_SIDE, scales[0])
        hidden = self.fc7(self.fc6(pooled.permute(0, 2, 3, 1).flatten(1)).relu_()).relu_()
        hidden = hidden.unflatten(0, boxes.shape[:2]).float()
        with torch.autocast(boxes.device.type, enabled=False):  # bfloat16 would tie many scores
            return self.logits(hidden), self.deltas(hidden)

    def losses(self, maps: list[Tensor], sample: Sample) -> Losses:
        logits, deltas = self(maps, sample.boxes)
        labels = sample.labels[..., None]
        own = deltas.unflatten(2, (-1, 4)).take_along_dim(labels.clamp(min=0)[..., None], 2)[
            :, :, 0
        ]
        regression = smooth_l1_loss(own, sample.deltas, labels > 0, BOX_LOSS_BETA, "sum")
        return {
            "loss_classifier": classification_loss(logits, sample),
            "loss_box_reg": regression / (labels >= 0).sum().clamp(min=1),
        }

"""The region proposal network (Ren et al. 2015, section 3.1)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rcnn_ops.models import targets as sampling
from rcnn_ops.models.config import DetectorConfig
from rcnn_ops.models.detector import Losses
from rcnn_ops.models.preparation import Batch, Target
from rcnn_ops.ops.anchors import generate_anchors, make_cell_anchors
from rcnn_ops.ops.decode_boxes import UNIT_WEIGHTS
from rcnn_ops.ops.generate_proposals import generate_proposals
from rcnn_ops.ops.match_boxes import match_boxes
from rcnn_ops.ops.smooth_l1_loss import smooth_l1_loss


class ProposalNetwork(nn.Module):
    cell_anchors: Tensor

    def __init__(self, config: DetectorConfig, in_channels: int) -> None:
        super().__init__()
        self.config = config
        cells = torch.stack(
            [make_cell_anchors(sizes, config.anchor_ratios) for sizes in config.anchor_sizes]
        )
        self.register_buffer("cell_anchors", cells)
        self.hidden = nn.Conv2d(in_channels, config.channels, 3, padding=1)
        self.objectness = nn.Conv2d(config.channels, cells.shape[1], 1)
        self.deltas = nn.Conv2d(config.channels, 4 * cells.shape[1], 1)
        for layer in (self.hidden, self.objectness, self.deltas):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.get_parameter("bias"))
        if not config.frozen_norm:  # a backbone that starts from nothing needs larger gradients
            nn.init.kaiming_normal_(self.hidden.weight)

    def forward(
        self, maps: list[Tensor], batch: Batch, targets: list[Target] | None = None
    ) -> tuple[Tensor, Losses]:
        """Proposals `[B, R, 4]`, padded with zeros, and the losses if there are targets."""
        if self.config.has_feature_pyramid:
            maps = [*maps, maps[-1][..., ::2, ::2].contiguous(memory_format=torch.channels_last)]
        hidden = [self.hidden(x).relu_() for x in maps]
        objectness, deltas = [self.objectness(x) for x in hidden], [self.deltas(x) for x in hidden]
        grids, cells = [x.shape[-2:] for x in maps], list(self.cell_anchors)
        height, width = batch.pixels.shape[-2:]
        strides = [
            (stride, stride)
            if self.config.true_anchor_stride
            else (height // rows, width // columns)
            for stride, (rows, columns) in zip(self.config.anchor_strides, grids, strict=True)
        ]
        before, after = (
            self.config.test_proposals if targets is None else self.config.train_proposals
        )
        proposals, _, _ = generate_proposals(
            objectness, deltas, cells, strides, batch.sizes, before, after
        )
        if targets is None:
            return proposals, {}
        return proposals, self._losses(
            objectness, deltas, generate_anchors(cells, grids, strides), targets
        )

    def _losses(
        self, objectness: list[Tensor], deltas: list[Tensor], anchors: Tensor, targets: list[Target]
    ) -> Losses:
        matches = [match_boxes(target["boxes"], anchors, 0.7, 0.3, True) for target in targets]
        sample = sampling.stack(
            [
                sampling.draw(anchors, *pair, 256, 0.5, UNIT_WEIGHTS)
                for pair in zip(matches, targets, strict=True)
            ]
        )

        def sampled(levels: list[Tensor], width: int) -> Tensor:
            rows = torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)
            return rows.take_along_dim(sample.indices.clamp(min=0)[..., None], 1).float()

        is_object, is_used = sample.labels[..., None] > 0, sample.labels[..., None] >= 0
        count = is_used.sum().clamp(min=1)
        classification = functional.binary_cross_entropy_with_logits(
            sampled(objectness, 1), is_object.float(), is_used.float(), reduction="sum"
        )
        regression = smooth_l1_loss(
            sampled(deltas, 4), sample.deltas, is_object, sampling.BOX_LOSS_BETA, "sum"
        )
        return {"loss_objectness": classification / count, "loss_rpn_box_reg": regression / count}

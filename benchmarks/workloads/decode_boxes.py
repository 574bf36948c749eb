from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.harness import Case


def _inputs() -> tuple[Tensor, Tensor]:
    return torch.randn(1000, 4 * 91), inputs.clustered(1000)


def cases() -> Iterator[Case]:
    peer = BoxCoder((1, 1, 1, 1)).decode_single
    name = "Decoding, 1,000 boxes x 91 classes"
    yield Case(name, _inputs, rcnn_ops.decode_boxes, peer)
    yield Case(
        name, _inputs, rcnn_ops.decode_boxes, peers.compiled(peer), peer_name="torch.compile"
    )

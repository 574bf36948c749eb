from collections.abc import Iterator

import torch
from torch import Tensor
from torchvision.models.detection._utils import BoxCoder

import rcnn_ops
from benchmarks import inputs, peers
from benchmarks.harness import Case


def _inputs() -> tuple[Tensor, Tensor]:
    return torch.randn(1000, 4 * 91), inputs.clustered(1000)


def _pairs() -> tuple[Tensor, Tensor]:
    return inputs.objects(10_000), inputs.clustered(10_000)


def cases() -> Iterator[Case]:
    coder = BoxCoder((1, 1, 1, 1))
    peer = coder.decode_single
    name = "Decoding, 1,000 boxes x 91 classes"
    yield Case(name, _inputs, rcnn_ops.decode_boxes, peer)
    yield Case(
        name, _inputs, rcnn_ops.decode_boxes, peers.compiled(peer), peer_name="torch.compile"
    )
    yield Case("Encoding, 10,000 boxes", _pairs, rcnn_ops.encode_boxes, coder.encode_single)

"""Inference from CUDA graphs, which spare the launch of each kernel."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rcnn_ops.models import tiling
from rcnn_ops.models.faster_rcnn import FasterRCNN
from rcnn_ops.models.preparation import Batch, Target, check_images
from rcnn_ops.ops.postprocess_detections import Detections


class GraphedDetector:
    """Detects as a Faster R-CNN does, replaying a CUDA graph for each resized shape.

    Args:
        model: on a GPU. Its settings and layers must not be changed afterwards.
        shapes: how many of the latest shapes keep their graph.

    Example:
        >>> from rcnn_ops.models import FasterRCNN
        >>> model = FasterRCNN(["cat"], pretrained=False, backbone="test_resnet", min_size=64)
        >>> detector = GraphedDetector(model.cuda())
        >>> sorted(detector([torch.rand(3, 64, 64, device="cuda")])[0])
        ['boxes', 'labels', 'scores']
    """

    def __init__(self, model: FasterRCNN, shapes: int = 8) -> None:
        if not model.mean.is_cuda:
            raise ValueError(f"model is on {model.mean.device}, expected a CUDA device")
        self.model = model.eval()
        # Torch's default stream for capturing stays on whichever GPU captured first.
        self._capture_stream = torch.cuda.Stream(model.mean.device)
        self._graph_for = functools.lru_cache(shapes)(self._capture)

    @torch.no_grad()
    def __call__(self, images: Sequence[Tensor]) -> list[Target]:
        check_images(images, None)
        return tiling.detect_in_views(self._replay, self.model.config, images, None)

    def _replay(self, images: Sequence[Tensor], proposals: Sequence[Tensor] | None) -> list[Target]:
        batch = self.model.prepare(images)
        with torch.cuda.device(batch.pixels.device):
            graph, pixels, outputs = self._graph_for(batch.pixels.shape, tuple(batch.sizes))
            pixels.copy_(batch.pixels)
            graph.replay()
        # The next replay overwrites the outputs, and `unpacked` copies only the boxes.
        found = outputs._replace(scores=outputs.scores.clone(), labels=outputs.labels.clone())
        return batch.unpacked(found)

    def _capture(
        self, shape: torch.Size, sizes: tuple[tuple[int, int], ...]
    ) -> tuple[Any, Tensor, Detections]:
        pixels = self.model.mean.new_zeros(shape).contiguous(memory_format=torch.channels_last)
        batch, graph = Batch(pixels, list(sizes), torch.empty(0)), torch.cuda.CUDAGraph()
        with self.model.autocast():
            self.model.detect(batch)  # cuDNN and cuBLAS set themselves up outside the capture
            with torch.cuda.graph(graph, stream=self._capture_stream):
                outputs = self.model.detect(batch)
        return graph, pixels, outputs

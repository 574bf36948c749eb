"""Faster R-CNN as one file of standard ONNX operators, from a photo's bytes to its detections.

Torch exports the network, the choice of tiles and their merging. Resizing and the loop over tiles,
whose shapes follow from values, are written here in ONNX's own notation.
"""

import contextlib
import json
from pathlib import Path

import onnx
import onnx.inliner
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from rcnn_ops import tiles
from rcnn_ops.integration.onnx import onnx_translations
from rcnn_ops.models import Detector, DetectorConfig, tiling
from rcnn_ops.models.preparation import Batch

_PRODUCER = "rcnn_ops"
_IMPORTS = 'opset_import: ["": {opset}, "parts": 1]'

_VIEW = """
<domain: "parts", {imports}>
View (image, window, whole) => (boxes, scores, labels) {{
    yx = Constant<value = int64[2] {{1, 0}}>()
    zeros = Constant<value = int64[2] {{0, 0}}>()
    starts, ends = Split<num_outputs = 2>(window)
    crop = Slice(image, starts, ends, yx)
    shape = Shape<end = 2>(crop)
    sides = Cast<to = 11>(shape)
    shorter = ReduceMin(sides)
    longer = ReduceMax(sides)
    min_size = Constant<value = double {{{min_size}}}>()
    max_size = Constant<value = double {{{max_size}}}>()
    max_scale = Constant<value = double {{{max_scale}}}>()
    by_shorter = Div(min_size, shorter)
    by_longer = Div(max_size, longer)
    scale = Min(by_shorter, by_longer, max_scale)
    scaled = Mul(sides, scale)
    truncated = Cast<to = 7>(scaled)
    one = Constant<value = int64 {{1}}>()
    size = Max(truncated, one)

    channels_first = Transpose<perm = [2, 0, 1]>(crop)
    floats = Cast<to = 1>(channels_first)
    first = Constant<value = int64[1] {{0}}>()
    batch = Unsqueeze(floats, first)
    leading = Constant<value = int64[2] {{1, 3}}>()
    resized_shape = Concat<axis = 0>(leading, size)
    resized = Resize<mode = "linear", antialias = {antialias}, exclude_outside = {antialias}>(
        batch, , , resized_shape)
    levels = {rounding}(resized)
    mean = Constant<value = float[3, 1, 1] {{{mean}}}>()
    deviation = Constant<value = float[3, 1, 1] {{{deviation}}}>()
    centred = Sub(levels, mean)
    normalised = Div(centred, deviation)

    multiple = Constant<value = int64 {{{multiple}}}>()
    negated = Neg(size)
    padding = Mod(negated, multiple)
    pads = Concat<axis = 0>(zeros, zeros, zeros, padding)
    pixels = Pad<mode = "{padding}">(normalised, pads)
    boxes, scores, labels = parts.Network(pixels, size, window, whole)
}}
"""

_MAIN = """
<ir_version: 9, {imports}>
detector (uint8[height, width, 3] image)
    => (float[count, 4] boxes, float[count] scores, int64[count] labels) {{
    shape = Shape<end = 2>(image)
    yx = Constant<value = int64[2] {{1, 0}}>()
    ends = Gather(shape, yx)
    zeros = Constant<value = int64[2] {{0, 0}}>()
    whole = Concat<axis = 0>(zeros, ends)
    {views}
    boxes, scores, labels = parts.Merge(all_boxes, all_scores, all_labels)
}}
"""

_ONE_VIEW = "all_boxes, all_scores, all_labels = parts.View(image, whole, whole)"

# An image that fits in one tile has the same window twice.
_ALL_VIEWS = """
    windows = parts.Windows(image)
    listed = Shape<end = 1>(windows)
    one = Constant<value = int64[1] {1}>()
    two = Constant<value = int64[1] {2}>()
    is_one_tile = Equal(listed, two)
    counts = Where(is_one_tile, one, listed)
    views = Squeeze(counts)
    always = Constant<value = bool {1}>()
    boxes_by_view, scores_by_view, labels_by_view = Loop(views, always) <
        body = each_view (int64 view, bool going)
            => (bool still_going, float[?, 4] its_boxes, float[?] its_scores, int64[?] its_labels) {
            still_going = Identity(going)
            window = Gather(windows, view)
            its_boxes, its_scores, its_labels = parts.View(image, window, whole)
        }>
    rows = Constant<value = int64[2] {-1, 4}>()
    flat = Constant<value = int64[1] {-1}>()
    all_boxes = Reshape(boxes_by_view, rows)
    all_scores = Reshape(scores_by_view, flat)
    all_labels = Reshape(labels_by_view, flat)
"""


class Windows(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.tile_size = config.tile_size

    def forward(self, image: Tensor) -> Tensor:
        return tiles.windows_of(image.shape[0], image.shape[1], self.tile_size)


class Network(nn.Module):
    """One view's detections, in the image's coordinates. Padding has a score of 0."""

    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, pixels: Tensor, size: Tensor, window: Tensor, whole: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        size, window, whole = size.float(), window.float(), whole.float()
        scales = (size.flip(0) / (window[2:] - window[:2])).repeat(2)
        found = self.model.detect(Batch(pixels, size[None], scales[None]))
        boxes, scores = found.boxes[0] / scales + window[:2].repeat(2), found.scores[0]
        if tile_size := self.model.config.tile_size:
            scores = scores * tiles.may_report(boxes, window, whole, tile_size)
        return boxes, scores, found.labels[0]


class Merge(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        real = (scores > 0).nonzero()[:, 0]
        found = {"boxes": boxes[real], "scores": scores[real], "labels": labels[real]}
        return tuple(
            (tiling.merge(found, self.config) if self.config.tile_size else found).values()
        )


def _as_function(part: nn.Module, *inputs: tuple[Tensor, tuple[int, ...]]) -> onnx.FunctionProto:
    """Each input is an example, with those of its dimensions that vary."""
    program = torch.onnx.export(
        part.eval(),
        tuple(example for example, _ in inputs),
        dynamo=True,
        dynamic_shapes=[dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs],
        custom_translation_table=onnx_translations(),
        verbose=False,
    )
    assert program is not None
    exported = program.model_proto
    graph = exported.graph
    weights = [onnx.helper.make_node("Constant", [], [x.name], value=x) for x in graph.initializer]
    return onnx.helper.make_function(
        "parts",
        type(part).__name__,
        [value.name for value in graph.input],
        [value.name for value in graph.output],
        [*weights, *graph.node],
        [one for one in exported.opset_import if one.domain == ""],
    )


def _parts(model: Detector) -> list[onnx.FunctionProto]:
    config, unit = model.config, model.config.side_multiple
    # Every map of the example is several cells wide and high, or torch would fix its size.
    height, width = 8 * unit, 10 * unit
    window, count = torch.tensor([0, 0, width, height]), 7
    parts = [
        _as_function(
            Network(model),
            (torch.zeros(1, 3, height, width), (2, 3)),
            (torch.tensor([height, width]), ()),
            (window, ()),
            (window.clone(), ()),
        ),
        _as_function(
            Merge(config),
            (torch.ones(count, 4), (0,)),
            (torch.ones(count), (0,)),
            (torch.ones(count, dtype=torch.int64), (0,)),
        ),
    ]
    if config.tile_size:
        image = torch.empty(3 * config.tile_size, 4 * config.tile_size, 3, dtype=torch.uint8)
        parts.append(_as_function(Windows(config), (image, (0, 1))))
    return parts


def assemble(model: Detector) -> onnx.ModelProto:
    config, parts = model.config, _parts(model)
    imports = _IMPORTS.format(opset=parts[0].opset_import[0].version)
    mean, deviation = (
        ", ".join(f"{255 * value:.6f}" for value in x.flatten().tolist())
        for x in (model.mean, model.deviation)
    )
    view = _VIEW.format(
        imports=imports,
        min_size=config.min_size,
        max_size=config.max_size,
        max_scale=config.max_size if config.enlarge else 1,
        antialias=int(config.antialias),
        rounding="Round" if config.antialias else "Identity",  # as torch resizes bytes
        mean=mean,
        deviation=deviation,
        padding="edge" if config.image_pyramid else "constant",
        multiple=config.side_multiple,
    )
    views = _ALL_VIEWS if config.tile_size else _ONE_VIEW
    whole = onnx.parser.parse_model(_MAIN.format(imports=imports, views=views))
    whole.functions.extend([onnx.parser.parse_function(view), *parts])
    whole = onnx.inliner.inline_local_functions(whole)
    del whole.opset_import[1:]
    whole.producer_name = _PRODUCER
    onnx.helper.set_model_props(whole, {"class_names": json.dumps(list(config.class_names))})
    return whole


def was_assembled(path: Path) -> bool:
    """Whether the file holds a model from `assemble`."""
    with contextlib.suppress(DecodeError, OSError):
        return onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER
    return False

"""Peers other than torchvision, on torch's thread count. Each imports its package on first use."""

import functools
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Run

CPU_ONLY = {"OpenVINO", "ONNX Runtime", "lsnms", "powerboxes"}


def compiled(function: Run) -> Run:
    return torch.compile(function, dynamic=False)


def _openvino_request(build: Any, *shapes: torch.Size) -> Any:
    import openvino
    from openvino import opset13

    parameters = [opset13.parameter(list(shape), openvino.Type.f32) for shape in shapes]
    model = openvino.Model([build(opset13, *parameters).output(0)], parameters)
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    return openvino.Core().compile_model(model, "CPU", settings).create_infer_request()


def _infer(request: Any, *tensors: Tensor) -> Tensor:
    arrays = [tensor.numpy() for tensor in tensors]
    return torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])


@functools.cache
def _openvino_nms(count: int, threshold: float) -> Any:
    def build(ops: Any, boxes: Any, scores: Any) -> Any:
        limits = torch.tensor([count]), torch.tensor([threshold]), torch.tensor([0.0])
        return ops.non_max_suppression(boxes, scores, *(ops.constant(x.numpy()) for x in limits))

    return _openvino_request(build, torch.Size([1, count, 4]), torch.Size([1, 1, count]))


def openvino_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return _infer(_openvino_nms(len(boxes), threshold), boxes[None], scores[None, None])[:, 2]


@functools.cache
def _openvino_roi_pool(shapes: tuple[torch.Size, ...], side: int, scale: float) -> Any:
    return _openvino_request(
        lambda ops, *both: ops.roi_pooling(*both, [side, side], scale), *shapes
    )


def openvino_roi_pool(features: Tensor, rois: Tensor, side: int, scale: float) -> Tensor:
    return _infer(_openvino_roi_pool((features.shape, rois.shape), side, scale), features, rois)


@functools.cache
def _onnxruntime_roi_align(side: int, scale: float, ratio: int) -> Any:
    import onnx.parser
    import onnxruntime

    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 16]>
        align (float[N, C, H, W] x, float[K, 4] boxes, int64[K] images) => (float[K, C, S, S] y) {{
            y = RoiAlign <output_height = {side}, output_width = {side}, spatial_scale = {scale},
                sampling_ratio = {ratio}, coordinate_transformation_mode = "output_half_pixel">
                (x, boxes, images)
        }}""")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows our turn
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnxruntime_roi_align(features: Tensor, rois: Tensor, *options: Any) -> Tensor:
    feed = {"x": features, "boxes": rois[:, 1:].contiguous(), "images": rois[:, 0].long()}
    (pooled,) = _onnxruntime_roi_align(*options).run(None, {k: x.numpy() for k, x in feed.items()})
    return torch.from_numpy(pooled)


def lsnms_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    import lsnms

    return torch.from_numpy(lsnms.nms(boxes.numpy(), scores.numpy(), threshold)).long()


def powerboxes_iou(boxes1: Tensor, boxes2: Tensor) -> Any:
    """It gives 1 - IoU, which is left as it is until the check."""
    import powerboxes

    return powerboxes.iou_distance(boxes1.numpy(), boxes2.numpy())


def _for_powerboxes(rotated_boxes: Tensor) -> Any:
    """It takes float64 alone, and its angles run clockwise."""
    converted = rotated_boxes.numpy().astype("float64")
    converted[:, 4] *= -1
    return converted


def powerboxes_rotated_iou(boxes1: Tensor, boxes2: Tensor) -> Any:
    """1 - IoU, as for upright boxes."""
    import powerboxes

    return powerboxes.rotated_iou_distance(_for_powerboxes(boxes1), _for_powerboxes(boxes2))


def powerboxes_rotated_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    import powerboxes

    kept = powerboxes.rotated_nms(_for_powerboxes(boxes), scores.double().numpy(), threshold, 0.0)
    return torch.from_numpy(kept.astype("int64"))

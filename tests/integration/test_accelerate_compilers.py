"""An accelerated model under `torch.compile`, export, tracing and TorchScript."""

import io

import pytest
import torch
from torchvision.models import detection

from accelerated import accelerated_copy, every_kind, make_model, with_masks_too
from detectors import make_batch, make_detector
from examples_of_ops import Wrapper
from support import assert_same, needs_torchscript


@pytest.mark.parametrize("how", ["export", "compile"])
def test_faster_rcnn_is_one_graph(how):
    model, images = accelerated_copy(make_detector()).eval(), make_batch()[0][:2]
    with torch.no_grad():
        if how == "export":
            graph = torch.export.export(model, (images,)).module()
        else:
            graph = torch.compile(model, fullgraph=True, backend="aot_eager")
        others = [torch.rand_like(image) for image in images]
        torch.testing.assert_close(graph(others), model(others))


@with_masks_too
def test_inference_compiles_to_one_graph(kind):
    torch.compiler.reset()
    # torch 2.10 takes compiling for exporting, which keeps torchvision's code and its graph breaks.
    is_exporting = torch.compile(lambda x: x + torch.compiler.is_exporting(), backend="eager")
    is_one_graph = not is_exporting(torch.zeros(()))
    model, images = accelerated_copy(make_model(kind)).eval(), make_batch()[0][:1]
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=is_one_graph, backend="eager")
        torch.testing.assert_close(compiled(images), model(images))


def assert_same_onnx_and_trace(original, image, other_image):
    def converted(model):
        file, module = io.BytesIO(), Wrapper(lambda image: tuple(model([image])[0].values()))
        module.model = model.eval()
        torch.onnx.export(module.eval(), (image,), file, dynamo=False)
        nodes = pytest.importorskip("onnx").load_from_string(file.getvalue()).graph.node
        return [node.op_type for node in nodes], torch.jit.trace(module, image, check_trace=False)

    operators, trace = converted(accelerated_copy(original))
    expected_operators, expected_trace = converted(original)
    assert operators == expected_operators
    assert_same(trace(other_image), expected_trace(other_image))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN"])
@needs_torchscript
def test_an_rcnn_traces_and_exports_to_onnx_as_before(kind):
    assert_same_onnx_and_trace(make_detector(kind), *make_batch()[0][:2])


@pytest.mark.filterwarnings("ignore")
@every_kind
@torch.no_grad()  # with a gradient, torchvision's code would run anyway
@needs_torchscript
def test_one_stage_traces_and_exports_to_onnx_as_before(kind):
    original, image = make_model(kind), make_batch()[0][0]
    assert_same_onnx_and_trace(original, image, image.flip(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["FasterRCNN", "RetinaNet", "FCOS", "SSD"])
@needs_torchscript
def test_scripts_as_before(kind):
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    if kind == "FasterRCNN":
        anchors = detection.anchor_utils.AnchorGenerator(((32,),))
        original = detection.FasterRCNN(backbone, 3, 96, 160, rpn_anchor_generator=anchors).eval()
    else:
        original = make_model(kind, backbone).eval()
    images = make_batch()[0][:1]
    scripts = map(torch.jit.script, (accelerated_copy(original), original))
    assert_same(*(script(images)[1] for script in scripts))

"""What emulation cannot show: streams, graphs, waits and device-side assertions."""

import subprocess
import sys

import pytest
import torch

import rcnn_ops
from examples_of_ops import FIXED_SHAPE, NAMES, make_examples, run
from rcnn_ops.models import FasterRCNN, GraphedDetector
from support import assert_close, assert_same

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

EXAMPLES = make_examples(scale=8)


@pytest.mark.parametrize("name", NAMES)
def test_matches_the_cpu_on_a_side_stream(name):
    example, stream = EXAMPLES[name], torch.cuda.Stream()

    def on_late_inputs(*inputs):
        torch.cuda._sleep(20_000_000)  # work on any other stream would overtake the copies
        return example.function(*(x.clone() for x in inputs))

    with torch.cuda.stream(stream):
        actual = [x.cpu() for x in run(example, on_late_inputs, "cuda")]
    assert_close(actual, run(example), looser=4)


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_replays_from_a_graph(name):
    """Capture fails if anything waits for the device, in torch or in our kernels."""
    example = EXAMPLES[name]
    inputs = [x.cuda() for x in example.tensors]
    example.function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = example.function(*inputs)
    inputs[0].mul_(0.9)
    graph.replay()
    assert_same(outputs, example.function(*inputs))


def test_training_targets_never_wait():
    truths, anchors = (x.cuda() for x in EXAMPLES["match_boxes"].tensors)
    torch.cuda.set_sync_debug_mode("error")
    try:
        indices, _ = rcnn_ops.sample_boxes(rcnn_ops.match_boxes(truths, anchors, 0.5, 0.2), 64, 0.5)
        deltas = rcnn_ops.encode_boxes(truths[:64], anchors[indices]).requires_grad_()
        rcnn_ops.smooth_l1_loss(deltas, truths[:64]).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert deltas.grad.any()


def test_mixed_devices_are_refused():
    with pytest.raises(RuntimeError, match="boxes2 is on cpu, expected cuda:0 like boxes1"):
        rcnn_ops.box_iou(torch.ones(1, 4).cuda(), torch.ones(1, 4))


def test_an_index_outside_the_batch_asserts():
    call = "rcnn_ops.roi_align(torch.ones(1, 1, 4, 4).cuda(), torch.ones(1, 5).cuda(), 2).cpu()"
    command = [sys.executable, "-c", f"import torch, rcnn_ops; {call}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert "batch index" in result.stdout + result.stderr


def test_a_whole_detector_replays_from_a_graph():
    model = FasterRCNN(["a", "b"], pretrained=False, backbone="test_resnet").cuda().eval()
    graphed = GraphedDetector(model)
    for image in torch.rand(3, 3, 100, 150, device="cuda"):
        with torch.no_grad():
            assert_same(graphed([image]), model([image]))

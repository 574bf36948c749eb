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


def test_running_out_of_memory_raises_torchs_error():
    many = torch.zeros(1, 4, device="cuda").expand(1 << 21, 4)
    for boxes in (many, many.clone().requires_grad_()):
        with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory. .* total capacity"):
            rcnn_ops.box_iou(boxes, boxes)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. "):
        rcnn_ops.nms_padded(many[None, :9], many[None, :9, 0], 0.5, 1 << 40)
    with pytest.raises(RuntimeError, match=r"^CUDA out of memory\. "):
        torch.ops.rcnn_ops.box_iou(many, many, "iou", 0.0)
    assert rcnn_ops.box_iou(many[:2], many[:2]).tolist() == [[0, 0], [0, 0]]


def test_running_out_of_memory_in_a_backward_pass():
    pixel = torch.ones(1, device="cuda", requires_grad=True)
    huge = pixel.expand(1, 1, 1 << 21, 1 << 21)
    pooled = rcnn_ops.roi_align(huge, torch.tensor([[0.0, 0, 0, 4, 4]], device="cuda"), 2)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. "):
        pooled.sum().backward()


def test_tensors_that_fit_one_at_a_time_but_not_together():
    maps = torch.ones(1, 64, 4, 4, device="cuda", requires_grad=True)
    rois = torch.zeros(4, 5, device="cuda")  # 256 MiB of maxima, and as much of their positions
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + (384 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\. .* Int tensor"):
            rcnn_ops.roi_pool(maps, rois, 512)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_detector_captures_on_a_stream_of_its_own(monkeypatch):
    """With a second GPU, torch's shared stream would be the first one's."""
    monkeypatch.setattr(torch.cuda.graph, "default_capture_stream", "another GPU's stream")
    model = FasterRCNN(["a"], pretrained=False, backbone="test_resnet").cuda().eval()
    images = [torch.rand(3, 100, 150, device="cuda")]
    with torch.no_grad():
        assert_same(GraphedDetector(model)(images), model(images))


def test_a_whole_detector_replays_from_a_graph_on_each_gpu():
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        model = FasterRCNN(["a", "b"], pretrained=False, backbone="test_resnet").to(device).eval()
        graphed = GraphedDetector(model)
        for image in torch.rand(3, 3, 100, 150, device=device):
            with torch.no_grad():
                assert_same(graphed([image]), model([image]))

"""What every op promises: torch's compilers and transforms, reproducibility, no waiting."""

import concurrent.futures
import contextlib
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import backends
import rcnn_ops
from examples_of_ops import (
    DIFFERENTIABLE,
    FIXED_SHAPE,
    NAMES,
    Wrapper,
    inputs_of,
    make_examples,
    run,
)
from rcnn_ops.ops.roi_align import roi_align_op
from support import SEEDS, assert_close, assert_same, boxes, misaligned, spoil, strided

EXAMPLES = make_examples()
every_op = pytest.mark.parametrize("name", NAMES)
every_gradient = pytest.mark.parametrize("name", DIFFERENTIABLE)


class Recorder(TorchDispatchMode):
    """Records each call of our ops, as a call of the twin that has autograd."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "rcnn_ops":
            self.calls.append((op.__name__.split(".")[0].lstrip("_"), args))
        return op(*args, **(kwargs or {}))


@every_op
def test_opcheck(name):
    with Recorder() as recorder:
        run(EXAMPLES[name])
    assert recorder.calls
    for op, args in recorder.calls:
        has_gradient = not op.endswith(("backward", "gradient"))
        args = tree_map_only(
            torch.Tensor,
            lambda x, wanted=has_gradient: x.detach().requires_grad_(wanted and x.requires_grad),
            args,
        )
        torch.library.opcheck(getattr(torch.ops.rcnn_ops, op).default, args)


@every_op
@pytest.mark.parametrize("dynamic", [False, True])
def test_compiles_as_one_graph(name, dynamic):
    torch.compiler.reset()
    example = EXAMPLES[name]
    compiled = torch.compile(
        Wrapper(example.function), fullgraph=True, dynamic=dynamic, backend="aot_eager"
    )
    assert_close(run(example, compiled), run(example))


def test_compiles_with_inductor():
    def all_ops(inputs):
        return [EXAMPLES[name].function(*own) for name, own in zip(NAMES, inputs, strict=True)]

    inputs = [EXAMPLES[name].tensors for name in NAMES]
    assert_close(torch.compile(all_ops, fullgraph=True)(inputs), all_ops(inputs))


@every_op
def test_exports_with_its_gradient(name):
    example = EXAMPLES[name]
    program = torch.export.export(Wrapper(example.function), example.tensors)
    assert "rcnn_ops" in program.graph_module.code
    for one in (program, program.run_decompositions()):
        assert_close(run(example, one.module()), run(example))


def test_nms_exports_after_a_score_filter():
    def detect(all_boxes, scores, idxs):
        good = scores > 0.5
        return all_boxes[good][rcnn_ops.batched_nms(all_boxes[good], scores[good], idxs[good], 0.5)]

    first, second = ((boxes(1001), torch.rand(1001), torch.randint(9, (1001,))) for _ in "ab")
    exported = torch.export.export(Wrapper(detect), first).module()
    compiled = torch.compile(detect, fullgraph=True, backend="aot_eager")
    assert_same(exported(*second), detect(*second))
    assert_same(compiled(*second), detect(*second))


def loss_of(example):
    """The sum that `run` differentiates."""

    def loss(*inputs):
        outputs = tree_leaves(example.function(*inputs))
        return sum(output.square().sum() for output in outputs if output.is_floating_point())

    return loss


def wanted_of(example):
    return tuple(range(example.differentiable))


@every_gradient
@pytest.mark.parametrize("route", ["eager", "under a mode"])
def test_torch_func_grad(name, route):
    example = EXAMPLES[name]
    gradient = torch.func.grad(loss_of(example), wanted_of(example))
    with ThroughTorchOps() if route == "under a mode" else contextlib.nullcontext():
        gradients = gradient(*example.tensors)
    assert_close(gradients, run(example)[-example.differentiable :])


def three_versions(example):
    """The example with other numbers in its first tensor, which come stacked on dimension 1."""
    first, *rest = example.tensors
    firsts = [first, first.flip(0), first.roll(1, 0)]
    return [replace(example, tensors=(one, *rest)) for one in firsts], torch.stack(firsts, 1)


def stack_each(results):
    return [torch.stack(versions) for versions in zip(*results, strict=True)]


@pytest.mark.parametrize("name", FIXED_SHAPE)
def test_vmap_and_gradients_through_it(name):
    example = EXAMPLES[name]
    versions, stacked = three_versions(example)
    mapped = torch.vmap(example.function, (1, *[None] * (len(example.tensors) - 1)))
    actual = run(replace(example, tensors=(stacked, *example.tensors[1:])), mapped)
    expected = stack_each(map(run, versions))
    if example.differentiable:
        first = len(expected) - example.differentiable
        expected[first] = expected[first].transpose(0, 1)
        expected[first + 1 :] = [shared.sum(0) for shared in expected[first + 1 :]]
    assert_close(actual, expected)


@every_gradient
def test_a_gradient_for_each_item(name):
    example = EXAMPLES[name]
    versions, stacked = three_versions(example)
    gradient = torch.func.grad(loss_of(example), wanted_of(example))
    rest = example.tensors[1:]
    actual = torch.vmap(gradient, (1, *[None] * len(rest)))(stacked, *rest)
    assert_close(actual, stack_each(map(run, versions))[-example.differentiable :])


@every_gradient
def test_jacrev(name):
    example = EXAMPLES[name]
    wanted, fixed = (
        example.tensors[: example.differentiable],
        example.tensors[example.differentiable :],
    )

    def three_sums(*inputs):
        outputs = tree_leaves(example.function(*inputs, *fixed))
        values = torch.cat([one.flatten() for one in outputs if one.is_floating_point()])
        return torch.stack([values.sum(), values[::2].square().sum(), values[0]])

    expected = torch.autograd.functional.jacobian(three_sums, wanted)
    assert all(one.any() for one in expected)
    assert_close(torch.func.jacrev(three_sums, wanted_of(example))(*wanted), expected)


def test_a_tensor_that_outlived_a_transform_keeps_its_gradient():
    first, second, escaped = boxes(5, extent=9).requires_grad_(), boxes(6, extent=9), []
    torch.func.grad(lambda a: escaped.append(a * 1) or a.sum())(first)
    gradients = (
        torch.autograd.grad(rcnn_ops.box_iou(a, second).sum(), first) for a in (*escaped, first)
    )
    assert_same(*gradients)


def test_results_have_named_fields_and_are_saved_as_tuples_are(tmp_path):
    for name, fields in [
        ("nms_padded", ("indices", "counts")),
        ("generate_proposals", ("boxes", "scores", "counts")),
        ("postprocess_detections", ("boxes", "scores", "labels", "counts")),
    ]:
        example = EXAMPLES[name]
        result = example.function(*example.tensors)
        assert result._fields == fields
        torch.save(result, tmp_path / "result.pt")
        assert_same(torch.load(tmp_path / "result.pt", weights_only=True), result)
        program = torch.export.export(Wrapper(example.function), example.tensors)
        torch.export.save(program, tmp_path / "program.pt2")
        assert_same(torch.export.load(tmp_path / "program.pt2").module()(*example.tensors), result)


def test_detections_may_be_changed_in_place_before_the_backward_pass():
    example = EXAMPLES["postprocess_detections"]

    def doubled(*inputs, in_place):
        found = example.function(*inputs)
        return [one.mul_(2) if in_place else one * 2 for one in (found.boxes, found.scores)]

    actual, expected = (run(example, partial(doubled, in_place=flag)) for flag in (True, False))
    assert_same(actual, expected)


def test_a_fake_kernel_must_repeat_the_schemas_names():
    with pytest.raises(TypeError, match=r"takes \['rois', 'input'\], expected \['input', 'rois',"):
        roi_align_op.fake(lambda rois, input: input)


@every_gradient
def test_unsupported_derivatives_raise(name):
    example = EXAMPLES[name]
    inputs = inputs_of(example)
    output = example.function(*inputs)
    output = output if isinstance(output, torch.Tensor) else output[0]
    first = 1 if name == "postprocess_detections" else 0  # its boxes depend on the deltas
    (gradient,) = torch.autograd.grad(output.square().sum(), inputs[first], create_graph=True)
    with pytest.raises(RuntimeError, match="second derivatives"):
        gradient.sum().backward()

    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        example.function(*(forward_ad.make_dual(x, x.clone()) for x in example.tensors))


@every_op
def test_same_bits_at_every_thread_count(name):
    example, before, results = make_examples(scale=25)[name], torch.get_num_threads(), []
    inputs = inputs_of(example)
    for threads in (1, 2, 5):
        torch.set_num_threads(threads)
        output = example.function(*inputs)
        first = output if isinstance(output, torch.Tensor) else output[0]
        wanted = inputs[: example.differentiable]
        gradients = wanted and torch.autograd.grad(first, wanted, first.detach(), allow_unused=True)
        results.append((output, gradients))
    torch.set_num_threads(before)
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])


@every_op
def test_same_bits_on_every_run(backend, name):
    assert_same(*(run(EXAMPLES[name], device=backend.device) for _ in "ab"))


@every_op
def test_waits_for_the_device_only_for_a_length(name):
    with backends.use("emulated") as emulated:
        before = emulated.library.rcnn_ops_waits()
        run(EXAMPLES[name])
        assert emulated.library.rcnn_ops_waits() - before == (name not in FIXED_SHAPE)


def test_python_threads_and_inference_mode():
    def run_all(_):
        with torch.inference_mode():
            return [example.function(*example.tensors) for example in EXAMPLES.values()]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for results in pool.map(run_all, range(16)):
            assert_same(
                results, [example.function(*example.tensors) for example in EXAMPLES.values()]
            )


def test_in_forked_data_loader_workers():
    examples, before = list(make_examples(scale=25).values()), torch.get_num_threads()

    def run_one(example):
        return example.function(*example.tensors)

    torch.set_num_threads(2)  # so that the pool is running at the fork
    expected = [*map(run_one, examples)]
    loader = torch.utils.data.DataLoader(
        examples,
        None,
        num_workers=2,
        collate_fn=run_one,
        multiprocessing_context="fork",
        timeout=120,
    )
    actual = list(loader)
    torch.set_num_threads(before)
    assert_same(actual, expected)


class ThroughTorchOps(torch.overrides.TorchFunctionMode):
    """Under any such mode, the functions call `torch.ops.rcnn_ops.name` and not its bare twin."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def expanded(tensor):
    return tensor[:1].expand(tensor.shape)


@every_op
@given(seed=SEEDS, layout=st.sampled_from([strided, misaligned, expanded]))
def test_awkward_numbers_give_one_result_by_every_route(backend, name, seed, layout):
    """The per-op tests compare with the reference; this one adds torch.ops and odd layouts."""
    torch.manual_seed(seed)
    example, tensors = EXAMPLES[name], []
    for tensor in example.tensors:
        spoiled = spoil(tensor, 0.03) if tensor.is_floating_point() else tensor
        if "roi_" in name and tensor.dim() == 2:
            spoiled[:, 0] = tensor[:, 0]  # a RoI's batch index
        tensors.append(backend.move(layout(spoiled)))
    with ThroughTorchOps():
        actual = run(replace(example, tensors=tensors), device=backend.device)
    plain = replace(example, tensors=[tensor.contiguous().clone() for tensor in tensors])
    assert_close(actual, run(plain, device=backend.device))

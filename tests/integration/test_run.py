"""`rcnn-ops run` leaves a program as it is, but for the patches and the report."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap

import pytest

from rcnn_ops import launch

# The launcher alone, without the seconds that importing torch takes.
LAUNCH = "import runpy, sys; runpy.run_path(sys.argv[1])['run'](sys.argv[2:])"
NOTHING = "rcnn-ops: nothing was served: the program did not import"
NMS = "torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)"


@pytest.fixture
def run(tmp_path):
    def start(*arguments, through=("-c", LAUNCH, launch.__file__), path=(), **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        paths = filter(None, [*map(str, path), os.environ.get("PYTHONPATH")])
        return subprocess.run(
            [sys.executable, *through, *arguments],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            timeout=300,
        )

    return start


def counts(result, op):
    """The row of each report: served, handed on and refused."""
    assert result.returncode == 0, result.stderr
    rows = re.findall(rf"^  {op} +(\d+) +(\d+) +(\d+)$", result.stderr, re.MULTILINE)
    return [tuple(map(int, row)) for row in rows]


SHOW = """
import json, sys
heavy = sorted({"torch", "numpy", "rcnn_ops"} & sys.modules.keys())
print(json.dumps([__name__, sys.argv, sys.path, heavy]))
sys.exit(7)
"""


@pytest.mark.parametrize("program", [["show.py"], ["-m", "show"], ["-c", SHOW]])
def test_the_program_sees_what_python_would_show_it(run, program):
    arguments = *program, "-h", "--", "two words", "-m"
    plain, ours = run(*arguments, through=(), show=SHOW), run(*arguments)
    assert json.loads(ours.stdout) == json.loads(plain.stdout)
    assert ours.returncode == 7
    assert ours.stderr.startswith(NOTHING)


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("1 / 0", 1),
        ("import os, signal; os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("import os, signal; os.kill(os.getpid(), signal.SIGINT); signal.pause()", -signal.SIGINT),
    ],
)
def test_tracebacks_and_signals_are_the_programs(run, program, status):
    plain, ours = run("fail.py", through=(), fail=program), run("fail.py")
    assert ours.returncode == status
    assert ours.stderr.partition("rcnn-ops:")[0] == plain.stderr


def test_a_users_sitecustomize_still_runs(run, tmp_path):
    program = "import sitecustomize; print(sitecustomize.runs)"
    own = "import sys; runs = sys.runs = getattr(sys, 'runs', 0) + 1"
    result = run("-c", program, path=[tmp_path], sitecustomize=own)
    assert result.stdout == "1\n"
    assert NOTHING in result.stderr


def test_other_commands_run_as_they_are(run):
    result = run("sh", "-c", f"yes | head -1; {sys.executable} -c pass; exit 3")
    assert (result.stdout, result.returncode) == ("y\n", 3)
    assert result.stderr.startswith(NOTHING)  # `yes` has not complained of a broken pipe


def test_misuse_is_explained(run):
    for arguments in [], ["-I", "script.py"]:
        result = run(*arguments)
        assert result.returncode == 2
        assert result.stderr.startswith("usage: rcnn-ops run")
    assert "can't open file" in run("absent.py").stderr


def test_a_program_that_closes_the_counts_file_loses_none_of_its_own(run, tmp_path):
    program = """
    import os, subprocess, sys
    os.closerange(3, 100)
    with open("own.txt", "w"):
        subprocess.run([sys.executable, "-c", "import torchvision"], check=True)
    """
    result = run("closing.py", closing=program, torchvision="")
    assert (tmp_path / "own.txt").read_text() == ""
    assert "rcnn-ops: torchvision was not patched: " in result.stderr
    assert result.returncode == 0


def test_calls_are_counted_in_all_workers_and_in_compiled_code(run):
    program = f"""
    import multiprocessing, os
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch, torchvision

    def work(_):
        return len({NMS})

    if __name__ == "__main__":
        assert torch.get_num_threads() == 1
        assert type(torchvision.__loader__) is type(torch.__loader__)
        work(0)
        for method, calls in ("fork", 10), ("spawn", 100), ("forkserver", 200):
            with multiprocessing.get_context(method).Pool(1) as pool:  # which kills its worker
                pool.map(work, range(calls))
        torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), -1.0)
        boxes = torch.tensor([[0.0, 0, 1, 1]])
        torchvision.ops.box_iou(boxes, boxes)
        torchvision.ops.box_iou(boxes.int(), boxes.int())
        compiled = torch.compile(torchvision.ops.box_iou, backend="eager", fullgraph=True)
        assert compiled(boxes, boxes) == 1
    """
    result = run("workers.py", workers=program)
    assert counts(result, "torchvision::nms") == [(311, 1, 0)]
    assert counts(result, "torchvision.ops.box_iou") == [(1, 1, 0)]


@pytest.mark.large
def test_torchrun_inside_and_outside(run):
    options = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    inside = run(*options, "rank.py", rank=f"import torch, torchvision; {NMS}")
    assert counts(inside, "torchvision::nms") == [(2, 0, 0)]
    outside = run("rank.py", through=(*options, "-m", "rcnn_ops", "run"))
    assert counts(outside, "torchvision::nms") == [(1, 0, 0)] * 2

"""`rcnn-ops run`: runs a program with torchvision, mmcv and detectron2 patched.

This process becomes the program, so its arguments, signals and exit status need no passing on. The
patches come from `startup/sitecustomize.py`, which every Python finds through PYTHONPATH.
"""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

SUMMARY = "run a program with torchvision, mmcv and detectron2 on our ops"

_USAGE = f"""usage: rcnn-ops run (SCRIPT | -m MODULE | -c CODE | COMMAND) [ARGS]

{SUMMARY}

Each is patched when the program, or a Python process that it starts, imports it.
At exit, the calls that were served and handed on are listed on standard error.

  rcnn-ops run tools/train.py CONFIG
  rcnn-ops run torchrun --nproc-per-node 8 tools/train.py CONFIG --launcher pytorch"""

_STARTUP = Path(__file__).with_name("startup")


def _command(arguments: list[str]) -> list[str]:
    """A script runs on this Python, even if it is executable. Another command runs as it is."""
    first = arguments[0]
    is_script = first.endswith(".py") or (os.path.isfile(first) and os.sep not in first)
    if not is_script and shutil.which(first):
        return arguments
    is_unbuffered = getattr(sys.stdout, "write_through", False)  # torchrun asks for that
    return [sys.executable, *(["-u"] if is_unbuffered else []), *arguments]


def run(arguments: list[str]) -> NoReturn:
    """Replaces this process with the program. `arguments` are those after `rcnn-ops run`."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        sys.exit(0)
    # Some of Python's other options would keep it from finding the patches.
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    paths = [str(_STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = _command(arguments)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):  # a command would inherit that
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
    except OSError as error:
        sys.exit(f"rcnn-ops: cannot run {command[0]}: {error.strerror}")

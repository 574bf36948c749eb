"""Runs Python with a build, a driver or cards that this machine lacks."""

import os
import subprocess
import sys

from rcnn_ops import _native


def python(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)


def with_host_changed(change, then):
    """Runs `then` in a process whose rcnn_ops._host was altered before the package read it."""
    script = f"""
import importlib.util, sys, torch
spec = importlib.util.spec_from_file_location("rcnn_ops._host", {_native.host().__file__!r})
host = sys.modules["rcnn_ops._host"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(host)
{change}
import rcnn_ops.cli
rcnn_ops.cli.main(["info"])
{then}
"""
    return python("-c", script)


def cards(*capabilities):
    """A change that makes torch report these GPUs."""
    return f"""
torch.version.cuda = "12.8"
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: {len(capabilities)}
torch.cuda.get_device_capability = {list(capabilities)}.__getitem__
torch.cuda.get_device_name = "Card {{}}".format
"""

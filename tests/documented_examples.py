"""Runs the example of a docstring, as a user would type it."""

import doctest
import inspect
import io
from pathlib import Path

import torch

import rcnn_ops


def run_example(value, **names):
    names |= {name: getattr(rcnn_ops, name) for name in rcnn_ops.__all__}
    names |= {"torch": torch, "rcnn_ops": rcnn_ops, "Path": Path, value.__name__: value}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), names, "", None, 0)
    output = io.StringIO()
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=output.write)
    assert attempted, f"{value.__name__} has no example"
    assert not failed, output.getvalue()

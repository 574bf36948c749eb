from importlib.util import find_spec

import pytest

from native_builds import unavailable
from rcnn_ops.integration._extension import MissingExtension
from rcnn_ops.integration.mmcv import provide_extension


@pytest.fixture(scope="session", autouse=True)
def is_compiled():
    if find_spec("mmcv") is None:
        unavailable("mmcv is not installed: see docs/mmdetection.md")
    return not isinstance(provide_extension(), MissingExtension)

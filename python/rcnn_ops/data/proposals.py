"""Selective search for a dataset's images, cached on disk."""

import hashlib
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rcnn_ops.data.dataset import LabelledImage
from rcnn_ops.data.images import read_image
from rcnn_ops.files import written_atomically
from rcnn_ops.ops.selective_search import selective_search

_SEARCH_VERSION = 2  # goes up when the search's results change


def cached_proposals(image: LabelledImage, max_boxes: int) -> Tensor:
    """Keyed by the file's content and the settings, under `$XDG_CACHE_HOME/rcnn_ops`."""
    key = hashlib.sha256(image.path.read_bytes())
    key.update(repr((_SEARCH_VERSION, image.upright, max_boxes)).encode())
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "rcnn_ops" / "proposals" / f"{key.hexdigest()}.npy"
    try:
        return torch.from_numpy(np.load(path))
    except (OSError, ValueError, EOFError):
        pixels = read_image(image.path, upright=image.upright).permute(1, 2, 0).numpy()
    boxes = selective_search(pixels, "fast", max_boxes)
    with written_atomically(path) as temporary:
        np.save(temporary, boxes)
    return torch.from_numpy(boxes)

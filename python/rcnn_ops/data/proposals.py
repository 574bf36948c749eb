"""Selective search for a dataset's images, cached on disk."""

import contextlib
import hashlib
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rcnn_ops import tiles
from rcnn_ops.data.dataset import LabelledImage
from rcnn_ops.data.images import read_image
from rcnn_ops.files import Dispensable, written_atomically

_SEARCH_VERSION = 3  # goes up when the search's results change
_MOST_IN_MEMORY = 5000  # images whose proposals, of about 32 KB, are kept where the disk refuses

_writing = Dispensable("the cache of proposals")
_unwritten: dict[str, Tensor] = {}


def _path(key: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "rcnn_ops" / "proposals" / f"{key}.npy"


def cached_proposals(image: LabelledImage, max_boxes: int, tile_size: int = 0) -> Tensor:
    """Keyed by the file's content and the settings, under `$XDG_CACHE_HOME/rcnn_ops`."""
    digest = hashlib.sha256(image.path.read_bytes())
    digest.update(repr((_SEARCH_VERSION, image.upright, max_boxes, tile_size)).encode())
    key = digest.hexdigest()
    if key in _unwritten:
        return _unwritten[key]
    with contextlib.suppress(Exception):  # numpy has many ways to say that a file is damaged
        boxes = torch.from_numpy(np.load(_path(key)))
        if boxes.dtype == torch.float32 and boxes.shape[1:] == (4,) and boxes.isfinite().all():
            return boxes
    boxes = tiles.search(read_image(image.path, upright=image.upright), max_boxes, tile_size)
    with _writing:
        with written_atomically(_path(key)) as temporary:
            np.save(temporary, boxes.numpy())
        return boxes
    if len(_unwritten) < _MOST_IN_MEMORY:
        _unwritten[key] = boxes
    return boxes

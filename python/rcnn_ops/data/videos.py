"""Reads and writes videos, through OpenCV. Frames are RGB."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rcnn_ops.errors import InputError
from rcnn_ops.files import written_atomically

logger = logging.getLogger(__name__)

SUFFIXES = frozenset(
    {
        ".mp4",
        ".m4v",
        ".mov",
        ".avi",
        ".mkv",
        ".webm",
        ".mpg",
        ".mpeg",
        ".wmv",
        ".mts",
        ".3gp",
        ".ogv",
    }
)
_USUAL_RATE = 25  # frames a second, for a file that states none


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Video(contextlib.AbstractContextManager["Video"]):
    """Its frames, as uint8 `[3, H, W]`, turned upright as a player shows them."""

    def __init__(self, path: Path) -> None:
        # As a stream: OpenCV takes a name for a URL or a pattern, and only in UTF-8.
        self.path, self._file = path, path.open("rb")
        self._capture = cv2.VideoCapture(self._file, cv2.CAP_FFMPEG, [])
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.rate = max(self._capture.get(cv2.CAP_PROP_FPS), 0) or _USUAL_RATE
        self.stated_length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        if not self._capture.grab():
            self.__exit__()
            raise InputError(f"{path}: OpenCV cannot read this video")

    def __exit__(self, *error: object) -> None:
        self._capture.release()
        self._file.close()

    def __iter__(self) -> Iterator[Tensor]:
        count, has_more = 0, True
        while has_more and (frame := self._capture.retrieve()[1]) is not None:
            yield torch.from_numpy(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)
            count, has_more = count + 1, self._capture.grab()
        if count < 0.95 * self.stated_length - 1:  # some formats only estimate their length
            logger.warning(
                "%s: only %d of its %d frames can be read", self.path, count, self.stated_length
            )


@contextlib.contextmanager
def written_video(path: Path, rate: float) -> Iterator[Callable[[Image.Image], None]]:
    """Gives a function that adds a frame to the MP4 file `path`."""
    writer, count = cv2.VideoWriter(), 0
    with written_atomically(path) as temporary, tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "video.mp4")  # OpenCV takes only names in UTF-8
        link.symlink_to(temporary.absolute())

        def add(frame: Image.Image) -> None:
            nonlocal count
            if count == 0:
                codec = cv2.VideoWriter.fourcc(*"mp4v")
                writer.open(str(link), cv2.CAP_FFMPEG, codec, rate, frame.size)
            writer.write(cv2.cvtColor(np.asarray(frame), cv2.COLOR_RGB2BGR))
            count += 1

        try:
            yield add
        finally:
            writer.release()
        written = 0  # OpenCV does not report a write that fails
        with contextlib.suppress(InputError, OSError), Video(temporary) as video:
            written = video.stated_length
        if written != count:
            raise OSError(f"{path}: {written} of {count} frames were written; is the disk full?")

"""Reads photos as upright 8-bit RGB."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from rcnn_ops.data.labels import SkippedFile
from rcnn_ops.errors import InputError

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
    | {".jpe", ".gif", ".pnm", ".pbm", ".tga", ".jp2", ".mpo", ".avif", ".heic", ".heif", ".jxl"}
    | {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".dcm", ".exr"}
)
"""Of files that look like photos. Those that Pillow cannot read are named, not passed over."""


def list_files(root: Path) -> list[Path]:
    """Sorted, through links, and without hidden files or the ones that macOS adds to archives."""
    files: list[Path] = []
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        files += [Path(folder, name) for name in sorted(names) if not name.startswith(".")]
    return files


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.mode == "F":
                raise ValueError("its pixels are floats, expected 8 or 16 bits")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot read this image: {error}") from error


def check_image(path: Path) -> tuple[tuple[int, int], tuple[int, int]]:
    """Decodes the whole file. Returns `(width, height)` as stored, and after EXIF rotation."""
    with _opened(path) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        image.load()
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    return (width, height), (height, width) if is_turned else (width, height)


def find_photos(path: str | Path) -> tuple[list[Path], list[SkippedFile]]:
    """The photos under a folder (or the one file) that can be read, and what is passed over.

    Every file is decoded once. The second list has the files that look like photos but cannot be
    read. A file of several pages is in both lists, because only its first page is read.
    """
    path = Path(path)
    files = [file for file in list_files(path) if file.suffix.lower() in SUFFIXES]
    photos, skipped = [], []
    for file in files if path.is_dir() else [path]:
        try:
            check_image(file)
            with _opened(file) as image:
                # A camera's MPO holds one photo with its previews.
                pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        except InputError as error:
            skipped.append(SkippedFile(file, str(error).removeprefix(f"{file}: ")))
            continue
        photos.append(file)
        if pages > 1:
            skipped.append(SkippedFile(file, f"only the first of its {pages} pages is read"))
    return photos, skipped


def read_image(path: str | Path, *, upright: bool = True, least_side: int | None = None) -> Tensor:
    """RGB uint8 `[3, H, W]`. Transparency shows as white.

    Args:
        upright: whether to apply the EXIF rotation.
        least_side: lets a large JPEG be decoded smaller, which is quicker, down to this side.
    """
    with _opened(Path(path)) as image:
        if least_side:
            image.draft(None, (least_side, least_side))
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)

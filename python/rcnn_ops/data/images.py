"""Reads photos as upright 8-bit RGB."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from rcnn_ops.data.labels import SkippedFile
from rcnn_ops.errors import InputError

COMMON_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
)
SUFFIXES = (
    COMMON_SUFFIXES
    | {".jpe", ".gif", ".pnm", ".pbm", ".tga", ".jp2", ".mpo", ".avif", ".heic", ".heif", ".jxl"}
    | {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".dcm", ".exr"}
)
"""Of files that look like photos. Those that Pillow cannot read are named, not passed over."""

_HAS_FLOATS = "the image's pixels are floats, expected 8 or 16 bits"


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
def _opened(path: Path) -> Iterator[Any]:
    try:
        with Image.open(path) as image:
            if image.mode == "F":
                raise ValueError(_HAS_FLOATS)
            yield image
    except Exception as error:  # on damaged files, Pillow's decoders raise errors of every kind
        raise InputError(f"{path}: cannot read this image: {error}") from error


class ImageFacts(NamedTuple):
    stored: tuple[int, int]
    """`(width, height)` before EXIF rotation."""
    upright: tuple[int, int]
    pages: int


def check_image(path: Path) -> ImageFacts:
    """Decodes the whole of the first page."""
    with _opened(path) as image:
        width, height = image.size
        image.draft(None, (1, 1))
        # A camera's MPO holds one photo with its previews.
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        image.load()
        is_turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    return ImageFacts((width, height), (height, width) if is_turned else (width, height), pages)


def find_photos(path: str | Path) -> tuple[list[Path], list[SkippedFile]]:
    """The photos that can be read, and what is passed over. Every file is decoded once.

    Args:
        path: a folder, which is searched with its subfolders, or one file.

    Returns:
        The photos, and the files that look like photos but cannot be read. A file of several pages
        is in both lists, because only its first page is read.

    Example:
        >>> photos, skipped = find_photos("DATA")
        >>> len(photos), skipped
        (20, [])
    """
    path = Path(path)
    files = [file for file in list_files(path) if file.suffix.lower() in SUFFIXES]
    photos, skipped = [], []
    for file in files if path.is_dir() else [path]:
        try:
            pages = check_image(file).pages
        except InputError as error:
            skipped.append(SkippedFile.of(file, error))
            continue
        photos.append(file)
        if pages > 1:
            skipped.append(SkippedFile(file, f"only the first of its {pages} pages is read"))
    return photos, skipped


def _low_bytes(path: Path, upright: bool) -> NDArray[np.uint8]:
    """Pillow keeps the high bytes of 16-bit colour. Told the other byte order, it keeps the low."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    with _opened(path) as image:
        for index, tile in enumerate(image.tile):
            args = (
                swapped(tile[3])
                if isinstance(tile[3], str)
                else (swapped(tile[3][0]), *tile[3][1:])
            )
            image.tile[index] = getattr(tile, "_make", tuple)((*tile[:3], args))
        return np.asarray(ImageOps.exif_transpose(image) if upright else image)


def _to_8_bits(pixels: NDArray[np.integer]) -> NDArray[np.uint8]:
    """Sensors of 10 to 14 bits fill little of 16, so their range is stretched."""
    row = pixels.reshape(pixels.shape[0] * pixels.shape[1], -1)
    low, high = int(row.min()), int(row.max())
    if len(row) > 1:  # a value must show in two neighbours, so that a stuck pixel sets no limit
        inner = int(np.maximum(row[1:], row[:-1]).min()), int(np.minimum(row[1:], row[:-1]).max())
        low, high = inner if inner[0] < inner[1] else (low, high)
    if low == high or (low >= 0 and high < 1 << 16 and high - low >= 1 << 15):
        return (pixels >> 8).clip(0, 255).astype(np.uint8)
    stretched = (pixels.astype(np.float32) - low) * (255 / (high - low))
    return stretched.round().clip(0, 255).astype(np.uint8)


def read_image(path: str | Path, *, upright: bool = True, least_side: int | None = None) -> Tensor:
    """RGB uint8 `[3, H, W]`. Transparency shows as white.

    A 16-bit image that uses less than half of its range is stretched from black to white.

    Args:
        path: a file in a format that Pillow reads.
        upright: whether to apply the EXIF rotation.
        least_side: lets a large JPEG be decoded smaller, which is quicker, down to this side.

    Example:
        >>> read_image("DATA/1.png").shape
        torch.Size([3, 48, 64])
    """
    with _opened(Path(path)) as image:
        is_deep_colour = any(re.search(r"RGB[AX]?;16[BLN]", str(tile[3])) for tile in image.tile)
        if least_side:
            image.draft(None, (least_side, least_side))
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if is_deep_colour:
            pixels = np.array(image)
            deep = pixels.astype(np.uint16) << 8 | _low_bytes(Path(path), upright)
            pixels[..., :3] = _to_8_bits(deep[..., :3])
            image = Image.fromarray(pixels)
        return pixels_of(image)


def pixels_of(image: Image.Image) -> Tensor:
    """As `read_image` gives them, but not turned."""
    if image.mode == "F":
        raise InputError(_HAS_FLOATS)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits, not scale them
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)

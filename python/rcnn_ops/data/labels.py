"""What a label file says about an image, before the image has been looked at."""

import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rcnn_ops.errors import InputError

NOT_UTF8 = "its encoding is not UTF-8 (perhaps cp1252, GBK or UTF-16); save it as UTF-8"


class Label(NamedTuple):
    name: str
    box: tuple[float, ...]
    crowd: bool = False
    difficult: bool = False
    area: float | None = None
    """COCO's, which is that of the mask."""


class SkippedFile(NamedTuple):
    """A file that was left out, wholly or in part. As a string, it is one line for the user.

    Example:
        >>> print(SkippedFile(Path("scan.tif"), "only the first of its 2 pages is read"))
        scan.tif: only the first of its 2 pages is read
    """

    path: Path
    reason: str

    @classmethod
    def of(cls, path: Path, error: object) -> "SkippedFile":
        return cls(path, str(error).removeprefix(f"{path}: "))

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass(eq=False)
class Annotation:
    source: Path
    image_names: list[str]
    """Names that the image may have, the likeliest first. Folders and suffix are only hints."""
    labels: list[Label] = field(default_factory=list)
    size: tuple[int, int] | None = None
    """`(width, height)` as the labeller saw the image."""
    relative: bool = False
    """Whether boxes are in shares of the image's sides."""
    image_id: int | str | None = None
    image: Path | None = None
    """Once it has been found."""
    problem: SkippedFile | None = None

    @classmethod
    def empty(cls, image: Path) -> "Annotation":
        """For an image that has no label file."""
        return cls(image, [], image=image)

    @property
    def has_file(self) -> bool:
        return self.source != self.image

    @property
    def path(self) -> Path:
        return self.image or self.source

    def reject(self, reason: str) -> None:
        """The image is left out: with some of its labels, it would teach that objects are not."""
        self.problem = self.problem or SkippedFile.of(self.source, reason)


def plain(name: str) -> str:
    """Names are compared as Windows and macOS compare them."""
    return unicodedata.normalize("NFC", name).casefold()


def class_key(name: str) -> str:
    """The same for every spelling of a class. Case is all that tells "A" from "a", though."""
    return " ".join(plain(name).split()) if len(name) > 2 else name


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: {NOT_UTF8}") from error


def read_lines(path: Path) -> list[str]:
    """Those that are not blank."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def number(value: Any, what: str) -> float:
    """Raises ValueError, to which the reader adds the file and the place."""
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{what} is {'missing' if value is None else repr(value)}, expected a number")


def class_name(value: Any) -> str:
    if isinstance(value, (list, dict)):
        raise ValueError(f"a class is called {value}, expected text")
    name = "" if value is None else str(value).strip("\0").strip()
    if not name:
        raise ValueError("a class has no name")
    return name


def flag(value: Any, what: str) -> bool:
    text = str(value or "").strip().lower()
    if text in ("", "false", "no", "unspecified", "true", "yes"):
        return text in ("true", "yes")
    return number(value, what) != 0


def declared_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Some tools write 0, or nothing."""
    size = round(number(width or 0, "width")), round(number(height or 0, "height"))
    return size if min(size) > 0 else None

"""JSON and tensor files, written atomically."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from rcnn_ops.errors import InputError
from rcnn_ops.files import written_atomically


def write_json(path: Path, document: Any) -> None:
    with written_atomically(path) as temporary:
        temporary.write_text(json.dumps(document, indent=1) + "\n")


def write_json_rows(path: Path, rows: Iterable[Any]) -> None:
    """A JSON list with a row on each line. Indenting its parts would take several times as long."""
    with written_atomically(path) as temporary:
        temporary.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error


def write_tensors(
    path: Path, tensors: dict[str, Tensor], notes: dict[str, str] | None = None
) -> None:
    with written_atomically(path) as temporary:
        temporary.write_bytes(
            safetensors.torch.save({k: x.cpu().contiguous() for k, x in tensors.items()}, notes)
        )


def read_notes(path: Path) -> dict[str, str]:
    """The strings that `write_tensors` stored beside the tensors."""
    with path.open("rb") as file:  # the library's own reader takes only UTF-8 paths
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        try:
            return json.loads(file.read(length)).get("__metadata__") or {}
        except ValueError as error:
            raise InputError(f"{path} is damaged: {error}") from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from error

"""A training run's folder: who may write to it, and what it keeps in order to resume."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from rcnn_ops.engine import checkpoint, plots, storage
from rcnn_ops.errors import InputError
from rcnn_ops.files import written_atomically
from rcnn_ops.models import Detector


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, self.state, self.log = (
            path / "run.json",
            path / "resume.safetensors",
            path / "log.jsonl",
        )

    def check(self, identity: dict[str, Any]) -> None:
        """The folder must be new, empty, or hold this very run, unfinished."""
        if not self.record.exists():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
                raise InputError(
                    f"{self.path} exists and is not a training run; choose another --out"
                )
            return
        record = storage.read_json(self.record)
        if record.get("finished"):
            raise InputError(f"{self.path} holds a finished run; choose another --out")
        for key, value in json.loads(json.dumps(identity)).items():
            if record.get(key) != value:
                raise InputError(
                    f"{self.path} holds another run, whose {key} is {record.get(key)}, "
                    f"not {value}; repeat its command to resume it, or choose another --out"
                )

    @contextlib.contextmanager
    def claimed(self, identity: dict[str, Any]) -> Iterator[None]:
        """Keeps other processes out, and marks the run finished if the block completes."""
        self.path.mkdir(parents=True, exist_ok=True)
        handle = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another process is training in {self.path}") from error
            self.check(identity)
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()
            storage.write_json(self.record, identity)
            yield
            storage.write_json(self.record, identity | {"finished": True})
            self.state.unlink(missing_ok=True)
        finally:
            os.close(handle)

    def append_to_log(self, entry: dict[str, float]) -> None:
        with self.log.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def read_log(self) -> list[dict[str, float]]:
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}")]  # a kill may cut the last

    def cut_log(self, step: int) -> None:
        """Drops the steps that were lost with the process that took them."""
        entries = [entry for entry in self.read_log() if entry["step"] <= step]
        with written_atomically(self.log) as temporary:
            temporary.write_text("".join(json.dumps(entry) + "\n" for entry in entries))

    def save(
        self, model: Detector, optimizer: torch.optim.Optimizer, clock: dict[str, float]
    ) -> None:
        """All that resuming needs goes into one file, so that its parts always agree."""
        tensors = model.state_dict(prefix="model/")
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        tensors |= {
            f"clock/{name}": torch.tensor(x, dtype=torch.float64) for name, x in clock.items()
        }
        storage.write_tensors(self.state, tensors)
        checkpoint.save(model, self.path)
        plots.plot_losses(self.read_log(), self.path / "losses.png")

    def restore(self, model: Detector, optimizer: torch.optim.Optimizer) -> dict[str, float]:
        """Returns the clock that `save` was given."""
        parts: dict[str, dict[str, Any]] = {"model": {}, "optimizer": {}, "clock": {}}
        for key, tensor in storage.read_tensors(self.state).items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        model.load_state_dict(parts["model"])
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        state: dict[int, dict[str, Any]] = {}
        for key, tensor in parts["optimizer"].items():
            index, name = key.split("/")
            # The fused optimizer needs its moments laid out as the parameter is.
            own = torch.empty_like(parameters[int(index)]).copy_(tensor) if tensor.dim() else tensor
            state.setdefault(int(index), {})[name] = own
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return {name: tensor.item() for name, tensor in parts["clock"].items()}

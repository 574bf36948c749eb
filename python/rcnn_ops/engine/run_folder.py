"""A training run's folder: who may write to it, and what it keeps in order to resume."""

import collections
import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from rcnn_ops.data import Dataset
from rcnn_ops.engine import checkpoint, storage, unseen
from rcnn_ops.engine.classes import with_classes
from rcnn_ops.engine.validation import Validator
from rcnn_ops.errors import InputError
from rcnn_ops.files import Dispensable, written_atomically
from rcnn_ops.models import MODELS, Detector, DetectorConfig

_IN_EVERY_RECORD = {"model", "settings", "data"}


def _first_difference(record: dict[str, Any], identity: dict[str, Any]) -> str | None:
    as_stored = json.loads(json.dumps(identity))
    return next((key for key, value in as_stored.items() if record.get(key) != value), None)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record, self.state = path / checkpoint.RUN_RECORD, path / "resume.safetensors"
        self.description, self.weights = path / checkpoint.CONFIG, path / checkpoint.WEIGHTS
        self.log, self.plot = path / "log.jsonl", path / "losses.png"
        self.validation_plot = path / "validation.png"
        self.features = path / "features"
        self._logging, self._plotting = Dispensable("the log"), Dispensable("the plots")

    @property
    def holds_weights(self) -> bool:
        return self.state.exists() or self.weights.exists()

    @property
    def is_finished(self) -> bool:
        """The state is deleted last."""
        return bool(self.read_record().get("finished")) and not self.state.exists()

    def stored_config(self) -> DetectorConfig | None:
        if self.holds_weights and self.description.exists():
            return checkpoint.read_description(self.path)[1]
        return None

    def with_its_classes(self, dataset: Dataset) -> Dataset:
        """The dataset with the labels of the stored model, if there is one."""
        if not (config := self.stored_config()):
            return dataset
        if not (relabelled := with_classes(dataset, config.class_names)):
            raise InputError(
                f"{self.path} holds another run, whose classes are {config.class_names}, not "
                f"{dataset.class_names}; choose another --out"
            )
        return relabelled

    def began_on_all_of(self, dataset: Dataset) -> bool:
        """Whether the stored run set nothing aside, as is so of any that names no images."""
        if self.state.exists() and "trained_on" not in storage.read_notes(self.state):
            return True
        return self.holds_weights and self.read_record()["data"] == unseen.fingerprint(dataset)

    def read_record(self) -> dict[str, Any]:
        """Empty if the folder is new or empty."""
        record = storage.read_json(self.record) if self.record.exists() else None
        if isinstance(record, dict) and record.keys() >= _IN_EVERY_RECORD:
            return record
        if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
            raise InputError(f"{self.path} exists and is not a training run; choose another --out")
        return {}

    def check(self, identity: dict[str, Any]) -> None:
        """The folder must be new, empty, or hold a run that saved nothing, or this very run."""
        record = self.read_record()
        if self.is_finished:
            raise InputError(f"{self.path} holds a finished run; choose another --out")
        if self.holds_weights and (key := _first_difference(record, identity)):
            hint = ", pass --allow-new-data to go on with this data" if key == "data" else ""
            raise InputError(
                f"{self.path} holds another run, whose {key} is {record.get(key)}, not "
                f"{identity[key]}; repeat its command to resume it{hint}, or choose another --out"
            )

    @contextlib.contextmanager
    def claimed(
        self, identity: dict[str, Any], notes: dict[str, Any], allow_new_data: bool = False
    ) -> Iterator[dict[str, Any]]:
        """Keeps other processes out, and marks the run finished if the block completes.

        By then the block must have saved the model. It is given the run's record, to add to.
        `notes` are recorded too, but may differ from one attempt to the next.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        handle = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another process is training in {self.path}") from error
            self.check({k: x for k, x in identity.items() if k != "data" or not allow_new_data})
            self._clear_for(identity)
            storage.write_json(self.record, record := identity | notes)
            yield record
            storage.write_json(self.record, record | {"finished": True})
            self.state.unlink(missing_ok=True)
        finally:
            os.close(handle)

    def _clear_for(self, identity: dict[str, Any]) -> None:
        """Deletes what an earlier attempt left that is of no use to this one."""
        record, leftovers = self.read_record(), list(self.path.glob(".partial-*"))
        if record and not self.holds_weights:
            leftovers += [self.description, self.log, self.plot, self.validation_plot]
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)
        kind, is_other = MODELS.get(str(record.get("model"))), _first_difference(record, identity)
        if kind and kind.fits_linear_layers and is_other and self.features.exists():
            shutil.rmtree(self.features)

    def append_to_log(self, entry: dict[str, float]) -> None:
        with self._logging, self.log.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def read_log(self) -> list[dict[str, float]]:
        """The lines that are whole."""
        entries = []
        for line in self.log.read_bytes().splitlines() if self.log.is_file() else []:
            with contextlib.suppress(ValueError, TypeError, KeyError):
                entry = json.loads(line)
                if entry["step"] > 0 and all(type(x) in (int, float) for x in entry.values()):
                    entries.append(entry)
        return entries

    def cut_log(self, step: int) -> None:
        """Drops the steps that were lost with the process that took them."""
        with self._logging, written_atomically(self.log) as temporary:
            entries = [entry for entry in self.read_log() if entry["step"] <= step]
            temporary.write_text("".join(json.dumps(entry) + "\n" for entry in entries))

    def save(
        self,
        model: Detector,
        optimizer: torch.optim.Optimizer,
        clock: dict[str, float],
        validator: Validator | None,
    ) -> None:
        """All that resuming needs goes into one file, so that its parts always agree."""
        tensors = model.state_dict(prefix="model/")
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        numbers = {f"clock/{name}": x for name, x in clock.items()}
        if validator:
            tensors |= {f"best/{name}": x for name, x in validator.best_weights.items()}
            history = dataclasses.asdict(validator.history)
            numbers |= {f"validation/{name}": x for name, x in history.items()}
        tensors |= {name: torch.tensor(x, dtype=torch.float64) for name, x in numbers.items()}
        storage.write_tensors(self.state, tensors, checkpoint.notes_of(model))
        self.publish(model, validator)

    def publish(self, model: Detector, validator: Validator | None) -> None:
        """Writes what the user takes from the folder."""
        checkpoint.save(model, self.path, validator.best_weights if validator else None)
        with self._plotting:
            from rcnn_ops.engine import plots

            if log := self.read_log():
                plots.plot_losses(log, self.plot)
            if validated := [entry for entry in log if "AP" in entry]:
                plots.plot_validation(validated, self.validation_plot)

    def restore(
        self, model: Detector, optimizer: torch.optim.Optimizer, validator: Validator | None
    ) -> dict[str, float]:
        """Returns the clock that `save` was given."""
        parts: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for key, tensor in storage.read_tensors(self.state).items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor.item() if part in ("clock", "validation") else tensor
        if validator:
            validator.restore(parts["validation"], parts["best"])
        try:
            model.load_state_dict(parts["model"])
        except RuntimeError as error:
            raise InputError(f"{self.state} is of another model; choose another --out") from error
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        state: dict[int, dict[str, Any]] = {}
        for key, tensor in parts["optimizer"].items():
            index, name = key.split("/")
            # The fused optimizer needs its moments laid out as the parameter is.
            own = torch.empty_like(parameters[int(index)]).copy_(tensor) if tensor.dim() else tensor
            state.setdefault(int(index), {})[name] = own
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return parts["clock"]

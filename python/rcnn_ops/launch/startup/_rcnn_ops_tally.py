"""Counts calls in all of a program's processes, and reports them when the first one exits.

The counts are in a file with no name, which the others open through /proc. Each process appends a
record for each thing that it counts, and maps it. So counting takes no system call and no lock, the
counts of a killed worker are not lost, and nothing is left to clean up.
"""

import atexit
import contextlib
import mmap
import os
import struct
import sys
from collections import Counter

_VARIABLE = "RCNN_OPS_TALLY"
_RECORD = struct.Struct("q16s488s")  # the count, the outcome, and what it is the outcome of
_CALL_OUTCOMES = ("served", "handed on", "refused")


def _nameless_file(name: str) -> str:
    """Its path in /proc, or "" if no folder is writable. conda's Python has no `memfd_create`."""
    for folder in ("/dev/shm", os.environ.get("TMPDIR", "/tmp")):
        with contextlib.suppress(OSError):
            path = os.path.join(folder, name)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
            return f"/proc/{os.getpid()}/fd/{descriptor}"
    return ""


class Tally:
    def __init__(self) -> None:
        self._cells: dict[tuple[str, str], memoryview] = {}
        os.register_at_fork(after_in_child=self._cells.clear)
        self._path, _, self._name = os.environ.get(_VARIABLE, "").partition(" ")
        if not self._is_reachable():
            self._name = f"rcnn-ops-{os.urandom(8).hex()}"
            self._path = _nameless_file(self._name)
            os.environ[_VARIABLE] = f"{self._path} {self._name}"
            atexit.register(self._report, os.getpid())

    def _is_reachable(self) -> bool:
        """The first process may have ended or closed it, and another file may have its number."""
        try:
            return f"/{self._name} " in os.readlink(self._path)  # " (deleted)" follows
        except OSError:
            return False

    def count(self, subject: str, outcome: str) -> None:
        cell = self._cells.get((subject, outcome))
        if cell is None:
            cell = self._cells[subject, outcome] = self._new_cell(subject, outcome)
        cell[0] += 1

    def _new_cell(self, subject: str, outcome: str) -> memoryview:
        record = _RECORD.pack(0, outcome.encode(), subject.encode(errors="replace"))
        if self._is_reachable():
            with contextlib.suppress(OSError), open(self._path, "a+b", buffering=0) as file:
                file.write(record)
                start = file.tell() - _RECORD.size
                in_page = start % mmap.PAGESIZE
                page = mmap.mmap(file.fileno(), in_page + _RECORD.size, offset=start - in_page)
                return memoryview(page)[in_page:].cast("q")
        return memoryview(bytearray(record)).cast("q")  # nobody will read it

    def _report(self, first_process: int) -> None:
        if os.getpid() != first_process or sys.stderr is None or not self._is_reachable():
            return
        with open(self._path, "rb") as file:
            records = file.read()
        counts: Counter[tuple[str, str]] = Counter()
        for count, *texts in _RECORD.iter_unpack(records):
            outcome, subject = (text.rstrip(b"\0").decode(errors="replace") for text in texts)
            counts[subject, outcome] += count
        with contextlib.suppress(OSError, ValueError):  # the program may have closed the stream
            print(_describe(counts), file=sys.stderr, flush=True)


def _describe(counts: Counter[tuple[str, str]]) -> str:
    def subjects(*outcomes: str) -> list[str]:
        return sorted({subject for subject, outcome in counts if outcome in outcomes})

    lines = [f"rcnn-ops: {problem}" for problem in subjects("problem")]
    if ops := subjects(*_CALL_OUTCOMES):
        width = max(map(len, ops)) + 2
        lines.append("rcnn-ops:".ljust(width) + "".join(f"{one:>12}" for one in _CALL_OUTCOMES))
        for op in ops:
            columns = "".join(f"{counts[op, outcome]:>12,}" for outcome in _CALL_OUTCOMES)
            lines.append(f"  {op}".ljust(width) + columns)
    elif patched := subjects("patched"):
        names = " and ".join(patched)
        lines.append(f"rcnn-ops: nothing was served: no op that we patched in {names} was called")
    elif not lines:
        lines.append(
            "rcnn-ops: nothing was served: the program did not import torchvision, mmcv.ops or "
            "detectron2"
        )
    return "\n".join(lines)

"""Writing that a crash cannot leave half done."""

import contextlib
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

logger = logging.getLogger(__name__)


def is_taken(path: Path) -> bool:
    """An empty file, such as `mktemp` leaves, is free to be replaced."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[Path]:
    """Gives a hidden file to write, with the same suffix, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not named after `path`, whose name may be as long as a name can be.
    temporary = path.with_name(f".partial-{secrets.token_hex(8)}{path.suffix}")
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno:
            error.filename = str(path)
        raise
    # So that a power cut cannot keep a later deletion and lose this. Not every file system can.
    with contextlib.suppress(OSError):
        _sync(path.parent)


class Dispensable:
    """Surrounds the writes of a log, a plot or a cache. It reports the first that fails, and stops
    nothing."""

    def __init__(self, what: str) -> None:
        self.what, self.has_failed = what, False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        if not self.has_failed:
            logger.warning("Going on without %s: %s", self.what, error)
        self.has_failed = True
        return True

"""File writes that lose no data on a kill, a power failure, a full disk or a locked file."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("lit_rl")

# Process-wide: many components write a run's files, and the summary and the CLI query all of them.
_pending_writes: set[Path] = set()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path, then renames it to `path`. On failure, the existing file is unchanged."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".draft-{path.name}")
    temporary_path.unlink(missing_ok=True)  # in an untrusted run, it could be a symlink
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def fsync_directory(path: Path) -> None:
    """Makes directory entries durable. Unsupported on Windows and some network file systems."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


@contextmanager
def suppress_write_errors(path: Path) -> Iterator[None]:
    """For a write that the caller will retry. An `OSError` is logged once per path and suppressed."""
    try:
        yield
    except OSError as error:
        if path not in _pending_writes:
            log.warning("Failed to write %s: %s; will retry.", path, error.strerror or error)
        _pending_writes.add(path)
    else:
        _pending_writes.discard(path)


def get_pending_writes(directory: Path) -> list[Path]:
    """The files in `directory` whose most recent write failed."""
    return sorted(path for path in _pending_writes if path.is_relative_to(directory))

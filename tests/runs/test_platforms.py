"""Simulated behavior of Windows, macOS and network file systems."""

import errno
import io
import os
from pathlib import Path

import pytest

from lit_rl.utils.atomic_io import fsync_directory
from lit_rl.utils.console import StatusConsole
from tests.helpers import posix_only


def test_print_line_escapes_unencodable_characters(monkeypatch):
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", newline=""))
    StatusConsole().print_line("into é/実")
    assert pipe.buffer.getvalue() == b"into \xe9/\\u5b9f\n"


@posix_only
def test_fsync_directory_ignores_einval_but_raises_eio(monkeypatch):
    def failing_fsync(_):
        raise OSError(error_codes.pop(0), "no")

    error_codes = [errno.EINVAL, errno.EIO]
    monkeypatch.setattr(os, "fsync", failing_fsync)
    fsync_directory(Path())
    with pytest.raises(OSError):
        fsync_directory(Path())

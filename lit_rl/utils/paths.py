"""User-supplied paths."""

import os
from pathlib import Path


def as_path(path: str | os.PathLike[str]) -> Path:
    """Expands `~`. `Path.expanduser` would raise for a directory literally named `~old`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111

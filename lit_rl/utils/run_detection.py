"""Recognizes run directories, whose contents may be another user's and so are never searched implicitly."""

import os
from pathlib import Path

CONFIG, RESUME, BEST = "config.yaml", "resume", "best.ckpt"


def is_run_directory(directory: Path) -> bool:
    """Independent of `format_version`, which the run's author can remove."""
    if not os.path.isfile(directory / CONFIG):  # noqa: PTH113 - unlike pathlib's, it never raises
        return False
    return any(
        any(directory.glob(pattern)) for pattern in ("*.ckpt", "snapshots/*.ckpt", f"{RESUME}/{CONFIG}")
    )


def get_base_directory(config_file: Path) -> Path:
    """The directory that `config_file` describes: its parent, or the run for the copy in `resume/`."""
    directory = config_file.parent.resolve()
    return directory.parent if directory.name == RESUME and is_run_directory(directory.parent) else directory

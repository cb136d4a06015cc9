"""Paths in saved configs, which are relative to the file so that sharing it discloses no absolute path."""

import glob
import json
import os
from pathlib import Path
from typing import Any

from lit_rl.configuration import schema
from lit_rl.configuration.config import KeyPath, get_value
from lit_rl.utils.paths import as_path
from lit_rl.utils.run_detection import RESUME

INIT_FROM, BUILD_PATH = ("init_from",), ("env", "path")
# Maps each saved path to its absolute form, for a run that has been moved. `resume/` is not for sharing.
ABSOLUTE_PATHS = Path(RESUME, "paths.json")
MAX_ABSOLUTE_PATHS_BYTES = 100_000


def get_paths(config: dict[str, Any]) -> dict[KeyPath, str]:
    """The settings that name an input file."""
    keys = [INIT_FROM, BUILD_PATH] if get_value(config, ("env", "_target_")) == schema.UNITY else [INIT_FROM]
    return {key: path for key in keys if isinstance(path := get_value(config, key), str) and path}


def make_absolute(path: str | os.PathLike[str]) -> str:
    """Returns a canonical path. The last component is not resolved: it may be a build's name or symlink."""
    absolute = as_path(path).absolute()
    if "\0" in str(absolute):  # which no system call accepts
        return str(absolute)
    return os.path.normpath(Path(os.path.realpath(absolute.parent), absolute.name))


def make_portable(path: str, directory: Path) -> str:
    """Makes `path` relative to `directory`, or to `~` if that would disclose the home directory."""
    if not Path(path).is_absolute():
        return path
    absolute, directory, home = Path(make_absolute(path)), directory.resolve(), as_path("~").resolve()
    if absolute.is_relative_to(home) and not directory.is_relative_to(home):
        return Path("~", absolute.relative_to(home)).as_posix()
    if absolute.anchor != directory.anchor:  # another Windows drive
        return absolute.name
    return absolute.relative_to(directory, walk_up=True).as_posix()


def list_absolute_paths(config: dict[str, Any], directory: Path) -> dict[str, str]:
    """The content of `ABSOLUTE_PATHS`. Paths inside `directory` move with it."""
    paths = (path for path in get_paths(config).values() if Path(path).is_absolute())
    return {
        make_portable(path, directory): path
        for path in paths
        if not Path(path).is_relative_to(directory.resolve())
    }


def locate_path(saved: str, directory: Path) -> str:
    """The inverse of `make_portable`. If no such file exists, `saved` is returned unchanged."""
    for candidate in (_read_absolute_paths(directory).get(saved), directory / as_path(saved)):
        if isinstance(candidate, str | Path):
            pattern = glob.escape(path := make_absolute(candidate))
            if os.path.lexists(path) or ("\0" not in path and glob.glob(f"{pattern}.*")):  # noqa: PTH207
                return path  # a build may be named without its suffix
    return saved


def _read_absolute_paths(directory: Path) -> dict[str, Any]:
    file = directory / ABSOLUTE_PATHS
    try:
        is_valid = file.is_file() and file.stat().st_size <= MAX_ABSOLUTE_PATHS_BYTES
        return dict(json.loads(file.read_bytes())) if is_valid else {}
    except (OSError, TypeError, ValueError, RecursionError):
        return {}

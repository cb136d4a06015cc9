"""The files that make up a Unity build."""

import re
from pathlib import Path

from lit_rl.errors import InputError

_PLAYER_OUTPUT = re.compile(r"ML-Agents/Timers/|\.(log|demo)$|output_log\.txt$|(^|/)\.")


def list_build_files(path: str) -> dict[str, Path]:
    """The executable, its libraries and its data, without the logs and timers that a player writes there."""
    from lit_rl.envs.unity.executable import find_executable

    try:
        executable = find_executable(path)
    except InputError:  # deleted, or being rebuilt
        return {}
    if bundle := next((parent for parent in executable.parents if parent.suffix == ".app"), None):
        root, files = bundle, [*bundle.rglob("*")]
    else:
        root = executable.parent
        libraries = [*root.glob("UnityPlayer.*"), *root.glob("GameAssembly.*")]
        files = [executable, *libraries, *(root / f"{executable.stem}_Data").rglob("*")]
    files_by_name = {file.relative_to(root).as_posix(): file for file in files if file.is_file()}
    return {name: file for name, file in files_by_name.items() if not _PLAYER_OUTPUT.search(name)}

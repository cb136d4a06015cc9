"""Finds a build's executable, and diagnoses builds that cannot start."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from itertools import chain
from pathlib import Path

from lit_rl.envs.unity.diagnostics import require_descriptors
from lit_rl.errors import InputError
from lit_rl.utils.paths import as_path

SUFFIXES = {"Linux": (".x86_64", ".x86"), "Darwin": (".app",), "Windows": (".exe",)}
MAGIC_NUMBERS = {
    "Linux": (b"\x7fELF",),
    "Darwin": (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe"),
    "Windows": (b"MZ",),
}
USER_APPROVED_FLAG = 0x40  # in macOS's quarantine flags: the user has approved this download


def find_executable(build_path: str | os.PathLike[str]) -> Path:
    """`build_path` is the executable, its path without the suffix, or its directory."""
    path = as_path(build_path).absolute()
    try:
        executable = _locate_executable(path)
        _check_file_type(executable)
        _check_version(executable)
    except OSError as error:
        require_descriptors()
        raise InputError(f"Cannot read the build {path}: {error.strerror}.") from None
    if platform.system() == "Darwin" and shutil.which("xattr"):
        _check_quarantine(executable)
    return executable


def build_protocol_error(version: str, source: object) -> InputError:
    return InputError(
        f"{source} uses ML-Agents protocol {version}. lit_rl supports API-4 (Udacity's builds) and 1.x "
        "(release 1 of 2020 and later). Rebuild the scene with a current ML-Agents package."
    )


def _locate_executable(path: Path) -> Path:
    if path.is_file():
        return path
    if path.suffix == ".app" and path.is_dir():
        executable = path / "Contents" / "MacOS" / path.stem
        if executable.is_file():
            return executable
        return _require_single_file(path, _list_directory(executable.parent))
    entries = [file for file in _list_directory(path) if not file.name.startswith("UnityCrashHandler")]
    # Builds for other platforms match too, so that the error can name the platform.
    for suffix in (*SUFFIXES.get(platform.system(), ()), *chain.from_iterable(SUFFIXES.values())):
        if (suffixed_path := Path(f"{path}{suffix}")).exists():
            return _locate_executable(suffixed_path)
        if matches := [file for file in entries if file.suffix == suffix]:
            return _locate_executable(_require_single_file(path, matches))
    if suffixless := [file for file in entries if file.is_file() and Path(f"{file}_Data").is_dir()]:
        return _require_single_file(path, suffixless)
    if path.is_dir():
        raise InputError(
            f"{path} contains no Unity build (.x86_64, .app or .exe). Contents: {_format_names(entries)}."
        )
    siblings = _format_names(_list_directory(path.parent))
    raise InputError(f"The build {path} does not exist. Its parent directory contains: {siblings}.")


def _list_directory(directory: Path) -> list[Path]:
    return (
        sorted(file for file in directory.iterdir() if not file.name.startswith("."))
        if directory.is_dir()
        else []
    )


def _require_single_file(directory: Path, files: list[Path]) -> Path:
    if len(files) != 1:
        raise InputError(
            f"{directory} must contain one executable, found: {_format_names(files)}. Specify the file."
        )
    return files[0]


def _format_names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:10]) + ", ..." * (len(files) > 10) or "nothing"


def _check_file_type(executable: Path) -> None:
    with executable.open("rb") as file:
        header = file.read(64)
    if header.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{executable} is a Git LFS pointer, not the build. Run 'git lfs pull' in its repository."
        )
    if header.startswith(b"PK\x03\x04"):
        raise InputError(f"{executable} is a zip archive. Extract it and specify the build inside.")
    for system, magic in MAGIC_NUMBERS.items():
        if header.startswith(magic) and system != platform.system():
            target, host = (name.replace("Darwin", "macOS") for name in (system, platform.system()))
            raise InputError(f"{executable} is built for {target}, and this is {host}. Get the {host} build.")
    if not os.access(executable, os.X_OK):
        raise InputError(f"{executable} is not executable. Run: chmod +x {shlex.quote(str(executable))}")


def _check_version(executable: Path) -> None:
    """The handshake is authoritative, but the oldest players never connect, so this checks their assembly."""
    for data_directory in (
        executable.with_name(f"{executable.stem}_Data"),
        executable.parent.parent / "Resources/Data",
    ):
        assembly = data_directory / "Managed" / "Assembly-CSharp.dll"
        if assembly.is_file() and not assembly.with_name("Unity.ML-Agents.dll").exists():
            matches = re.findall(rb"A\0P\0I\0-\0(?:\d\0)+", assembly.read_bytes())
            if (versions := [text.decode("utf-16-le") for text in matches]) and "API-4" not in versions:
                raise build_protocol_error(versions[0], executable)


def _check_quarantine(executable: Path) -> None:
    bundle = next((directory for directory in executable.parents if directory.suffix == ".app"), executable)
    result = subprocess.run(["xattr", "-p", "com.apple.quarantine", bundle], capture_output=True)
    if (flags := re.match(rb"[0-9a-fA-F]+(?=;)", result.stdout)) and not int(
        flags[0], 16
    ) & USER_APPROVED_FLAG:
        raise InputError(
            f"macOS has quarantined {bundle} because it was downloaded. If you trust it, run: "
            f"xattr -dr com.apple.quarantine {shlex.quote(str(bundle))}"
        )

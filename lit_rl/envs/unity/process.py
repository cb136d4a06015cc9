"""A player's process. It has its own working directory and process group, and is never orphaned."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError

QUIT_TIMEOUT, TERMINATE_TIMEOUT = 3.0, 1.0
TAIL_BYTES, TAIL_LINES = 4000, 12
BAD_CPU_TYPE = 86  # macOS's EBADARCH

# Ctrl-C then reaches only Python, and a wrapper such as xvfb-run is killed together with its children.
NEW_PROCESS_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


class Process:
    def __init__(self, executable: Path, args: Sequence[str]) -> None:
        self._directory = directory = Path(tempfile.mkdtemp(prefix="lit_rl-player-"))
        if "-logfile" not in map(str.lower, args):
            args = ["-logFile", str(directory / "player.log"), *args]
        named_logs = [name for flag, name in pairwise(args) if flag.lower() == "-logfile"]
        self._log_paths = [directory / name for name in (*named_logs, "output.log")]
        try:
            with self._log_paths[-1].open("wb") as output:
                self._player = subprocess.Popen(
                    [executable, *args],
                    cwd=directory,
                    env=_build_child_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    **NEW_PROCESS_GROUP,
                )
        except OSError as error:
            shutil.rmtree(directory)
            raise InputError(f"Cannot start {executable}: {_describe_start_error(error)}") from None
        reaper_command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
        try:
            self._reaper = subprocess.Popen(
                [*reaper_command, str(self._player.pid), str(directory)],
                stdin=subprocess.PIPE,
                **NEW_PROCESS_GROUP,
            )
        except OSError as error:
            self._player.kill()
            self._player.wait()
            shutil.rmtree(directory, ignore_errors=True)
            raise InputError(f"Cannot start the process that supervises {executable}: {error}.") from None

    def get_exit_status(self, timeout: float = 0.0) -> str | None:
        """Describes how the process exited, or returns None if it still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            code = self._player.wait(timeout)
            if code > 255:  # Windows crash codes are documented in hexadecimal
                return f"exited with code {code:#x}"
            return f"exited with code {code}" + (f" ({signal.strsignal(-code)})" if code < 0 else "")
        return None

    @property
    def has_quit(self) -> bool:
        return self._player.poll() == 0

    def read_log_tail(self) -> str:
        lines = []
        for log_path in filter(Path.is_file, self._log_paths):
            with suppress(OSError), log_path.open("rb") as file:  # on Windows, a writer can lock out readers
                file.seek(max(log_path.stat().st_size - TAIL_BYTES, 0))
                lines += file.read().decode(errors="replace").strip().splitlines()[-TAIL_LINES:]
        return "\n  ".join(["Its log ends:", *lines]) if lines else "Its log is empty."

    def save_log(self, directory: Path) -> Path:
        """Copies the player's log and console output into the first `player-N.log` that does not exist."""
        directory.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            # Exclusive creation follows no symlink, and is atomic among players and ranks.
            with suppress(FileExistsError):
                destination = (path := directory / f"player-{number}.log").open("xb")
                break
        with destination:
            for log_path in filter(Path.is_file, self._log_paths):
                with suppress(PermissionError), log_path.open("rb") as source:
                    shutil.copyfileobj(source, destination)
        return path

    def stop(self, graceful: bool) -> None:
        """If `graceful`, first waits for the player to exit by itself."""
        try:
            # On Windows, `terminate` kills at once, and the reaper could then not find the player's children.
            if self.get_exit_status(QUIT_TIMEOUT if graceful else 0) is None and sys.platform != "win32":
                self._player.terminate()
                self.get_exit_status(TERMINATE_TIMEOUT)
        finally:
            self._reaper.communicate()
            self._player.kill()
            self._player.wait()
            shutil.rmtree(
                self._directory, ignore_errors=True
            )  # Windows locks the logs until the player exits


def _build_child_environment() -> dict[str, str]:
    """gRPC sends even localhost through `http_proxy`. If set, `no_grpc_proxy` overrides `no_proxy`."""
    return os.environ | {
        name: ",".join(filter(None, ["localhost", "127.0.0.1", os.environ.get(name)]))
        for name in ("no_proxy", "no_grpc_proxy")
    }


def _describe_start_error(error: OSError) -> str:
    if sys.platform == "darwin" and error.errno == BAD_CPU_TYPE:
        return "it is built for Intel, and this Mac lacks Rosetta. Run: softwareupdate --install-rosetta"
    if isinstance(error, FileNotFoundError):
        return "the loader or interpreter that it names is missing. A .x86 build needs 32-bit libraries."
    if error.errno in (errno.ENOEXEC, errno.EINVAL):
        return f"{error.strerror}. It may not be a program, or may be built for another architecture."
    return f"{error.strerror}."

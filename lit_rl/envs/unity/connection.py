"""The connection to one player or to the Editor. It enforces the timeouts."""

import itertools
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import Empty
from typing import Any

from google.protobuf.message import DecodeError

from lit_rl.envs.unity.api4_messages import STATUS_OK
from lit_rl.envs.unity.diagnostics import (
    describe_descriptor_shortage,
    describe_missing_display,
    describe_proxy,
)
from lit_rl.envs.unity.executable import find_executable
from lit_rl.envs.unity.process import Process
from lit_rl.envs.unity.server import Server
from lit_rl.errors import PlayerError, SceneClosed

log = logging.getLogger("lit_rl")

BUILD_TIMEOUT, EDITOR_TIMEOUT = 60.0, 600.0
POLL_INTERVAL_SECONDS = 0.1
STALL_WARNING_SECONDS = 10.0  # a longer wait logs a warning
MAX_MESSAGE_BYTES = 10**8
WINDOW_CLOSED_MESSAGE = "The player's window was closed."


@dataclass(kw_only=True)
class LaunchConfig:
    """How to start a player and set up its scene. `Unity` documents the fields."""

    path: str | os.PathLike[str] | None
    args: Sequence[str | float]
    watch: bool
    timeout: float | None
    editor_port: int
    time_scale: float | None
    parameters: Mapping[str, float]

    def __post_init__(self) -> None:
        self.executable = None if self.path is None else find_executable(self.path)
        self.timeout_seconds = self.timeout or (EDITOR_TIMEOUT if self.path is None else BUILD_TIMEOUT)
        self.interrupted = threading.Event()

    @property
    def name(self) -> str:
        return "The Editor" if self.executable is None else f"The player {self.executable}"


class Connection:
    """Starts the server before the player, which does not retry a failed connection.

    Args:
        run_dir: Where the player's log is saved if it fails.
    """

    def __init__(self, launch_config: LaunchConfig, run_dir: Path | None = None) -> None:
        self.launch_config, self._run_dir = launch_config, run_dir
        self._server = Server(launch_config.editor_port if launch_config.executable is None else 0)
        self._process: Process | None = None
        self._connected = self._failed = self._closed = False
        port = str(self._server.port)
        if launch_config.executable is None:
            log.warning(
                "Press Play in the Unity Editor (waiting on port %s). For a build, set env.path.", port
            )
            return
        # A player reads its version's port flag, and ignores the other.
        self._args = [
            "--port",
            port,
            "--mlagents-port",
            port,
            *([] if launch_config.watch else ["-nographics", "-batchmode"]),
            *map(str, launch_config.args),
        ]
        try:
            self._process = Process(launch_config.executable, self._args)
        except BaseException:
            self.close()
            raise

    def send(self, message: Any) -> None:
        message.header.status = STATUS_OK
        self._server.replies.put(message.SerializeToString())

    def receive(self, message_class: Any) -> Any:
        if len(data := self._wait_for_request()) > MAX_MESSAGE_BYTES:
            raise self.build_error(
                f"sent {len(data):,} bytes in one message; the limit is {MAX_MESSAGE_BYTES:,}."
            )
        try:
            message = message_class.FromString(data)
        except DecodeError:
            raise self.build_error("sent a message that is not valid in the ML-Agents protocol.") from None
        self._connected = True
        if message.header.status == STATUS_OK:
            return message
        if self._process is None:
            raise SceneClosed("The Editor left Play mode.")
        if self.launch_config.watch:
            raise SceneClosed(WINDOW_CLOSED_MESSAGE)
        self._server.close(grace=1)
        raise self.build_error(
            f"quit and {self._process.get_exit_status(timeout=1) or 'is still shutting down'}."
        )

    def build_error(self, reason: str) -> PlayerError:
        self._failed = True
        tail = "" if self._process is None else f" {self._process.read_log_tail()}"
        return PlayerError(f"{self.launch_config.name} {reason}{tail}{self._save_log()}")

    def check_interrupted(self, waited_seconds: float) -> None:
        if self.launch_config.interrupted.is_set():
            self._failed = True
            is_stalled = waited_seconds >= STALL_WARNING_SECONDS
            raise SceneClosed(f"Stopped waiting for Unity.{self._save_log() if is_stalled else ''}")

    def close(self) -> None:
        if self._closed:
            return
        self._closed, graceful = True, self._connected and not self._failed
        try:
            self._server.close(grace=1 if graceful or self._process is None else 0)
        finally:
            if self._process is not None:
                self._process.stop(graceful)

    @property
    def _timeout_text(self) -> str:
        return f"{self.launch_config.timeout_seconds:g} s (env.timeout)"

    def _save_log(self) -> str:
        """Returns a line that names the file. An error here must not replace the player's failure."""
        if self._process is None or self._run_dir is None:
            return ""
        try:
            return f"\nThe player's log is saved as {self._process.save_log(self._run_dir)}"
        except OSError as error:
            return f"\nFailed to save the player's log in {self._run_dir}: {error.strerror}."

    def _build_connect_error(self, reason: str, hint: str = "") -> PlayerError:
        """`hint` applies only if nothing in the machine's configuration is known to prevent a connection."""
        if self._process is None:
            # The Editor's environment variables are unknown, so a proxy is only one possible cause.
            hint = " ".join(filter(None, [describe_proxy(), hint]))
        else:
            hint = describe_missing_display(self._args) or hint
        return self.build_error(f"{reason} {describe_descriptor_shortage() or hint}".rstrip())

    def _wait_for_request(self) -> bytes:
        may_pause = self._process is None and self._connected
        # Counts polls, since wall-clock time also advances while this process is suspended.
        for poll_count in itertools.count(1):
            try:
                return self._server.requests.get(timeout=POLL_INTERVAL_SECONDS)
            except Empty:
                self.check_interrupted(poll_count * POLL_INTERVAL_SECONDS)
            if self._process is not None and (exit_status := self._process.get_exit_status()):
                if not self._connected:
                    raise self._build_connect_error(f"{exit_status} before it connected.")
                if self.launch_config.watch and self._process.has_quit:
                    raise SceneClosed(WINDOW_CLOSED_MESSAGE)
                raise self.build_error(f"{exit_status}.")
            if poll_count * POLL_INTERVAL_SECONDS >= self.launch_config.timeout_seconds and not may_pause:
                break
            if self._process is not None and poll_count == round(
                STALL_WARNING_SECONDS / POLL_INTERVAL_SECONDS
            ):
                state = "is unresponsive" if self._connected else "has not connected yet"
                log.warning("%s %s. Waiting up to %s.", self.launch_config.name, state, self._timeout_text)
        if self._connected:
            raise self.build_error(
                f"connected, but was unresponsive for {self._timeout_text}. Does any agent request decisions?"
            )
        raise self._build_connect_error(
            f"never connected in {self._timeout_text}.",
            "Does the scene have an agent of Behavior Type 'Default'?",
        )

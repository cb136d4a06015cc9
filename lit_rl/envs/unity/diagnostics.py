"""Diagnoses failures that the machine's configuration causes, and that Unity and gRPC do not report."""

import errno
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from lit_rl.errors import InputError

SPARE_DESCRIPTORS = 16  # for one player's server, connection and pipes
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")  # gRPC ignores the upper-case names


def describe_descriptor_shortage() -> str | None:
    try:
        with ExitStack() as probes:
            for _ in range(SPARE_DESCRIPTORS):
                probes.enter_context(socket.socket())
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return (
                f"There are too few file descriptors left for a Unity connection ({error.strerror}). "
                "Raise the limit (ulimit -n), or lower env.players."
            )
    return None


def require_descriptors() -> None:
    """gRPC aborts the process if it cannot open a file descriptor."""
    if shortage := describe_descriptor_shortage():
        raise InputError(shortage)


def describe_bind_failure(host: str, port: int) -> str:
    """gRPC's exception omits errno, so this repeats the call."""
    try:
        with socket.create_server((host, port)):
            return f"gRPC cannot listen on {host}:{port}."
    except OSError as error:
        if error.errno == errno.EADDRINUSE and port:
            return f"Port {port} is in use. Another run may be using the Editor."
        return f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}."


def describe_missing_display(args: Sequence[str]) -> str | None:
    """Not a precondition: server builds and wrappers such as xvfb-run start without a display."""
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_display or "-nographics" in args:
        return None
    return (
        "env.watch=true opens a window, but there is no display (DISPLAY and WAYLAND_DISPLAY are unset). "
        "Set env.watch=false, or run on a desktop or under xvfb-run."
    )


def describe_proxy() -> str | None:
    """Names the variable but not its value, which may contain a password."""
    proxy = next((name for name in PROXY_VARIABLES if os.environ.get(name)), None)
    bypass = "no_grpc_proxy" if "no_grpc_proxy" in os.environ else "no_proxy"
    if proxy is None or "localhost" in map(str.strip, os.environ.get(bypass, "").split(",")):
        return None
    return (
        f"{proxy} is set here. If the Editor has it too, its connection to localhost goes to the proxy: "
        f"restart Unity Hub and the Editor with localhost in {bypass}."
    )

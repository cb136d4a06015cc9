"""Fake Unity players: gRPC clients that serve a scene from a separate process, as a build does."""

import json
import shlex
import socket
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent.parent


def make_build(directory, scene="echo", protocol="1.5.0", name="Game", **options):
    """Writes `directory/name.x86_64`. `player.py` and the scenes list the options."""
    settings = json.dumps({"scene": scene, "protocol": protocol, **options})
    command = shlex.join([sys.executable, "-m", "tests.fakes.player", settings])
    executable = Path(directory, f"{name}.x86_64").absolute()
    executable.parent.mkdir(parents=True, exist_ok=True)
    executable.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(ROOT))} exec {command} "$@"\n')
    executable.chmod(0o755)
    return executable


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_log(key):
    """The values that players logged under `key`, if built with `log_path=get_log_path()`."""
    lines = Path(get_log_path()).read_text().splitlines() if Path(get_log_path()).exists() else []
    return [event[key] for event in map(json.loads, lines) if key in event]


def get_log_path():
    return str(Path("player_events.jsonl").absolute())


def list_live_players():
    """Searches the processes in the event log, and the children of this process."""
    logged_processes = [psutil.Process(pid) for pid in read_log("pid") if psutil.pid_exists(pid)]
    running = [
        process
        for process in (*logged_processes, *psutil.Process().children())
        if process.status() != "zombie"
    ]
    return [process for process in running if {"tests.fakes.player", "-I"} & {*process.cmdline()}]

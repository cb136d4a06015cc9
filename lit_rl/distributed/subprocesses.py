"""Runs a lit_rl module in a subprocess."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import IO

from lit_rl.configuration.trust_store import get_child_variables


def start_module(
    name: str, *arguments: str, variables: Mapping[str, str] | None = None, output: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    """The child inherits `sys.path`; `-P` keeps it from adding the working directory."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", name, *arguments],
        env={
            **os.environ,
            **get_child_variables(),
            **(variables or {}),
            "PYTHONPATH": os.pathsep.join(sys.path),
        },
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
    )

"""A watchdog process per player. When its stdin closes, it kills the player and removes its directory.

Stdin closes however lit_rl exits, so not even SIGKILL orphans a player.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

if __name__ == "__main__":
    _, pid, directory = sys.argv
    sys.stdin.read()
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", pid], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(int(pid), signal.SIGKILL)
    shutil.rmtree(directory, ignore_errors=True)

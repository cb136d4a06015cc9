from pathlib import Path

from tests.helpers import run_python


def test_skipping_native_destructors_keeps_exit_handlers_and_buffered_output():
    script = """
import atexit
from lit_rl.cli.process_exit import skip_native_destructors

atexit.register(print, "handler")
file = open("log.txt", "w")
file.write("buffered")
skip_native_destructors()
"""
    result = run_python("-c", script)
    assert (result.returncode, result.stdout, Path("log.txt").read_text()) == (0, "handler\n", "buffered")

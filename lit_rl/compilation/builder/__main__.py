"""Reads a graph and its settings from stdin, and writes the program to the path in the arguments."""

import os
import pickle
import sys
import traceback
from pathlib import Path

from lit_rl.compilation.builder.inductor import build_program
from lit_rl.compilation.failures import summarize_error

if __name__ == "__main__":
    status = 0
    try:
        Path(sys.argv[1]).write_bytes(pickle.dumps(build_program(*pickle.load(sys.stdin.buffer))))
    except Exception as error:
        traceback.print_exc()
        print(summarize_error(error), flush=True)
        status = 1
    os._exit(status)  # unloading torch takes a second

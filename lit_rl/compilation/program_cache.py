"""Keeps programs on disk, where loading one takes milliseconds, and builds missing ones in the background.

Each build has its own process. It then runs beside the others, and the learner never holds its 200 MB.
"""

import atexit
import hashlib
import logging
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock
from torch._inductor.cpp_builder import get_compiler_version_info, get_cpp_compiler
from torch._inductor.runtime.cache_dir_utils import cache_dir

from lit_rl.compilation.graph import Graph
from lit_rl.compilation.runtime.program import BuildSettings, Program

log = logging.getLogger("lit_rl")


class BuildError(Exception):
    """Its message is one line."""


def request_program(graph: Graph, threads: int) -> Future[Program]:
    """Returns at once. Requests for one program, from any process, share one build."""
    settings = BuildSettings(threads, find_compiler(), torch.are_deterministic_algorithms_enabled())
    path, future = Path(cache_dir(), "lit_rl", _compute_key(graph, settings)), Future[Program]()

    def load_program() -> None:
        try:
            with FileLock(path.with_suffix(".lock")):
                program = _read_program(path) or _build_program(graph, settings, path)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(program)

    threading.Thread(target=load_program, daemon=True).start()
    return future


@cache
def find_compiler() -> str | None:
    """Returns the C++ compiler's version text."""
    try:
        return get_compiler_version_info(get_cpp_compiler())
    except RuntimeError:
        log.warning(
            "There is no working C++ compiler, so numba compiles what it can, and training is slower. "
            "Install one, or set CXX to its path."
        )
        return None


def _compute_key(graph: Graph, settings: BuildSettings) -> str:
    """Covers the computation, this package's source, and all else that Inductor's output depends on."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("TORCHINDUCTOR_", "ATEN_")))
    machine = torch.__version__, torch.__file__, dict(torch.cpu.get_capabilities()), variables
    return hashlib.sha256(repr((graph, settings, sources, machine)).encode()).hexdigest()


def _read_program(path: Path) -> Program | None:
    try:
        program: Program = pickle.loads(path.read_bytes())  # as trusted as the library that it names
    except (OSError, EOFError, pickle.UnpicklingError):  # absent, or its build was killed
        return None
    return program if Path(program.library_path).exists() else None


def _build_program(graph: Graph, settings: BuildSettings, path: Path) -> Program:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "lit_rl.compilation.builder", path],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,  # a first Ctrl-C lets the iteration finish, which may need this
    )
    atexit.register(process.kill)
    output, errors = (
        data.decode(errors="replace").strip() for data in process.communicate(pickle.dumps((graph, settings)))
    )
    if process.returncode or not (program := _read_program(path)):
        log.debug("%s", errors)
        raise BuildError(output.rpartition("\n")[2] or f"The build exited with status {process.returncode}.")
    return program

"""Formats suggested commands so that they can be pasted into a shell."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from lit_rl.runs.loading import EVALUATION_SECTIONS, list_untrusted_targets
from lit_rl.runs.run_directory import Run


def format_command(*arguments: object) -> str:
    """A lit_rl command for the running Python, quoted for this system's shell."""
    argv = [_get_python_command(), "-m", "lit_rl", *map(str, arguments)]
    if os.name != "nt":
        return shlex.join(argv)
    # PowerShell: nothing is special inside single quotes, and a quoted program needs the call operator.
    quoted = [
        argument if re.fullmatch(r"[\w.:\\/=-]+", argument) else "'" + argument.replace("'", "''") + "'"
        for argument in argv
    ]
    return ("& " if quoted[0] != argv[0] else "") + " ".join(quoted)


def format_evaluate_command(run: Run) -> str:
    """For a newly created run. Includes `--allow` only if the trust records could not be saved."""
    return format_command(
        "evaluate",
        _get_path_argument(run),
        *format_allow_flags(list_untrusted_targets(run, EVALUATION_SECTIONS)),
    )


def format_resume_command(run: Run) -> str:
    return format_command(
        "fit", "--resume", _get_path_argument(run), *format_allow_flags(list_untrusted_targets(run))
    )


def format_allow_flags(names: list[str]) -> list[str]:
    return [argument for name in names for argument in ("--allow", name)]


def _get_path_argument(run: Run) -> Path:
    return run.path.absolute() if str(run).startswith("-") else run.path  # a leading - parses as an option


def _get_python_command() -> str:
    """The shortest command that resolves to this interpreter. Its virtual environment may be inactive."""
    python = Path(sys.executable)
    if (found := shutil.which("python")) and Path(found) == python:
        return "python"
    if python.parent != Path.cwd() and python.is_relative_to(Path.cwd()):
        return str(python.relative_to(Path.cwd()))
    return str(python)

"""The command line: `python -m lit_rl` and `lit-rl`. Each command is a thin module."""

import argparse
import atexit
import io
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lit_rl import IS_CLI
from lit_rl.cli import compare, evaluate, export, fidelity, fit, import_actor, inspect, play, report, sweep
from lit_rl.cli.command_hints import format_allow_flags, format_command, format_resume_command
from lit_rl.cli.process_exit import skip_native_destructors
from lit_rl.errors import (
    STOP_SIGNALS,
    ExperimentError,
    InputError,
    Interrupted,
    NotAllowedError,
    NotFiniteError,
    NoUpdateError,
    PlayerError,
    RankError,
    SaveError,
    SceneClosed,
    format_suggestion,
)
from lit_rl.runs.run_directory import Run
from lit_rl.utils.garbage_collection import raise_gc_threshold, skip_final_collection
from lit_rl.utils.imports import deprioritize_run_directory

COMMANDS = {
    "fit": fit,
    "evaluate": evaluate,
    "play": play,
    "report": report,
    "compare": compare,
    "sweep": sweep,
    "export": export,
    "import-actor": import_actor,
    "inspect": inspect,
    "fidelity": fidelity,
}
INFERENCE_COMMANDS = ("evaluate", "export", "play", "report")  # which use no GPU and no process group


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit code is 2 for bad input, 1 for a failed run, and 128 + n after signal n."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's encoding lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    deprioritize_run_directory()
    atexit.register(skip_final_collection)
    try:
        with _exit_on_stop_signals(), raise_gc_threshold():
            _run_command(arguments)
    except NotAllowedError as error:
        hint = format_command(*arguments, *format_allow_flags(error.names))
        return _report_error(f"error: {error.reason} If you trust it, run:\n  {hint}", 2)
    except InputError as error:
        return _report_error(f"error: {error}", 2)
    except NotFiniteError as error:
        return _report_error(f"error: {error} Earlier checkpoints are kept.", 1)
    except (ExperimentError, NoUpdateError, PlayerError, RankError, SaveError, SceneClosed) as error:
        return _report_error("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]), 1)
    except Interrupted as error:
        if error.rank == 0:
            hint = f"\nTo resume: {format_resume_command(Run(error.run_dir))}" if error.is_saved else ""
            print(f"{error}{hint}", file=sys.stderr)
        return 128 + error.signal_number
    except KeyboardInterrupt:
        hint = " Repeat the command to resume." if arguments[:1] in (["compare"], ["sweep"]) else ""
        return _report_error(f"Interrupted.{hint}", 128 + signal.SIGINT)
    if IS_CLI and arguments[0] in INFERENCE_COMMANDS:
        skip_native_destructors()
    return 0


def _run_command(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("lit-rl", description="Reinforcement learning for Unity tasks.")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    parsers = {}
    for name, command in COMMANDS.items():
        parsers[name] = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(parsers[name])
    if not arguments or arguments[0].startswith("-"):
        parser.parse_args(arguments)  # prints the help or the usage, and exits
    if arguments[0] not in COMMANDS:
        raise InputError(f"Unknown command '{arguments[0]}'. {format_suggestion(arguments[0], COMMANDS)}")
    # Intermixed, so that overrides may come before or after an option.
    COMMANDS[arguments[0]].run(parsers[arguments[0]].parse_intermixed_args(arguments[1:]))


@contextmanager
def _exit_on_stop_signals() -> Iterator[None]:
    """Raises SystemExit instead: the default handlers skip cleanup, so Unity players would stay open."""
    previous_handlers = {
        number: signal.signal(number, lambda number, _: sys.exit(128 + number))
        for number in STOP_SIGNALS
        if number != signal.SIGINT
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _report_error(message: str, exit_code: int) -> int:
    print(message, file=sys.stderr)
    return exit_code

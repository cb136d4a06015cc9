"""The `fit` and `resume` entry points."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lit_rl.distributed.failures import FailureProbe
from lit_rl.distributed.topology import Topology, detect_topology
from lit_rl.errors import InputError, Interrupted, NoUpdateError
from lit_rl.runs import run_directory
from lit_rl.runs.loading import PathLike, find_weights, load_trusted_config
from lit_rl.training import resumption
from lit_rl.training.job import Job, propagate_startup_errors
from lit_rl.utils.garbage_collection import pause_gc, raise_gc_threshold
from lit_rl.utils.signals import get_stop_signal

log = logging.getLogger("lit_rl")


class FitResult(NamedTuple):
    run: run_directory.Run
    rank: int


def fit(
    recipe: str | Path,
    *overrides: str,
    resume: PathLike | None = None,
    allow: Collection[str] = (),
    **settings: Any,
) -> run_directory.Run:
    """Trains an agent and returns the run.

    Args:
        recipe: The name of a built-in recipe, or a path.
        overrides: As on the command line, such as "env.arms=1".
        resume: A directory that replaces `run_dir`. If it already contains this run, the run resumes.
        allow: As for `resume`, if the recipe is or includes another user's saved config.
        settings: Overrides as Python values, such as `seed=1` or `env={"arms": 1}`.
    """
    from lit_rl.configuration.overrides import kwargs_to_overrides

    return _get_run(
        train(recipe, [*overrides, *kwargs_to_overrides(settings)], time.monotonic(), resume, allow)
    )


def resume(run: PathLike, *overrides: str, allow: Collection[str] = (), **settings: Any) -> run_directory.Run:
    """Resumes `run` from its last checkpoint. `overrides` and `settings` are as for `fit`.

    Args:
        allow: Third-party classes and executables that the run's config may reference.
    """
    from lit_rl.configuration.overrides import kwargs_to_overrides

    return _get_run(train(None, [*overrides, *kwargs_to_overrides(settings)], time.monotonic(), run, allow))


def require_updates(run: run_directory.Run) -> None:
    if resumption.is_finished(run) and not (summary := run.summary)["updates"]:
        raise NoUpdateError(run.path, summary["steps"])


def _get_run(result: FitResult) -> run_directory.Run:
    """An untrained run only causes a warning, since a script may want it as a baseline."""
    try:
        if result.rank == 0:
            require_updates(result.run)
    except NoUpdateError as error:
        log.warning("%s", error)
    return result.run


def train(
    recipe: str | Path | None,
    overrides: Sequence[str],
    start_time: float,
    resume: PathLike | None = None,
    allow: Collection[str] = (),
) -> FitResult:
    """Runs the quick input checks, and only then imports torch and trains."""
    from lit_rl.configuration.overrides import get_override_key
    from lit_rl.configuration.schema import TOP_LEVEL
    from lit_rl.evaluation.inspection import resolve_executable_path

    run = None if resume is None else run_directory.Run(Path(resume))
    if run is not None and any(override.lstrip("+").startswith("run_dir=") for override in overrides):
        raise InputError("run_dir cannot be combined with resume, which sets the run directory.")
    if recipe is not None:
        config = resolve_config(recipe, overrides, run, allow)
    else:
        assert run is not None
        sections = [key for key in TOP_LEVEL if key != "init_from"]  # the run already has its weights
        config = resolve_executable_path(load_trusted_config(run, allow, overrides, sections)) | {
            "run_dir": str(run)
        }
    topology = detect_topology(config["trainer"])
    if topology.launcher == "torchrun":
        config["trainer"] |= {"devices": topology.devices, "num_nodes": topology.num_nodes}

    with ExitStack() as lock:
        with propagate_startup_errors(topology):
            if run is None or not (run.path / run_directory.CONFIG).exists():
                job = Job(config, topology, start_time)
                run_directory.require_no_run(job.run.path)
            else:
                override_keys = set(map(get_override_key, overrides))
                create_job = partial(
                    _create_resume_job, run, config, recipe is not None, override_keys, topology, start_time
                )
                if resumption.is_finished(run) and not create_job().changes:
                    if topology.rank == 0:
                        log.warning("%s is complete. Increase max_steps or max_episodes to continue.", run)
                    return FitResult(run, topology.rank)
                if topology.rank == 0:
                    lock.enter_context(run_directory.lock_directory(run.path))
                job = create_job()  # under the lock, so that no other process changes the run
        return _launch_job(job)


def resolve_config(
    recipe: str | Path,
    overrides: Sequence[str],
    run: run_directory.Run | None = None,
    allow: Collection[str] = (),
) -> dict[str, Any]:
    """Composes a recipe's config, and resolves the paths of its Unity build and `init_from`.

    The config is recorded as trusted, so that a child process can train from a saved copy.
    """
    from lit_rl.configuration.composition import compose_config
    from lit_rl.configuration.config import normalize_value
    from lit_rl.configuration.portable_paths import INIT_FROM, make_absolute
    from lit_rl.configuration.trust import record_config
    from lit_rl.configuration.yaml_io import find_recipe
    from lit_rl.evaluation.inspection import resolve_executable_path

    path = find_recipe(recipe)
    config = resolve_executable_path(compose_config(path, overrides, allow))
    if config["init_from"] is not None:
        config = normalize_value(config, INIT_FROM, make_absolute(find_weights(config["init_from"])[1]))
    record_config(config)
    run = run or run_directory.Run(config["run_dir"] or run_directory.make_default_path(path.stem))
    return normalize_value(config, ("run_dir",), str(run.path))


def _create_resume_job(
    run: run_directory.Run,
    config: dict[str, Any],
    from_recipe: bool,
    override_keys: Collection[str],
    topology: Topology,
    start_time: float,
) -> Job:
    """Compares `config` with the saved config, whose "auto" values are already resolved."""
    from lit_rl.configuration.composition import load_run_config

    saved = load_run_config(run.path / run_directory.CONFIG)
    if not resumption.has_checkpoint(run):
        return Job(config, topology, start_time, "restart")
    if (checkpoint_config := run.path / run_directory.RESUME / run_directory.CONFIG).exists():
        saved = load_run_config(checkpoint_config)
    is_saved_config = ("algorithm", "_target_") in getattr(config, "untrusted", ())
    source: resumption.Source = "run" if not from_recipe else "saved config" if is_saved_config else "recipe"
    config = resumption.continue_if_solved(run, saved, config, override_keys, source)
    if config["precision"] == "auto":
        config = config | {"precision": saved["precision"]}
    if from_recipe and config["algorithm"].get("reward_scale") == "auto":  # a number before format 5
        config = config | {
            "algorithm": config["algorithm"] | {"reward_scale": saved["algorithm"].get("reward_scale")}
        }
    if from_recipe and config["algorithm"] != saved["algorithm"]:
        from lit_rl.training.warm_start import resolve_algorithm_config

        config = config | {"algorithm": resolve_algorithm_config(config)[0]}
    return Job(
        config, topology, start_time, "resume", tuple(resumption.validate_resume_overrides(saved, config))
    )


def _launch_job(job: Job) -> FitResult:
    from lit_rl.configuration.instantiation import find_untrusted_targets
    from lit_rl.distributed.launcher import launch_ranks

    run, rank = job.run, job.topology.rank
    if job.topology.has_workers:
        for name in find_untrusted_targets(job.config):
            if name.startswith(("__main__.", "__main__:")):
                raise InputError(
                    f"Worker processes cannot import {name}. Move it from the script into a module."
                )
    try:
        run, signal_number = launch_ranks(job.topology, partial(_run_rank, job))
    except (KeyboardInterrupt, SystemExit) as error:  # before the first iteration, or a second Ctrl-C
        if (signal_number := get_stop_signal(error)) is None:
            raise
    if signal_number is not None:
        raise Interrupted(run.path, signal_number, rank, is_saved=(run.path / run_directory.LAST).exists())
    return FitResult(run, rank)


def _run_rank(
    job: Job, topology: Topology, probe_failure: FailureProbe
) -> tuple[run_directory.Run, int | None]:
    """The entry point of each rank. torch is imported only here, so that the ranks import it in parallel."""
    with raise_gc_threshold():
        with pause_gc():
            from lit_rl.training.execution import run_job

        return run_job(replace(job, topology=topology), probe_failure)

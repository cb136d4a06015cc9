"""A sweep's output directory, whose trials must all come from the same code."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from lit_rl.errors import ExperimentError
from lit_rl.experiments.run_cache import RECORD, RunCache, read_record
from lit_rl.experiments.study import JOURNAL
from lit_rl.experiments.variants import compute_short_hash
from lit_rl.runs import run_directory

BEST, TRIALS, PLOT, VALIDATION = "best.yaml", "trials.csv", "sweep.png", "check"
WORKERS = ".workers"


@contextmanager
def join_sweep(
    cache: RunCache, base_config: dict[str, Any], sample_configs: dict[str, dict[str, Any]]
) -> Iterator[None]:
    """Registers this process as a worker, after archiving the sweep if its code has changed.

    Args:
        sample_configs: Keyed by overrides. Used to detect edits to a config group that only trials select.
    """
    directory = cache.directory
    config_hashes = {
        point: compute_short_hash(config | {"wandb": None}) for point, config in sample_configs.items()
    }
    with ExitStack() as stack:
        with cache.lock_directory():
            _archive_if_outdated(cache, config_hashes)
            if not (directory / RECORD).exists():
                replace(cache.create_record(base_config), settings=config_hashes).write(directory / RECORD)
            worker_directory = directory / WORKERS / secrets.token_hex(8)
            stack.callback(shutil.rmtree, worker_directory, ignore_errors=True)
            stack.enter_context(run_directory.lock_directory(worker_directory))
        yield


def require_current_trials(cache: RunCache) -> None:
    """Another worker may have had another version of a module that only some trials use."""
    if changes := _find_trial_changes(cache):
        raise ExperimentError(
            f"The trials in {cache.directory} used different code: {', '.join(sorted(changes))}. "
            "Repeat the command to restart the sweep."
        )


def _archive_if_outdated(cache: RunCache, config_hashes: dict[str, str]) -> None:
    """Archives the whole sweep, because earlier scores determine which trials are sampled and pruned."""
    directory = cache.directory
    trials = [path for path in directory.glob("trial-*") if path.name.removeprefix("trial-").isdigit()]
    if not trials and not (directory / JOURNAL).exists() and not (directory / RECORD).exists():
        return
    changes = {*cache.find_changes(directory / RECORD), *_find_trial_changes(cache)}
    if record := read_record(directory / RECORD):
        changes |= {
            f"the config of {point} changed"
            for point, config_hash in config_hashes.items()
            if record.settings.get(point, config_hash) != config_hash
        }
    if changes:
        patterns = f"{WORKERS}/*/", "trial-*/seed-*/", f"{VALIDATION}/*/seed-*/"
        cache.require_idle(path for pattern in patterns for path in directory.glob(pattern))
        # The record moves first, so that files left by an interruption also count as outdated.
        files = [directory / name for name in (RECORD, JOURNAL, BEST, TRIALS, PLOT, VALIDATION)]
        cache.archive([*files, *trials], "the outdated sweep", changes)


def _find_trial_changes(cache: RunCache) -> set[str]:
    """Only finished runs have contributed a score."""
    paths = cache.directory.glob(f"trial-*/seed-*.{RECORD}")
    finished = [path for path in paths if (record := read_record(path)) and record.settings]
    return {change for path in finished for change in cache.find_changes(path)}

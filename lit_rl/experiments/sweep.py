"""`sweep`: searches hyperparameters, and validates the best trial on held-out seeds."""

import math
import shutil
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from filelock import FileLock, Timeout
from optuna import Trial
from optuna.trial import TrialState

from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.configuration.query import get_task_settings, has_periodic_evaluation
from lit_rl.configuration.trust import record_config
from lit_rl.configuration.yaml_io import to_yaml
from lit_rl.errors import ExperimentError, InputError
from lit_rl.experiments.compare import require_run_limit, reserve_directory, train_and_compare
from lit_rl.experiments.comparison_table import Comparison
from lit_rl.experiments.fingerprints import get_dependencies
from lit_rl.experiments.run_cache import RunCache, format_statuses
from lit_rl.experiments.run_pool import RunPool
from lit_rl.experiments.run_results import find_task_differences, load_run_result
from lit_rl.experiments.study import Study, get_grid_size
from lit_rl.experiments.sweep_directory import (
    BEST,
    PLOT,
    TRIALS,
    VALIDATION,
    join_sweep,
    require_current_trials,
)
from lit_rl.experiments.variants import (
    MAX_RUNS,
    SearchSpace,
    Variant,
    compute_short_hash,
    format_overrides,
    split_sweep_overrides,
)
from lit_rl.runs import run_directory
from lit_rl.runs.loading import PathLike
from lit_rl.utils.atomic_io import atomic_write, write_text
from lit_rl.utils.console import StatusConsole
from lit_rl.utils.markdown import write_spreadsheet
from lit_rl.utils.paths import as_path

DEFAULT_TRIALS = 20
# With fewer, the sample too often lacks the seeds that fail to learn, and no interval can account for them.
MIN_VALIDATION_SEEDS = 10
Objective = Literal["mean", "final"]


@dataclass(frozen=True)
class SweepResult:
    output_directory: Path
    best: list[str]
    """The best trial's overrides. Empty while other workers still have trials."""
    importance: dict[str, float]
    validation: Comparison | None
    """The best trial compared with the unmodified recipe, on seeds that no trial used."""
    task_differences: list[str]
    """The task settings that vary between trials. If any do, `best` may just be the easiest task."""


def sweep(
    recipe: str | Path,
    *overrides: str,
    trials: int | None = None,
    seeds: int = 3,
    objective: Objective = "mean",
    jobs: int | None = None,
    output: PathLike | None = None,
    allow: Collection[str] = (),
    **settings: Any,
) -> SweepResult:
    """Search the multi-valued overrides, such as "algorithm.gamma=interval(0.9,0.99)".

    Repeating the call resumes the sweep, or joins it from another machine that shares `output`.
    If the code has changed, it archives the sweep and restarts.

    Args:
        trials: Defaults to the full grid, or 20 if there is an interval.
        objective: The "mean" score over a whole run, which favors fast learning, or the "final" score.
    """
    fixed, search_space = split_sweep_overrides([*overrides, *kwargs_to_overrides(settings)])
    if trials is None:
        trials = (
            DEFAULT_TRIALS if get_grid_size(search_space) == math.inf else int(get_grid_size(search_space))
        )
    if min(trials, seeds) < 1 or trials * seeds > MAX_RUNS:
        raise InputError(f"trials ({trials:,}) times seeds ({seeds:,}) must be from 1 to {MAX_RUNS:,}.")
    if objective not in ("mean", "final"):
        raise InputError(f"objective must be 'mean' or 'final', got {objective!r}.")
    base = Variant("recipe", recipe, (*fixed, "stop_when_solved=false"), allow)  # equal run lengths
    require_run_limit(base.config)
    sample_configs = _compose_sample_configs(base, search_space)
    task_differences = find_task_differences(
        [get_task_settings(config) for config in sample_configs.values()]
    )
    fixed_attributes = {"number of seeds": seeds, "objective": objective}
    name = f"sweep-{Path(recipe).stem}-{compute_short_hash([base.config, overrides, fixed_attributes])}"
    output_directory = as_path(output or Path("runs", name))
    reserve_directory(output_directory, base.config)
    cache = RunCache(output_directory, RunPool(base.config, output_directory.name, jobs))
    with join_sweep(cache, base.config, sample_configs):
        study = Study(output_directory, search_space, trials, fixed_attributes)
        # A harder task would be pruned for its difficulty.
        _run_trials(study, base, seeds, objective, cache, may_prune=not task_differences)
        with suppress(Timeout), FileLock(output_directory / ".ending.lock", blocking=False):
            if not study.get_trials(TrialState.RUNNING):
                try:
                    best, importance, validation = _finalize_sweep(
                        study, base, fixed, seeds, objective, cache
                    )
                except OSError as error:  # for example, Excel has trials.csv open
                    raise InputError(
                        f"Failed to write to {output_directory}: {error.strerror}. Run again to resume."
                    ) from None
                return SweepResult(output_directory, best, importance, validation, task_differences)
    return SweepResult(output_directory, [], {}, None, task_differences)


def _run_trials(
    study: Study, base: Variant, seeds: int, objective: Objective, cache: RunCache, may_prune: bool
) -> None:
    pool, scored = cache.pool, study.get_trials(TrialState.COMPLETE, TrialState.PRUNED)

    def run_worker() -> None:
        while True:
            with study.next_trial() as trial:
                finished = study.get_trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
                pool.title = f"{len(finished)} of {study.trial_count} trials finished"
                if trial is None:
                    return
                study.finish_trial(trial, *_run_trial(trial, base, seeds, objective, study, cache, may_prune))

    pool.log(
        f"Sweeping {study.trial_count} trials ({len(scored)} reused) of up to {seeds} seeds, "
        f"{pool.jobs} in parallel, into {study.directory}"
    )
    pool.run([run_worker] * pool.jobs, cache.verify_active_runs)
    counts = Counter(cache.statuses)
    counts["reused"] += sum(len(trial.intermediate_values) for trial in scored)
    with StatusConsole() as console:
        console.print_line(f"Runs of all trials: {format_statuses(counts)}")


def _finalize_sweep(
    study: Study, base: Variant, fixed: list[str], seeds: int, objective: str, cache: RunCache
) -> tuple[list[str], dict[str, float], Comparison]:
    require_current_trials(cache)
    _write_trials(study)
    if not (complete := study.get_trials(TrialState.COMPLETE)):
        raise ExperimentError(
            f"All trials failed: see {study.directory / TRIALS}. Repeat the command to retry."
        )
    best_trial = max(complete, key=lambda trial: trial.values[0])
    best, importance = format_overrides(best_trial.params), study.compute_importances()
    held_out_seed = f"seed={base.config['seed'] + seeds}"
    variants = [
        _derive_variant(base, f"trial {best_trial.number}", *best, held_out_seed),
        _derive_variant(base, "recipe", held_out_seed),
    ]
    _write_results(study, Variant("best", base.recipe, (*fixed, *best)), importance, objective)
    for variant in variants:
        cache.require_unchanged(get_dependencies(variant.config))
    validation = train_and_compare(
        variants, max(seeds, MIN_VALIDATION_SEEDS), study.directory / VALIDATION, cache.pool
    )
    return best, importance, validation


def _derive_variant(base: Variant, label: str, *overrides: str) -> Variant:
    if base.compose() != base.config:
        raise ExperimentError(f"{base.recipe} has been edited. Revert it and repeat the command to resume.")
    return Variant(label, base.recipe, (*base.overrides, *overrides))


def _compose_sample_configs(base: Variant, search_space: SearchSpace) -> dict[str, dict[str, Any]]:
    """The configs of a few points, keyed by their overrides. Raises on an unknown key or invalid bound."""
    if not search_space:
        raise InputError("A sweep needs a key with several values: a,b,c or range(1,5) or interval(0,1).")
    sample_values: dict[str, list[Any]] = {
        key: values[:10] + values[10:][-1:] if isinstance(values, list) else [values.low, values.high]
        for key, values in search_space.items()
    }
    configs = {}
    for index in range(max(map(len, sample_values.values()))):
        point = {key: values[min(index, len(values) - 1)] for key, values in sample_values.items()}
        overrides = format_overrides(point)
        configs[" ".join(overrides)] = config = base.compose(*overrides)
        require_run_limit(config)
    return configs


def _run_trial(
    trial: Trial,
    base: Variant,
    seeds: int,
    objective: Objective,
    study: Study,
    cache: RunCache,
    may_prune: bool,
) -> tuple[TrialState, float | None]:
    """Trains one seed at a time, and prunes if the score is below the median of earlier trials."""
    overrides, scores = format_overrides(trial.params), []
    try:
        variant = _derive_variant(base, f"trial {trial.number}", *overrides)
    except InputError as error:  # an invalid combination of values
        trial.set_user_attr("failure", str(error))
        return TrialState.FAIL, None
    cache.require_unchanged(get_dependencies(base.config))
    use_evaluations = has_periodic_evaluation(variant.config)
    state, reported = TrialState.COMPLETE, study.get_trials()[trial.number].intermediate_values
    for index, config in enumerate(variant.create_seed_configs(seeds)):
        run = run_directory.Run(study.directory / f"trial-{trial.number}" / f"seed-{config['seed']}")
        name = f"{variant.label}, seed {config['seed']}"
        result = load_run_result(run, config, cache.train(name, config, run))
        if not len(result.get_curve(use_evaluations)):
            trial.set_user_attr("failure", result.failure or "no evaluations")
            return TrialState.FAIL, None
        # The replay buffers of a whole sweep would fill the disk.
        shutil.rmtree(run.path / run_directory.RESUME, ignore_errors=True)
        scores.append(
            result.get_final_score(use_evaluations)
            if objective == "final"
            else result.get_mean_score(use_evaluations)
        )
        if index not in reported:
            trial.report(fmean(scores), index)
        if may_prune and index + 1 < seeds and trial.should_prune():
            state = TrialState.PRUNED
            break
    note = f", pruned after {len(scores)} seed(s)" if state == TrialState.PRUNED else ""
    cache.pool.log(f"{variant.label}: {fmean(scores):.4g}{note}, with {' '.join(overrides)}")
    return state, fmean(scores)


def _write_trials(study: Study) -> None:
    rows: list[list[Any]] = [["trial", "state", "score", "seeds", *study.search_space, "failure"]]
    for trial in study.get_trials():
        result = trial.number, trial.state.name.lower(), trial.value, len(trial.intermediate_values)
        rows.append([*result, *map(trial.params.get, study.search_space), trial.user_attrs.get("failure")])
    write_spreadsheet(study.directory / TRIALS, rows)


def _write_results(study: Study, best: Variant, importance: dict[str, float], objective: str) -> None:
    from lit_rl.experiments.plots import plot_sweep

    write_text(study.directory / BEST, to_yaml(best.config, study.directory))
    record_config(best.config, study.directory)
    scored = study.get_trials(TrialState.COMPLETE, TrialState.PRUNED)
    trials = [(trial.params, trial.values[0], trial.state == TrialState.PRUNED) for trial in scored]
    with atomic_write(study.directory / PLOT) as temporary_file:
        plot_sweep(trials, study.search_space, importance, objective, temporary_file)

"""An Optuna study in a directory, which workers on several machines can join and leave."""

import math
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from lit_rl.errors import InputError
from lit_rl.experiments.variants import SearchSpace, iterate_grid

STUDY_NAME, JOURNAL = "sweep", "study.log"
PRUNER_STARTUP_TRIALS, TPE_STARTUP_TRIALS = 4, 8


def get_grid_size(search_space: SearchSpace) -> float:
    return math.prod(
        len(values) if isinstance(values, list) else math.inf for values in search_space.values()
    )


class Study:
    """Runs `trial_count` trials: grid points, or TPE suggestions if `search_space` has an interval.

    Grid points and retries are enqueued here because Optuna's `GridSampler` may give two workers the same
    point and skips failed ones, and its heartbeat and retry callback need an RDB storage, not a journal file.

    Args:
        fixed_attributes: Other values that must stay constant for trial scores to be comparable.
    """

    def __init__(
        self, directory: Path, search_space: SearchSpace, trial_count: int, fixed_attributes: dict[str, Any]
    ) -> None:
        self.directory, self.search_space = directory, search_space
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._scheduling_lock = FileLock(directory / ".turn.lock")
        with self._scheduling_lock, warnings.catch_warnings(action="ignore"):  # Optuna's ExperimentalWarning
            journal = JournalFileBackend(str(directory / JOURNAL), FileLock(directory / ".study.lock"))  # type: ignore[arg-type]
            self._storage = JournalStorage(journal)
            self._study = optuna.create_study(
                storage=self._storage,
                sampler=optuna.samplers.TPESampler(n_startup_trials=TPE_STARTUP_TRIALS, constant_liar=True),
                pruner=optuna.pruners.MedianPruner(n_startup_trials=PRUNER_STARTUP_TRIALS),
                study_name=STUDY_NAME,
                direction="maximize",
                load_if_exists=True,
            )
            serialized_space = {key: list(values) for key, values in search_space.items()}
            for name, value in (fixed_attributes | {"search space": serialized_space}).items():
                if self._study.user_attrs.get(name, value) != value:
                    raise InputError(
                        f"{directory} contains a sweep with a different {name}. Choose another output."
                    )
                self._study.set_user_attr(name, value)
            # A failure may be transient, so each restart retries the failed parameters.
            failed = [trial.params for trial in self.get_trials(TrialState.FAIL)]
            known_points = [
                _get_params(trial) for trial in self.get_trials() if trial.state != TrialState.FAIL
            ]
            for point in (*failed, *_sample_grid_points(search_space, trial_count)):
                if point not in known_points:
                    self._study.enqueue_trial(point, {"settings": point})
                    known_points.append(point)
            self.trial_count = int(min(trial_count, get_grid_size(search_space)))

    def get_trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    @contextmanager
    def next_trial(self) -> Iterator[optuna.Trial | None]:
        """An orphaned trial, else a new one, else None. The trial is locked until the context exits."""
        with self._scheduling_lock:
            trial, lock = self._claim_orphaned_trial() or self._start_new_trial() or (None, None)
        try:
            yield trial
        finally:
            if lock is not None:
                lock.release()

    def finish_trial(self, trial: optuna.Trial, state: TrialState, score: float | None = None) -> None:
        self._study.tell(trial, score if state == TrialState.COMPLETE else None, state)

    def compute_importances(self) -> dict[str, float]:
        """PED-ANOVA importances, which sum to 1. A pruned trial contributes its last intermediate score."""
        scored = self.get_trials(TrialState.COMPLETE, TrialState.PRUNED)
        if len({trial.value for trial in scored}) < PRUNER_STARTUP_TRIALS:
            return {}
        study_copy = optuna.create_study(direction="maximize")
        for trial in scored:
            study_copy.add_trial(
                optuna.create_trial(params=trial.params, distributions=trial.distributions, value=trial.value)
            )
        with warnings.catch_warnings(action="ignore"):
            evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.3)
            return optuna.importance.get_param_importances(study_copy, evaluator=evaluator)

    def _claim_orphaned_trial(self) -> tuple[optuna.Trial, FileLock] | None:
        for running in self.get_trials(TrialState.RUNNING):
            lock = self._create_trial_lock(running.number)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            if self.get_trials()[running.number].state == TrialState.RUNNING:  # it may just have finished
                study_id = self._storage.get_study_id_from_name(STUDY_NAME)
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, running.number)
                return self._suggest_params(optuna.Trial(self._study, trial_id)), lock
            lock.release()
        return None

    def _start_new_trial(self) -> tuple[optuna.Trial, FileLock] | None:
        retried = sum(
            any(trial.params == _get_params(later) for later in self.get_trials()[trial.number + 1 :])
            for trial in self.get_trials(TrialState.FAIL)
        )
        if not self.get_trials(TrialState.WAITING) and len(self.get_trials()) - retried >= self.trial_count:
            return None
        trial = self._study.ask()
        (lock := self._create_trial_lock(trial.number)).acquire()
        return self._suggest_params(trial), lock

    def _suggest_params(self, trial: optuna.Trial) -> optuna.Trial:
        for key, values in self.search_space.items():
            if isinstance(values, list):
                trial.suggest_categorical(key, values)
            elif isinstance(values.low, int) and isinstance(values.high, int):
                trial.suggest_int(key, values.low, values.high, log=values.log)
            else:
                trial.suggest_float(key, values.low, values.high, log=values.log)
        return trial

    def _create_trial_lock(self, number: int) -> FileLock:
        return FileLock(self.directory / f"trial-{number}" / ".lock")


def _get_params(trial: FrozenTrial) -> dict[str, Any]:
    return trial.params or trial.user_attrs.get("settings", {})


def _sample_grid_points(search_space: SearchSpace, count: int) -> list[dict[str, str]]:
    """The full grid, or `count` random points: the same for every worker, and a prefix for higher counts."""
    if count >= get_grid_size(search_space):
        return list(iterate_grid(search_space))
    points: dict[tuple[str, ...], None] = {}
    rng = random.Random(0)
    value_lists = [values for values in search_space.values() if isinstance(values, list)]
    while len(value_lists) == len(search_space) and len(points) < count:
        points[tuple(map(rng.choice, value_lists))] = None
    return [dict(zip(search_space, point, strict=True)) for point in points]

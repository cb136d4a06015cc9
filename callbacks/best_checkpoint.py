"""Saves the best policy of a run."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint as CheckpointCallback

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.collector import Collector
from lit_rl.callbacks.evaluation import Evaluation
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.envs import Environment, Match
from lit_rl.errors import InputError
from lit_rl.evaluation.selection import (
    EvaluationSelector,
    MaxMetricSelector,
    ScoreSelector,
    Selector,
    get_selection,
)
from lit_rl.progress import Episode
from lit_rl.runs import run_directory
from lit_rl.runs.checkpoints import Checkpoint, read_checkpoint, save_networks, save_tensors
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.atomic_io import suppress_write_errors
from lit_rl.utils.state_dict import State

log = logging.getLogger("lit_rl")

WRITE_INTERVAL_SECONDS = 5.0


class BestCheckpoint(RunWriter, CheckpointCallback):
    """Saves the best model to `best.ckpt`, and its actor and critic to separate files.

    It writes every `WRITE_INTERVAL_SECONDS`, and with each `last.ckpt`. Lightning's `ModelCheckpoint`
    can only save the current weights on a logged metric, whereas this holds earlier weights in memory, to
    throttle writes and to evaluate them later.

    Args:
        monitor: The [criterion](runs.md#the-best-policy). "auto" selects "elo" in self-play, "evaluation" if
            a second environment can be started, and otherwise "score".
        evaluation_budget: Without periodic evaluations, the fraction of the run's environment steps that
            may be spent evaluating earlier policies when training ends.
    """

    files = (run_directory.BEST, *run_directory.NETWORKS.values())
    state_attributes = ("_unwritten",)

    def __init__(
        self,
        run_dir: str | Path,
        env: Environment | None = None,
        make_env: Callable[[int], Environment] | None = None,
        *,
        monitor: Literal["auto", "evaluation", "score", "rolling_mean", "elo"] = "auto",
        evaluation_budget: float = 0.05,
        seed: int = 0,
    ) -> None:
        super().__init__(run_dir)
        is_match = isinstance(env, Match)
        can_evaluate = (
            env is not None and make_env is not None and env.allows_second_instance and not is_match
        )
        if monitor == "evaluation" and not can_evaluate:
            raise ValueError("monitor=evaluation needs a second environment instance, which is unavailable.")
        if monitor == "elo" and env is not None and not is_match:
            raise ValueError("monitor=elo needs self-play in a Match environment.")
        self.monitor, self.evaluation_budget, self.seed = monitor, evaluation_budget, seed
        self._make_env = make_env if can_evaluate else None
        self._selector: Selector | None = None  # only rank 0 has one
        self._unwritten: Checkpoint | None = None
        self._written: Checkpoint | None = None
        self._last_write_time, self._has_trained = -math.inf, False

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        if not trainer.is_global_zero:
            self._unwritten = None
            return
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self._collector = next(callback for callback in callbacks if isinstance(callback, Collector))
        self._evaluation = next(
            (callback for callback in callbacks if isinstance(callback, Evaluation)), None
        )
        self._progress, self._selector = agent.progress, self._make_selector(agent)
        if (previous := self._unwritten) is None and (self.run_dir / run_directory.BEST).exists():
            previous = read_checkpoint(self.run_dir / run_directory.BEST)  # may be newer than last.ckpt
        if previous is not None and not self._selector.restore_best(previous, agent.progress):
            self._archive_checkpoint(previous)
        if not trainer.ckpt_path:
            self._selector.end_iteration(agent)
        self._consume_evaluation(agent)

    def on_episode_end(self, trainer: Trainer, agent: Agent, episode: Episode) -> None:
        if self._selector is not None:
            self._selector.add_episode(episode, agent.progress)

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        self._has_trained = True
        if self._selector is not None:
            self._selector.end_iteration(agent)
            self._consume_evaluation(agent)
            if time.monotonic() - self._last_write_time >= WRITE_INTERVAL_SECONDS:
                self._write_checkpoint(self._selector.select_best(agent))

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        self._has_trained = True
        if (selector := self._selector) is None:
            return
        if isinstance(selector, MaxMetricSelector):
            selector.end_iteration(agent)  # self-play rates one more snapshot at the end
        self._consume_evaluation(agent)
        loop = get_training_loop(trainer)
        ended_normally = loop.stop_signal is None and not loop.env_stopped
        if (
            isinstance(selector, EvaluationSelector)
            and self._make_env
            and ended_normally
            and not selector.get_cached_best()
        ):
            max_env_steps = self.evaluation_budget * agent.progress.env_steps
            selector.evaluate_candidates(
                agent,
                self._collector.env,
                self._make_env,
                self.seed,
                max_env_steps,
                lambda: loop.stop_signal is not None,
                loop.compile_policy,
            )
        self._write_checkpoint(best := selector.select_best(agent))
        selection = get_selection(best)
        agent.progress.best = {"steps": best["lit_rl"]["progress"]["steps"]} | {
            key: selection.get(key) for key in ("monitor", "score", "episodes", "time_limit", "last_score")
        }

    def on_exception(self, *_: Any) -> None:
        if self._selector is not None and (best := self._selector.get_cached_best() or self._unwritten):
            self._write_checkpoint(best)

    def on_save_checkpoint(self, trainer: Trainer, agent: Agent, checkpoint: dict[str, Any]) -> None:
        """Ensures that `best.ckpt` is never older than `last.ckpt`."""
        if self._selector is not None and self._has_trained:
            self._write_checkpoint(self._selector.select_best(agent))
            checkpoint.get("callbacks", {}).update({self.state_key: self.state_dict()})

    def rank_state(self) -> State:
        return {} if self._selector is None else self._selector.state_dict()

    def load_rank_state(self, state: State) -> None:
        if self._selector is not None:
            self._selector.load_state_dict(state, self._progress)

    def _make_selector(self, agent: Agent) -> Selector:
        env, monitor = self._collector.env, self.monitor
        if monitor == "auto":
            is_periodic = self._evaluation is not None and self._evaluation.every_steps is not None
            monitor = "evaluation" if self._make_env or is_periodic else "score"
            monitor = monitor if agent.progress.elo is None else "elo"
        if monitor in ("rolling_mean", "elo"):
            return MaxMetricSelector(monitor, env.score_rule.window)
        selector_class = EvaluationSelector if monitor == "evaluation" else ScoreSelector
        return selector_class(env.slots, self._collector.get_open_episodes)

    def _consume_evaluation(self, agent: Agent) -> None:
        if not isinstance(self._selector, EvaluationSelector) or (evaluation := self._evaluation) is None:
            return
        if evaluation.evaluator is not None and (result := evaluation.pop_result()) is not None:
            with evaluation.catch_failure(agent):
                self._selector.add_evaluation(agent, result, evaluation.evaluator)
        self._selector.set_periodic(evaluation.evaluator is not None)

    def _archive_checkpoint(self, previous: Checkpoint) -> None:
        """The criterion or the task has changed, so this policy might be replaced by a worse one."""
        selection, steps = get_selection(previous), previous["lit_rl"]["progress"]["steps"]
        path = self.run_dir / f"best-{selection.get('monitor', 'previous')}-{steps}.ckpt"
        try:
            save_tensors(previous, path)
        except OSError as error:
            raise InputError(f"Failed to write {path}: {error.strerror}.") from None
        log.warning("The task or the monitor has changed. Saved the previous best policy as %s", path)

    def _write_checkpoint(self, best: Checkpoint) -> None:
        """Writes nothing before the first iteration, so that a run without a checkpoint has no weights."""
        self._last_write_time = time.monotonic()
        if best is not self._written and self._has_trained:
            self._unwritten = best
            with suppress_write_errors(self.run_dir / run_directory.BEST):
                save_tensors(best, self.run_dir / run_directory.BEST)
                save_networks(best, self.run_dir)
                self._unwritten, self._written = None, best

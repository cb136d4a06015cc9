"""Periodic evaluation of the deterministic policy, like SB3's `EvalCallback`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.envs import Environment, Match
from lit_rl.errors import InputError
from lit_rl.evaluation.evaluator import EpisodeScores, EvaluationCancelled, Evaluator
from lit_rl.progress import EvaluationRecord
from lit_rl.runs import run_directory
from lit_rl.runs.csv_log import CsvLog
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.seeding import derive_seed

log = logging.getLogger("lit_rl")


class Evaluation(RunWriter):
    """Runs `episodes` evaluation episodes at the start, every `every_steps` transitions, and at the end.

    It uses a separate environment on rank 0, with the same seeds each time so that scores are comparable,
    and writes them to `evaluations.csv`. `every_steps=None` disables it.
    """

    files = (run_directory.EVALUATIONS,)
    state_attributes = ("table", "_played_at", "_mean", "_expect_endless")

    def __init__(
        self,
        env: Environment,
        make_env: Callable[[int], Environment],
        run_dir: str | Path,
        *,
        every_steps: int | None = 10_000,
        episodes: int = 10,
        seed: int = 0,
    ) -> None:
        if every_steps is not None and isinstance(env, Match):
            raise InputError("Periodic evaluation does not support a Match. Self-play reports Elo instead.")
        super().__init__(run_dir)
        self.make_env, self.table = (
            make_env,
            CsvLog(self.run_dir / run_directory.EVALUATIONS, EvaluationRecord),
        )
        self.every_steps, self.episodes, self.seed = every_steps, episodes, derive_seed(seed, "checkup")
        self.evaluator: Evaluator | None = None
        self._result: EpisodeScores | None = None
        self._played_at: int | None = None  # `progress.steps` at the last evaluation
        self._mean: float | None = None
        self._expect_endless = False

    def setup(self, trainer: Trainer, agent: Agent, stage: str) -> None:
        if self.every_steps is not None and trainer.is_global_zero:
            loop = get_training_loop(trainer)
            self.evaluator = Evaluator(
                self.make_env(self.seed), self.seed, lambda: loop.stop_signal is not None, loop.compile_policy
            )

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        if self.evaluator is not None:
            agent.progress.evaluation, self.evaluator.expect_endless = self._mean, self._expect_endless
        self.on_train_batch_end(trainer, agent)

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        interval, last_steps = self.every_steps, self._played_at
        if interval is not None and (
            last_steps is None or agent.progress.steps // interval > last_steps // interval
        ):
            self._evaluate(trainer, agent)

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        if agent.progress.steps != self._played_at:
            self._evaluate(trainer, agent)

    def on_exception(self, *_: Any) -> None:
        self.teardown()

    def teardown(self, *_: Any, **__: Any) -> None:
        evaluator, self.evaluator = self.evaluator, None
        if evaluator is not None:
            evaluator.env.close()

    def pop_result(self) -> EpisodeScores | None:
        """Returns the evaluation result since the previous call, if any."""
        result, self._result = self._result, None
        return result

    @contextmanager
    def catch_failure(self, agent: Agent) -> Iterator[None]:
        """An environment error disables evaluation, but training continues. A signal cancels only one."""
        try:
            with suppress(EvaluationCancelled):
                yield
        except Exception as error:
            log.warning("%s\nTraining continues without evaluations.", error)
            agent.progress.evaluation = None
            self.teardown()

    def _evaluate(self, trainer: Trainer, agent: Agent) -> None:
        if (
            (evaluator := self.evaluator) is None
            or self.table is None
            or get_training_loop(trainer).stop_signal is not None
        ):
            return
        progress, self._result = agent.progress, None
        with self.catch_failure(agent):
            self._result = evaluator.evaluate(agent, None, self.episodes)
        if (result := self._result) is None:
            return
        if evaluator.expect_endless and not self._expect_endless:
            self._expect_endless = True
            time_limit = evaluator.get_time_limit(progress)
            log.warning(
                "An episode did not end, so evaluations now truncate episodes at %s steps.", f"{time_limit:,}"
            )
        self._played_at = progress.steps
        self._mean = progress.evaluation = mean = fmean(result.scores)
        record = EvaluationRecord(
            progress.steps, progress.updates, mean, pstdev(result.scores), round(progress.seconds, 3)
        )
        self.table.add([record])
        for logger in trainer.loggers:
            logger.log_metrics({"evaluation": record.mean}, step=record.steps)

"""Self-play against earlier snapshots of the agent, with Elo ratings."""

import copy
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.run_writer import RunWriter
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.envs import Environment, Match
from lit_rl.evaluation.elo import INITIAL_ELO, compute_performance_rating
from lit_rl.evaluation.scoring import run_episodes
from lit_rl.progress import EloRecord
from lit_rl.runs import run_directory
from lit_rl.runs.checkpoints import copy_weights, save_tensors
from lit_rl.runs.csv_log import CsvLog
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.atomic_io import suppress_write_errors
from lit_rl.utils.seeding import derive_seed
from lit_rl.utils.state_dict import State

RATING_OPPONENT_COUNT = 3


class SelfPlay(RunWriter):
    """Samples the self-play opponent from a pool of snapshots, which starts with the untrained agent.

    Every rank has the same pool and the same ratings.

    Args:
        snapshot_steps: Number of transitions between snapshots. One more is taken at the end.
        swap_steps: Number of transitions between opponent swaps. All slots use the same opponent.
        latest_share: Probability of selecting the latest snapshot. Otherwise one is sampled uniformly.
        rating_episodes: Number of deterministic episodes that a new snapshot plays against each of the
            previous three.
    """

    files = (run_directory.SNAPSHOTS, run_directory.RATINGS)
    state_attributes = ("table", "_rng", "_swapped_at", "_opponent", "_unwritten")

    def __init__(
        self,
        env: Environment,
        run_dir: str | Path,
        *,
        snapshot_steps: int = 50_000,
        swap_steps: int = 2500,
        latest_share: float = 0.2,
        rating_episodes: int = 64,
        seed: int = 0,
    ) -> None:
        if not isinstance(env, Match):
            raise ValueError(f"SelfPlay needs a Match, such as env=tennis_match, got {type(env).__name__}.")
        super().__init__(run_dir)
        self.env, self.table = env, CsvLog(self.run_dir / run_directory.RATINGS, EloRecord)
        self.snapshot_steps, self.swap_steps = snapshot_steps, swap_steps
        self.latest_share, self.rating_episodes = latest_share, rating_episodes
        self.pool: list[tuple[InferencePolicy, EloRecord]] = []
        self._rating_env = copy.deepcopy(env)
        self._rng = np.random.default_rng(derive_seed(seed, "self-play"))
        self._swapped_at = self._opponent = 0
        self._unwritten: dict[int, dict[str, Any]] = {}  # by steps
        self._saved_pool: list[tuple[dict[str, Any], tuple[Any, ...]]] = []

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        for weights, rating in self._saved_pool:
            policy = self._copy_policy(trainer, agent)
            policy.network.load_state_dict(weights)
            self.pool.append((policy, EloRecord(*rating)))
        self._saved_pool = []
        if not self.pool:
            self._add_snapshot(trainer, agent)
        self.env.opponent = self.pool[self._opponent][0]
        if not trainer.is_global_zero:
            self._unwritten = {}
            return
        for file in run_directory.Run(self.run_dir).snapshots:
            if file.stem.isdecimal() and int(file.stem) > self.pool[-1][1].steps:
                with suppress_write_errors(file):
                    file.unlink()  # newer than the checkpoint, like its row in ratings.csv

    def on_compiled(self, trainer: Trainer, agent: Agent) -> None:
        """The pool has members already if this callback precedes the collector."""
        for policy, _ in self.pool:
            self._compile_policy(trainer, policy)

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        steps = agent.progress.steps
        if steps // self.snapshot_steps > self.pool[-1][1].steps // self.snapshot_steps:
            self._add_snapshot(trainer, agent)
        if steps >= self._swapped_at + self.swap_steps:
            is_latest = self._rng.random() < self.latest_share
            self._opponent = len(self.pool) - 1 if is_latest else int(self._rng.integers(len(self.pool)))
            self._swapped_at, self.env.opponent = steps, self.pool[self._opponent][0]

    def on_train_end(self, trainer: Trainer, agent: Agent) -> None:
        if agent.progress.steps > self.pool[-1][1].steps and get_training_loop(trainer).stop_signal is None:
            self._add_snapshot(trainer, agent)

    def state_dict(self) -> State:
        self._write_pending_snapshots()
        pool = [(policy.network.state_dict(), astuple(rating)) for policy, rating in self.pool]
        return super().state_dict() | {"pool": pool}

    def load_state_dict(self, state_dict: State) -> None:
        super().load_state_dict(state_dict)
        self._saved_pool = state_dict["pool"]

    def _add_snapshot(self, trainer: Trainer, agent: Agent) -> None:
        progress, policy = agent.progress, self._copy_policy(trainer, agent)
        progress.elo = round(self._compute_elo(policy), 1) if self.pool else INITIAL_ELO
        rating = EloRecord(
            _get_snapshot_path(progress.steps), progress.episodes, progress.steps, progress.elo
        )
        self.pool.append((policy, rating))
        for logger in trainer.loggers:
            logger.log_metrics({"elo": progress.elo}, step=progress.steps)
        if self.table is not None:
            self._unwritten[progress.steps] = copy_weights(agent)
            self._write_pending_snapshots()
            self.table.add([rating])

    def _copy_policy(self, trainer: Trainer, agent: Agent) -> InferencePolicy:
        policy = InferencePolicy(agent.build_deterministic_network(), self.env.obs_size)
        self._compile_policy(trainer, policy)
        return policy

    def _compile_policy(self, trainer: Trainer, policy: InferencePolicy) -> None:
        get_training_loop(trainer).compile_policy(policy, 2 * self.env.slots)  # it may get both sides' rows

    def _write_pending_snapshots(self) -> None:
        for steps, checkpoint in list(self._unwritten.items()):
            with suppress_write_errors(path := self.run_dir / _get_snapshot_path(steps)):
                save_tensors(checkpoint, path)
                del self._unwritten[steps]

    def _compute_elo(self, policy: InferencePolicy) -> float:
        opponent_ratings: list[float] = []
        scores: list[float] = []
        for opponent, rating in reversed(self.pool[-RATING_OPPONENT_COUNT:]):
            self._rating_env.opponent, seed = opponent, int(self._rng.integers(2**32))
            scores += run_episodes(self._rating_env, policy, self.rating_episodes, seed)
            opponent_ratings += [rating.elo] * self.rating_episodes
        return compute_performance_rating(opponent_ratings, scores)


def _get_snapshot_path(steps: int) -> str:
    return f"{run_directory.SNAPSHOTS}/{steps:09d}.ckpt"

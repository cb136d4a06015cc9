"""Unity players as an environment."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

import numpy as np

from lit_rl.envs.base import Environment, ScoreRule, Step
from lit_rl.envs.unity.arenas import ArenaAllocator
from lit_rl.envs.unity.connection import LaunchConfig
from lit_rl.envs.unity.session import BehaviorSpec
from lit_rl.envs.unity.slot_allocator import SlotAllocator
from lit_rl.envs.unity.stats import StatsAggregator
from lit_rl.envs.unity.worker import UnityWorker
from lit_rl.errors import InputError, NotFiniteError
from lit_rl.specs import EnvSpec, ObservationSpec
from lit_rl.utils.paths import as_path
from lit_rl.utils.seeding import derive_seed

log = logging.getLogger("lit_rl")

LONG_EPISODE_STEPS = 5000  # steps, after which a scene that has ended no episode probably never will


class Unity(Environment):
    """One behavior of a Unity scene, in one or more players.

    A step lasts until any agent of the behavior requests a decision or ends its episode.

    Args:
        path: A build's executable or directory. None waits for the Editor.
        behavior: Needed if the scene has several. `Name?team=0` is one team, and `Name` all its teams.
        players: The number of players to run in parallel, each with its own seed and a free port.
        watch: Shows the window, in real time. Otherwise the player gets `-nographics -batchmode`.
        time_scale: Defaults to 20, or to 1 with `watch`. API-4 builds do not support it.
        parameters: The scene's environment parameters or, in API-4, its reset parameters.
        args: Command-line arguments for the player.
        timeout: In seconds, for each wait on a player. By default 60, and 600 for the Editor to connect.
        restarts: How many times each player may be restarted, over the whole run.
        editor_port: The port to which the Editor connects. ML-Agents 0.4 projects use 5005.
        max_agents: The maximum number of simultaneous agents per player. Exceeding it stops the run.
        arena_size: The number of agents in one world: those of one `group_id`, or all of a player's.
        agents_per_episode: The number of agents that end together and share a score, grouped as arenas are.
            `all` is all of a player's.
        combine: How their returns are reduced to that score.
        solved_score: The reward threshold, for the mean score of 100 episodes.
        reset_seed: The seed of the first `reset`. Players are seeded at launch, so this saves a relaunch.
        run_dir: Where the log of each failed player is saved, as `player-N.log`.
    """

    reseeding_is_slow = True  # a player is seeded only at launch

    def __init__(
        self,
        *,
        path: str | os.PathLike[str] | None = None,
        behavior: str | None = None,
        players: int = 1,
        watch: bool = False,
        time_scale: float | None = None,
        parameters: Mapping[str, float] | None = None,
        args: Sequence[str | float] = (),
        timeout: float | None = None,
        restarts: int = 3,
        editor_port: int = 5004,
        max_agents: int = 1024,
        arena_size: int = 1,
        agents_per_episode: int | Literal["all"] = 1,
        combine: Literal["mean", "max"] = "mean",
        solved_score: float | None = None,
        reset_seed: int = 0,
        run_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if path is None and players > 1:
            raise InputError("The Editor is one player. To use env.players, set env.path to a build.")
        self._launch_config = LaunchConfig(
            path=path,
            args=args,
            watch=watch,
            timeout=timeout,
            editor_port=editor_port,
            time_scale=time_scale,
            parameters=parameters or {},
        )
        self.allows_second_instance = path is not None and not watch
        self._behavior_name, self._num_players, self._max_restarts = behavior, players, restarts
        self._run_dir = None if run_dir is None else as_path(run_dir).absolute()
        self._exit_stack, self._statistics = ExitStack(), StatsAggregator()
        self._logged_warnings: set[str] = set()
        self._step_count, self._any_ended, self._is_fresh = 0, False, True
        self.behavior = self._start_workers(reset_seed)
        self.obs_size, self.action_size = self.behavior.obs_size, self.behavior.action_size

        block_size = math.lcm(arena_size, 1 if agents_per_episode == "all" else agents_per_episode)
        slots_per_player = math.ceil(max_agents / block_size) * block_size
        self.slots, self.arena_size = players * slots_per_player, arena_size
        self.score_rule = ScoreRule(
            slots_per_episode=slots_per_player if agents_per_episode == "all" else agents_per_episode,
            combine=getattr(np, combine),
            solved_score=solved_score,
        )
        obs, final_obs = np.zeros((2, self.slots, self.obs_size), np.float32)
        terminated, truncated, deciding, dropped = np.zeros((4, self.slots), bool)
        arrays = obs, np.zeros(self.slots, np.float32), terminated, truncated, final_obs, deciding, dropped
        self._step, self._decision_mask = Step(*arrays), deciding
        self._allocators = [
            SlotAllocator(
                Step(*player_arrays),
                ArenaAllocator(slots_per_player, arena_size, agents_per_episode) if block_size > 1 else None,
            )
            for player_arrays in zip(*(np.split(array, players) for array in arrays), strict=True)
        ]

    @property
    def env_spec(self) -> EnvSpec:
        has_names = self._workers[0].session.has_sensor_names
        observations = tuple(
            ObservationSpec(sensor.name if has_names else "", sensor.shape)
            for sensor in self.behavior.sensors
        )
        return replace(super().env_spec, observations=observations, has_sensor_inputs=True)

    def reset(self, seed: int | None = None) -> Step:
        if (
            seed is not None
            and self._launch_config.executable is not None
            and (seed != self._seed or not self._is_fresh)
        ):
            self.close()
            self._start_workers(seed)
        elif not self._is_fresh:
            for worker in self._workers:
                worker.reset()
        self._is_fresh = False
        for worker, allocator in zip(self._workers, self._allocators, strict=True):
            allocator.write(worker.steps_by_behavior, was_reset=True)
        return self._step

    def send(self, actions: np.ndarray) -> None:
        actions = self.checked_actions(actions)
        if not np.isfinite(actions[self._decision_mask]).all():
            raise NotFiniteError("An action from the policy is NaN or infinite. It was not sent to Unity.")
        for worker, allocator, player_actions in zip(
            self._workers,
            self._allocators,
            actions.reshape(self._num_players, -1, self.action_size),
            strict=True,
        ):
            worker.send(
                {name: player_actions[slots].clip(-1, 1) for name, slots in allocator.decision_slots.items()}
            )

    def receive(self) -> Step:
        for worker, allocator in zip(self._workers, self._allocators, strict=True):
            restarted = worker.receive()
            allocator.write(worker.steps_by_behavior, was_reset=restarted)
            for recorded in worker.session.pop_statistics():
                self._statistics.add(*recorded)
        self._log_warnings()
        return self._step

    def statistics(self) -> dict[str, float]:
        return self._statistics.pop_values()

    def interrupt(self) -> None:
        self._launch_config.interrupted.set()

    def close(self) -> None:
        self._exit_stack.close()

    def _start_workers(self, seed: int) -> BehaviorSpec:
        with ExitStack() as stack:
            self._workers = []
            for index in range(self._num_players):
                worker = UnityWorker(
                    self._launch_config,
                    self._behavior_name,
                    derive_seed(seed, "player", index),
                    self._max_restarts,
                    self._run_dir,
                )
                stack.callback(worker.close)
                self._workers.append(worker)
            for worker in self._workers:
                worker.behavior_name = self._behavior_name  # if unset, the first worker resolves it
                worker.connect()
                self._behavior_name = worker.behavior_name
            self._exit_stack, self._seed, self._is_fresh = stack.pop_all(), seed, True
        assert worker.behavior is not None
        return worker.behavior

    def _log_warnings(self) -> None:
        worker, step, slots_per_episode = self._workers[0], self._step, self.score_rule.slots_per_episode
        for name in worker.session.behaviors:
            if not worker.controls_behavior(name):
                self._warn_once(f"{name} is not selected, so its agents receive zero actions.")
        self._step_count += 1
        if (ended := step.terminated | step.truncated).any():
            self._any_ended = True
            if slots_per_episode > 1:
                any_ended, any_continuing = (
                    mask.reshape(-1, slots_per_episode).any(1)
                    for mask in (ended, self._decision_mask & ~ended)
                )
                if (any_ended & any_continuing).any():
                    self._warn_once(
                        "Agents that share a score end at different times; the score is recorded only when "
                        "all have ended. env.agents_per_episode=1 scores each agent separately."
                    )
        elif self._step_count == LONG_EPISODE_STEPS and not self._any_ended:
            self._warn_once(
                f"No episode has ended in {LONG_EPISODE_STEPS:,} decisions. Set Max Step on the agents."
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log.warning(message)

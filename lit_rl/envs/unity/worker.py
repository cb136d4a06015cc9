"""Steps the selected behavior of one player, and restarts the player if it fails."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from lit_rl.envs.unity.connection import STALL_WARNING_SECONDS, Connection, LaunchConfig
from lit_rl.envs.unity.handshake import open_session
from lit_rl.envs.unity.session import BehaviorSpec, BehaviorSteps
from lit_rl.errors import InputError, PlayerError, format_suggestion
from lit_rl.utils.seeding import derive_seed

log = logging.getLogger("lit_rl")


class UnityWorker:
    """The constructor launches the player and `connect` waits for it, so that players load in parallel.

    Args:
        behavior_name: With or without `?team=N`. None selects the scene's only behavior.
    """

    def __init__(
        self,
        launch_config: LaunchConfig,
        behavior_name: str | None,
        seed: int,
        max_restarts: int,
        run_dir: Path | None,
    ) -> None:
        self.behavior_name = behavior_name
        self._launch_config = launch_config
        self._seed = seed
        self._max_restarts = max_restarts
        self.behavior: BehaviorSpec | None = None
        self.steps_by_behavior: dict[str, BehaviorSteps] = {}
        """The most recent step, by behavior and team."""
        self._restart_count = 0
        self._open_connection = partial(Connection, launch_config, run_dir)
        self._connection = self._open_connection()

    def connect(self) -> None:
        self.session = open_session(self._connection, derive_seed(self._seed, "start", self._restart_count))
        self._wait_for_agents()

    def reset(self) -> None:
        self.session.reset()
        self._wait_for_agents()

    def send(self, actions: Mapping[str, np.ndarray]) -> None:
        self.session.send(actions)

    def receive(self) -> bool:
        """Returns whether the player had to be restarted."""
        try:
            self.session.receive()
            self._wait_for_agents()
        except PlayerError as failure:
            if self._launch_config.executable is None:
                raise
            self._restart(failure)
            return True
        return False

    def close(self) -> None:
        self._connection.close()

    def controls_behavior(self, behavior: str) -> bool:
        return self.behavior_name in (behavior, behavior.partition("?")[0])

    def _restart(self, failure: PlayerError | InputError) -> None:
        while self._restart_count < self._max_restarts:
            self._restart_count += 1
            log.warning(
                "%s\nRestart %d of %d. Its active episodes are dropped.",
                failure,
                self._restart_count,
                self._max_restarts,
            )
            self.close()
            try:
                self._connection = self._open_connection()
                return self.connect()
            except (PlayerError, InputError) as error:
                failure = error
        raise PlayerError(f"{failure}\nThe restart limit was reached (env.restarts={self._max_restarts}).")

    def _wait_for_agents(self) -> None:
        """Steps the scene until an agent of the selected behavior requests a decision or ends."""
        session, start = self.session, time.monotonic()
        skip_warning = self.behavior is not None  # warn only at startup; later gaps can be normal
        while not (names := [name for name in self._select_behaviors() if session.get_agent_ids(name)]):
            elapsed = time.monotonic() - start
            self._connection.check_interrupted(elapsed)
            if elapsed > STALL_WARNING_SECONDS and not skip_warning:
                skip_warning = True
                log.warning(
                    "Waiting up to %g s (env.timeout) for an agent of %s. Seen so far: %s.",
                    self._launch_config.timeout_seconds,
                    self.behavior_name or "any behavior",
                    ", ".join(sorted(session.behaviors)) or "none",
                )
            if elapsed > self._launch_config.timeout_seconds:
                timeout_text = f"in {self._launch_config.timeout_seconds:g} s (env.timeout)"
                if self.behavior is None and self.behavior_name is not None and session.behaviors:
                    hint = format_suggestion(self.behavior_name, session.behaviors)
                    raise InputError(f"No behavior '{self.behavior_name}' appeared {timeout_text}. {hint}")
                if self.behavior is None or self._launch_config.executable is not None:
                    raise self._connection.build_error(
                        f"reported no agent of {self.behavior_name or 'any behavior'} {timeout_text}."
                    )
            session.send({})
            session.receive()
        for name in names:
            if session.behaviors[name] is not self.behavior:
                self._set_behavior_spec(name, session.behaviors[name])
        self.steps_by_behavior = {name: session.get_steps(name) for name in names}
        decision_ids = [
            agent_id for steps in self.steps_by_behavior.values() for agent_id in steps.decision_ids
        ]
        if len(set(decision_ids)) < len(decision_ids):
            raise self._connection.build_error(f"sent two agents of {self.behavior_name} with the same id.")

    def _select_behaviors(self) -> list[str]:
        known = self.session.behaviors
        if self.behavior_name is None and len(known) > 1:
            raise InputError(
                f"The scene has several behaviors: {', '.join(sorted(known))}. "
                "Choose one with env.behavior=NAME. A name without ?team= selects all its teams."
            )
        self.behavior_name = self.behavior_name or next(iter(known), None)
        selected = sorted(filter(self.controls_behavior, known))
        lists_all_behaviors = self.session.parameters is not None  # only API-4 does, in its handshake
        if not selected and self.behavior_name and lists_all_behaviors:
            hint = format_suggestion(self.behavior_name, known)
            raise InputError(f"The scene has no behavior '{self.behavior_name}'. {hint}")
        return selected

    def _set_behavior_spec(self, name: str, behavior: BehaviorSpec) -> None:
        if behavior.unsupported_reason:
            raise InputError(f"Cannot train {name}: {behavior.unsupported_reason}.")
        if self.behavior not in (None, behavior):
            raise self._connection.build_error(
                f"sent specs for {name} that differ from those of {self.behavior_name}."
            )
        self.behavior = behavior

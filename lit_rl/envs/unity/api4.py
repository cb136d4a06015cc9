"""API-4, the protocol of ML-Agents 0.4, which Udacity's builds use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lit_rl.envs.unity.api4_messages import CONTINUOUS, EXTERNAL, RESET, Message
from lit_rl.envs.unity.connection import Connection
from lit_rl.envs.unity.session import BehaviorSpec, BehaviorSteps, SensorSpec, Session
from lit_rl.envs.unity.validation import check_behavior, check_step, require_finite_step
from lit_rl.errors import InputError, format_suggestion


class Api4Session(Session):
    protocol = "API-4"

    def __init__(self, connection: Connection, initialization: Any, seed: int) -> None:
        self._connection, launch_config = connection, connection.launch_config
        self.behaviors = {
            brain.name: check_behavior(connection, brain.name, _parse_behavior_spec(brain))
            for brain in initialization.brains
            if brain.brain_type == EXTERNAL
        }
        self.parameters = {entry.key: entry.value for entry in initialization.parameters.entries}
        if not self.behaviors:
            raise InputError(f"{launch_config.name} has no brain of type External, so it accepts no actions.")
        for key in launch_config.parameters.keys() - self.parameters:  # the player would accept it silently
            raise InputError(f"The scene has no parameter '{key}'. {format_suggestion(key, self.parameters)}")
        if launch_config.time_scale is not None:
            raise InputError(
                "API-4 builds do not support env.time_scale. env.watch=true selects the slow mode."
            )
        connection.send(Message(input={"initialization": {"seed": seed}}))
        connection.receive(Message)
        self.reset()  # the player ignores the parameters of its first reset

    def reset(self) -> None:
        launch_config = self._connection.launch_config
        entries = [{"key": key, "value": value} for key, value in launch_config.parameters.items()]
        step = {"command": RESET, "is_training": not launch_config.watch, "parameters": {"entries": entries}}
        self._connection.send(Message(input={"step": step}))
        self._receive_step()
        self._terminal_infos: dict[str, list[Any]] = {}  # `done` flags in a reset's response are stale
        self._removed_ids: dict[str, list[int]] = {}

    def send(self, actions: Mapping[str, np.ndarray]) -> None:
        message = Message(input={"step": {}})
        for name, behavior in self.behaviors.items():
            zeros = np.zeros((len(self._agent_infos[name]), behavior.action_size or 1))  # 1 if discrete
            add_action = message.input.step.brains.add(key=name, value={}).value.actions.add
            for row in actions.get(name, zeros).tolist():
                add_action(values=row)
        self._connection.send(message)

    def receive(self) -> None:
        global_done = self._receive_step()
        terminal_infos = {
            name: [info for info in infos if info.done or global_done]
            for name, infos in self._agent_infos.items()
        }
        # An agent that is configured not to reset sends `done` like any other, and then disappears.
        self._removed_ids = {
            name: [*{info.id for info in infos}.difference(self.get_agent_ids(name))]
            for name, infos in self._terminal_infos.items()
            if infos
        }
        if global_done:
            self.reset()
        self._terminal_infos = terminal_infos

    def get_agent_ids(self, behavior: str) -> list[int]:
        return [agent.id for agent in self._agent_infos[behavior]]

    def get_steps(self, behavior: str) -> BehaviorSteps:
        infos, terminal_infos = self._agent_infos[behavior], self._terminal_infos.get(behavior, [])
        size = self.behaviors[behavior].obs_size
        if any(len(agent.obs) != size for agent in infos):
            raise self._connection.build_error(f"sent an observation of {behavior} whose size is not {size}.")
        obs = np.array([agent.obs[:] for agent in infos], np.float32).reshape(-1, size)
        reward = np.array([agent.reward for agent in (*infos, *terminal_infos)], np.float32)
        require_finite_step(behavior, obs, reward)
        return BehaviorSteps(
            self.get_agent_ids(behavior),
            obs,
            reward[: len(infos)],
            [agent.id for agent in terminal_infos],
            # The observation sent with `done` is already the next episode's first observation.
            np.full((len(terminal_infos), size), np.nan, np.float32),
            reward[len(infos) :],
            np.array([agent.max_step_reached or not agent.done for agent in terminal_infos], bool),
            self._removed_ids.get(behavior, ()),
        )

    def _receive_step(self) -> bool:
        """Receives a step, and returns its `global_done`."""
        step = self._connection.receive(Message).output.step
        received = {brain.key: list(brain.value.agents) for brain in step.brains}
        self._agent_infos = {name: received.get(name, []) for name in self.behaviors}
        check_step(self._connection, self.behaviors, self._agent_infos)
        return step.global_done


def _parse_behavior_spec(brain: Any) -> BehaviorSpec:
    frame_size = brain.obs_size if brain.obs_space_type == CONTINUOUS else 1  # a discrete state is one index
    cameras = (
        SensorSpec("camera", (camera.height, camera.width, 1 if camera.gray else 3))
        for camera in brain.cameras
    )
    sensors = SensorSpec("vector", (frame_size * brain.stack_size,)), *cameras
    if brain.action_space_type == CONTINUOUS:
        return BehaviorSpec(sensors, brain.action_size)
    return BehaviorSpec(sensors, 0, (brain.action_size,))

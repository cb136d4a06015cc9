"""Communicator 1.x, through the messages, spec decoder and side channels of `mlagents-envs`.

Its `UnityEnvironment` is not used, because it listens on every interface, cannot send without blocking, and
enables the Editor's analytics.
"""

import math
import struct
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from lit_rl.envs.unity import protobuf_compat
from lit_rl.envs.unity.connection import Connection
from lit_rl.envs.unity.session import BehaviorSpec, BehaviorSteps, SensorSpec, Session
from lit_rl.envs.unity.validation import check_behavior, check_step, require_finite_step
from lit_rl.errors import InputError

protobuf_compat.rebuild_modules()

from mlagents_envs.communicator_objects.command_pb2 import RESET, STEP
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.rpc_utils import behavior_spec_from_proto
from mlagents_envs.side_channel import IncomingMessage
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

COMMUNICATOR_VERSION = "1.5.0"
CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)
TRAINING_ENGINE_CONFIG = {
    "time_scale": 20.0,
    "target_frame_rate": -1,
    "capture_frame_rate": 60,
}  # as in mlagents-learn
WATCH_ENGINE_CONFIG = {"time_scale": 1.0}
FRAME_HEADER = struct.Struct("<16si")  # a side channel's id, and the length of its message


class CommunicatorV1Session(Session):
    has_sensor_names = True

    def __init__(self, connection: Connection, protocol: str, seed: int) -> None:
        self._connection = connection
        self.protocol = f"communicator {protocol}"
        launch_config = connection.launch_config
        self.behaviors = {}
        engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
        overrides = {} if launch_config.time_scale is None else {"time_scale": launch_config.time_scale}
        engine.set_configuration_parameters(
            **(WATCH_ENGINE_CONFIG if launch_config.watch else TRAINING_ENGINE_CONFIG) | overrides
        )
        for key, value in launch_config.parameters.items():
            if not key.isascii():
                raise InputError(f"Names in env.parameters must be ASCII, got '{key}'.")
            parameters.set_float_parameter(key, value)
        self._outgoing_channels = SideChannelManager([engine, parameters])
        self._stats_channel = StatsSideChannel()
        initialization = {
            "seed": seed,
            "communication_version": COMMUNICATOR_VERSION,
            "package_version": version("mlagents-envs"),
            "capabilities": dict.fromkeys(CAPABILITIES, True),
            "num_areas": 1,
        }
        connection.send(UnityMessageProto(unity_input={"rl_initialization_input": initialization}))
        connection.receive(UnityMessageProto)

    def reset(self) -> None:
        step = {
            "command": RESET,
            "side_channel": bytes(self._outgoing_channels.generate_side_channel_messages()),
        }
        self._connection.send(UnityMessageProto(unity_input={"rl_input": step}))
        self.receive()

    def send(self, actions: Mapping[str, np.ndarray]) -> None:
        message = UnityMessageProto(unity_input={"rl_input": {"command": STEP}})
        for name, behavior in self.behaviors.items():
            if decision_count := sum(not agent.done for agent in self._agent_infos[name]):
                add_action = message.unity_input.rl_input.agent_actions[name].value.add
                discrete_actions = [0] * len(behavior.discrete_branches)
                for row in actions.get(name, np.zeros((decision_count, behavior.action_size))).tolist():
                    # Players before 1.3 read only the deprecated field.
                    add_action(
                        continuous_actions=row,
                        discrete_actions=discrete_actions,
                        vector_actions_deprecated=row + discrete_actions,
                    )
        self._connection.send(message)

    def receive(self) -> None:
        output = self._connection.receive(UnityMessageProto).unity_output
        received = output.rl_output.agentInfos
        try:
            for brain in output.rl_initialization_output.brain_parameters:
                if agents := received[brain.brain_name].value:
                    self._register_behavior(brain.brain_name, behavior_spec_from_proto(brain, agents[0]))
            for channel, payload in _split_side_channel_frames(output.rl_output.side_channel):
                if channel == self._stats_channel.channel_id.bytes_le:
                    self._stats_channel.on_message_received(IncomingMessage(payload))
        except (ValueError, IndexError, struct.error) as error:
            raise self._connection.build_error(
                f"sent a malformed behavior spec or statistic: {error}."
            ) from None
        self._agent_infos = {name: list(received[name].value) for name in self.behaviors}
        check_step(self._connection, self.behaviors, self._agent_infos)

    def _register_behavior(self, name: str, spec: Any) -> None:
        sensors = tuple(SensorSpec(sensor.name, sensor.shape) for sensor in spec.observation_specs)
        self.behaviors[name] = check_behavior(
            self._connection, name, BehaviorSpec(sensors, *spec.action_spec)
        )

    def get_agent_ids(self, behavior: str) -> list[int]:
        return [agent.id for agent in self._agent_infos[behavior]]

    def get_steps(self, behavior: str) -> BehaviorSteps:
        """The library's `steps_from_proto` would take a third of a step's time."""
        deciding, ended = (
            [info for info in self._agent_infos[behavior] if info.done is done] for done in (False, True)
        )
        infos, count = deciding + ended, len(deciding)
        obs = self._parse_observations(behavior, infos)
        reward = np.array(
            [info.reward + info.group_reward for info in infos], np.float32
        )  # some scenes have only the latter
        require_finite_step(behavior, obs, reward)
        return BehaviorSteps(
            *([info.id for info in deciding], obs[:count], reward[:count]),
            *([info.id for info in ended], obs[count:], reward[count:]),
            np.array([info.max_step_reached for info in ended], bool),
            group_ids=[info.group_id for info in deciding],
        )

    def _parse_observations(self, behavior: str, infos: list[Any]) -> np.ndarray:
        """One row for each agent, with its sensors concatenated."""
        sensors = []
        for index, sensor in enumerate(self.behaviors[behavior].sensors):
            try:
                values = np.array([info.observations[index].float_data.data[:] for info in infos], np.float32)
                sensors.append(values.reshape(len(infos), math.prod(sensor.shape)))
            except (ValueError, IndexError):
                raise self._connection.build_error(
                    f"sent observations that do not match {behavior}: "
                    f"expected shape {sensor.shape} for sensor {index}."
                ) from None
        return np.concatenate(sensors, axis=1)

    def pop_statistics(self) -> list[tuple[str, float, str]]:
        recorded = self._stats_channel.get_and_reset_stats()
        return [(name, value, method.name) for name, entries in recorded.items() for value, method in entries]


def _split_side_channel_frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Replaces the library's parser, which adds a log handler for every message on an unknown channel."""
    end = 0
    while end + FRAME_HEADER.size <= len(data):
        channel, length = FRAME_HEADER.unpack_from(data, end)
        start = end + FRAME_HEADER.size
        end = start + max(length, 0)
        yield channel, data[start:end]

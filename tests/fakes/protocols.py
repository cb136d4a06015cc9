"""The player's side of each protocol, including the quirks of real players."""

import struct
import uuid

import numpy as np

from lit_rl.envs.unity import protobuf_compat
from lit_rl.envs.unity.api4_messages import Message

ENGINE_CHANNEL = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
PARAMETERS_CHANNEL = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
STATS_CHANNEL = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
UNKNOWN_CHANNEL = uuid.UUID(int=1).bytes_le


class Api4Client:
    service, port_flag, message_class = "UnityToExternal", "--port", Message

    def __init__(self, version, make_scene, log_event, scene_length=None, remove_done_agents=False):
        self.version = version
        self.make_scene = make_scene
        self.log_event = log_event
        self.scene_length = scene_length
        self.reset_count = self.step_count = 0
        self.remove_done_agents, self.removed_ids = remove_done_agents, set()

    def build_initialization_output(self):
        scene = self.make_scene(0)
        sensors = {step.behavior: step.obs for step in scene.reset()}
        brains = [
            {
                "name": name,
                "obs_size": len(sensors[name][0]) // scene.stack_size,
                "stack_size": scene.stack_size,
                "obs_space_type": 1,
                "cameras": [{"width": 4, "height": 4}] * (len(sensors[name]) - 1),
                "action_size": size or branches[0],
                "action_space_type": int(size > 0),
                "brain_type": 2,
            }
            for name, (size, branches) in scene.action_specs.items()
        ]
        parameters = {"entries": [{"key": key, "value": value} for key, value in scene.default_parameters]}
        initialization = {
            "name": "Academy",
            "version": self.version,
            "brains": brains,
            "parameters": parameters,
        }
        return Message(output={"initialization": initialization})

    def handle_initialization_input(self, reply):
        self.scene = self.make_scene(reply.input.initialization.seed)

    def handle_step_input(self, reply):
        command, global_done = reply.input.step, False
        if command.command == 1:
            self.log_event(is_training=command.is_training)
            if self.reset_count:  # the first reset's parameters are ignored
                self.scene.parameters |= {entry.key: entry.value for entry in command.parameters.entries}
            self.reset_count, self.step_count = self.reset_count + 1, 0
            # A reset does not clear stale rewards and `done` flags.
            steps = [step._replace(reward=9.0, done=self.reset_count > 1) for step in self.scene.reset()]
        else:
            sent = {brain.key: brain.value.actions for brain in command.brains}
            actions = {
                agent: np.array(action.values, np.float32)
                for name, decision_ids in self.decision_ids.items()
                for agent, action in zip(decision_ids, sent[name], strict=True)
            }
            self.step_count += 1
            steps = self.scene.step(actions)
            terminal_steps = {step.id: step for step in steps if step.done}
            # The terminal flags and reward are sent with the next episode's first observation.
            steps = [
                terminal_steps.get(step.id, step)._replace(obs=step.obs) for step in steps if not step.done
            ]
            if self.remove_done_agents:
                steps = [step for step in steps if step.id not in self.removed_ids]
                self.removed_ids |= {step.id for step in steps if step.done and step.id > 0}
            if global_done := self.step_count == self.scene_length:
                steps = [step._replace(done=True, max_step_reached=True) for step in steps]
        self.decision_ids = {
            name: [step.id for step in steps if step.behavior == name] for name in self.scene.action_specs
        }
        message = Message(output={"step": {"global_done": global_done}})
        for name in self.decision_ids:
            add_agent = message.output.step.brains.add(key=name, value={}).value.agents.add
            for step in steps:
                if step.behavior == name:
                    flags = {"done": bool(step.done), "max_step_reached": bool(step.max_step_reached)}
                    add_agent(id=step.id, obs=step.obs[0].tolist(), reward=step.reward, **flags)
        return message


class CommunicatorV1Client:
    service, port_flag = "UnityToExternalProto", "--mlagents-port"

    def __init__(self, version, make_scene, log_event, separate_terminal_steps=False):
        protobuf_compat.rebuild_modules()
        from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

        self.version = version
        self.make_scene = make_scene
        self.log_event = log_event
        self.separate_terminal_steps = separate_terminal_steps
        self.message_class, self.announced, self.deferred_steps = UnityMessageProto, set(), []

    def build_initialization_output(self):
        initialization = {"communication_version": self.version, "capabilities": {"baseRLCapabilities": True}}
        return self.message_class(
            unity_output={"rl_initialization_output": initialization | {"package_version": "3.0.0"}}
        )

    def handle_initialization_input(self, reply):
        self.scene = self.make_scene(reply.unity_input.rl_initialization_input.seed)

    def handle_step_input(self, reply):
        command = reply.unity_input.rl_input
        self.read_side_channel(command.side_channel)
        if command.command == 1:
            steps, self.deferred_steps = self.scene.reset(), []
            steps = [steps[0]._replace(done=True, reward=9.0), *steps]  # a terminal step with no prior action
        elif self.deferred_steps:
            steps, self.deferred_steps = self.deferred_steps, []
        else:
            actions = {
                agent: np.array([*action.continuous_actions, *action.discrete_actions], np.float32)
                for name, decision_ids in self.decision_ids.items()
                for agent, action in zip(decision_ids, command.agent_actions[name].value, strict=True)
            }
            steps = self.scene.step(actions)
            if self.separate_terminal_steps and any(step.done for step in steps):
                steps, self.deferred_steps = (
                    [step for step in steps if step.done],
                    [step for step in steps if not step.done],
                )
        self.decision_ids = {
            name: [step.id for step in steps if step.behavior == name and not step.done]
            for name in self.scene.action_specs
        }
        return self.build_step_message(steps)

    def read_side_channel(self, data):
        while data:
            channel, length = struct.unpack_from("<16si", data)
            payload, data = data[20 : 20 + length], data[20 + length :]
            self.log_event(channel=str(uuid.UUID(bytes_le=channel)))
            if channel == ENGINE_CHANNEL and payload[0] == 2:
                self.log_event(time_scale=struct.unpack("<if", payload)[1])
            elif channel == PARAMETERS_CHANNEL:
                self.scene.parameters[payload[4:-8].decode("ascii")] = struct.unpack("<f", payload[-4:])[0]

    def build_step_message(self, steps):
        message = self.message_class(unity_output={"rl_output": {}})
        output = message.unity_output
        for step in steps:
            if step.behavior not in self.announced:
                self.announced.add(step.behavior)
                size, branches = self.scene.action_specs[step.behavior]
                spec = {"num_continuous_actions": size, "num_discrete_actions": len(branches)}
                output.rl_initialization_output.brain_parameters.add(
                    brain_name=step.behavior, action_spec=spec | {"discrete_branch_sizes": branches}
                )
            agent = output.rl_output.agentInfos[step.behavior].value.add(
                id=step.id,
                reward=step.reward,
                group_id=step.group_id,
                group_reward=step.group_reward,
                done=bool(step.done),
                max_step_reached=bool(step.max_step_reached),
            )
            for index, obs in enumerate(step.obs):
                sensor = agent.observations.add(name=f"Sensor{index}", shape=obs.shape)
                sensor.float_data.data.extend(obs.ravel().tolist())
        frames = [
            (STATS_CHANNEL, struct.pack(f"<i{len(name)}sfi", len(name), name.encode(), value, method))
            for name, value, method in self.scene.statistics
        ]
        self.scene.statistics = []
        output.rl_output.side_channel = b"".join(
            struct.pack("<16si", channel, len(payload)) + payload
            for channel, payload in [(UNKNOWN_CHANNEL, b"?"), *frames]
        )
        return message

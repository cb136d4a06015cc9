"""Runs a build with Unity's official client, in that client's Python environment.

Usage: `reference_client.py CLIENT BUILD PORT SEED STEPS FILE`. It must not import lit_rl, and must
run on Python 3.6.
"""

import json
import sys

import grpc
import numpy as np


def restrict_to_loopback(make_server):
    def make_loopback_server(*args, **kwargs):
        server = make_server(*args, **kwargs)
        bind = server.add_insecure_port
        server.add_insecure_port = lambda address: bind("127.0.0.1:" + address.rpartition(":")[2])
        return server

    return make_loopback_server


def make_actions(step, num_agents, action_size):
    return np.sin(np.arange(num_agents * action_size).reshape(num_agents, action_size) + 0.37 * step).astype(
        np.float32
    )


def run_unityagents(build, port, seed, steps):
    from unityagents import UnityEnvironment

    env = UnityEnvironment(build, base_port=port, seed=seed, no_graphics=True)
    try:
        [name] = env.brain_names
        env.reset()
        info = env.reset()[name]
        for step in range(steps):
            info = env.step(make_actions(step, len(info.agents), env.brains[name].vector_action_space_size))[
                name
            ]
            agent_steps = zip(info.agents, info.rewards, info.max_reached, info.local_done)  # noqa: B905
            ended = [
                [agent, None, reward, truncated] for agent, reward, truncated, done in agent_steps if done
            ]
            yield [info.agents, info.vector_observations.tolist(), info.rewards, ended]
    finally:
        env.close()


def run_mlagents_envs(build, port, seed, steps):
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    env = UnityEnvironment(build, base_port=port, seed=seed, no_graphics=True)
    try:
        env.reset()
        [(name, spec)] = env.behavior_specs.items()
        for step in range(steps):
            num_agents = len(env.get_steps(name)[0])
            env.set_actions(
                name, ActionTuple(make_actions(step, num_agents, spec.action_spec.continuous_size))
            )
            env.step()
            decision_steps, terminal_steps = env.get_steps(name)
            ended = [
                [
                    int(agent),
                    np.concatenate(terminal_step.obs).tolist(),
                    float(terminal_step.reward + terminal_step.group_reward),
                    bool(terminal_step.interrupted),
                ]
                for agent, terminal_step in terminal_steps.items()
            ]
            rewards = (decision_steps.reward + decision_steps.group_reward).tolist()
            yield [
                decision_steps.agent_id.tolist(),
                np.concatenate(decision_steps.obs, axis=1).tolist(),
                rewards,
                ended,
            ]
    finally:
        env.close()


if __name__ == "__main__":
    client, build, *numbers, file = sys.argv[1:]
    grpc.server = restrict_to_loopback(grpc.server)
    with open(file, "w") as output:  # noqa: PTH123
        json.dump(list(globals()["run_" + client](build, *map(int, numbers))), output)

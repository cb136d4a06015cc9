"""The cost of one environment step with `reacher.yaml`'s compiled policy: python -m benchmarks.acting

A step includes the policy, noise and bookkeeping. Each figure is the collecting thread's CPU time, and then
the whole process's, which includes gRPC's threads but not the fake Unity player.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.compilation.policy_forward import CompiledPolicyForward
from lit_rl.data.noise import OrnsteinUhlenbeckNoise
from lit_rl.envs import Environment
from lit_rl.envs.reacher import Reacher
from lit_rl.envs.unity import Unity
from lit_rl.networks import Actor, Normalizer
from lit_rl.training.loop import DYNAMIC_BLOCK_ROWS
from lit_rl.utils.markdown import format_table
from tests.fakes import make_build

AGENT_COUNTS, REPEATS = (1, 20, 100, 1000), 9


def measure_step_microseconds(env: Environment, env_steps: int) -> str:
    with closing(env):
        noise = OrnsteinUhlenbeckNoise()
        noise.start((env.slots, env.action_size), np.random.default_rng(0))
        actor = Actor(env.obs_size, env.action_size, hidden=[64, 64], norm="layer")
        policy = InferencePolicy(
            torch.nn.Sequential(Normalizer(env.obs_size, whiten=True), actor), env.obs_size
        )
        runner, seconds = EnvRunner(env, policy, None, noise), []
        policy.compile(
            CompiledPolicyForward,
            env.env_spec,
            DYNAMIC_BLOCK_ROWS if runner.has_dynamic_agents else env.slots,
        )
        for _ in range(REPEATS):
            start = time.thread_time(), time.process_time()
            runner.collect(env_steps)
            seconds.append(np.subtract((time.thread_time(), time.process_time()), start))
    return "{:,.0f} ({:,.0f})".format(*1e6 * np.median(seconds, axis=0) / env_steps)


def main() -> None:
    torch.set_num_threads(1)
    rows = [
        ["Built-in Reacher", *(measure_step_microseconds(Reacher(arms=arms), 250) for arms in AGENT_COUNTS)]
    ]
    with tempfile.TemporaryDirectory() as directory:
        for protocol in ("API-4", "1.5.0"):
            builds = (
                make_build(Path(directory), "reacher", protocol, settings={"arms": arms})
                for arms in AGENT_COUNTS
            )
            rows.append(
                [
                    f"Unity, {protocol}",
                    *(measure_step_microseconds(Unity(path=build), 20) for build in builds),
                ]
            )
    print(format_table(["µs per step, by agents", *(f"{count:,}" for count in AGENT_COUNTS)], rows))


if __name__ == "__main__":
    main()

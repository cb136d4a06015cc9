"""One timed DDPG run of one library, on the workload of `reacher_gaussian.yaml`. Launched by `speed.py`."""

import json
import sys
import time
from functools import partial
from typing import Any

import gymnasium
import torch

from benchmarks.timer import run_timed_fit
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY

RECIPE = BUILTIN_CONFIG_DIRECTORY / "reacher_gaussian.yaml"
UNTIMED_STEPS = 500  # untimed environment steps: replay warm-up, compilation and 500 updates


def measure_lit_rl(precision: str, iteration_steps: int, env_steps: int) -> dict[str, Any]:
    config = compose_config(RECIPE)
    updates = iteration_steps * config["datamodule"]["schedule"]["updates"]
    return run_timed_fit(
        RECIPE,
        untimed_steps=UNTIMED_STEPS,
        precision=precision,
        max_steps=(UNTIMED_STEPS + env_steps) * config["env"]["arms"],
        datamodule={"schedule": {"env_steps": iteration_steps, "updates": updates}},
        callbacks={"collector": {"policy_lag": int(iteration_steps > 1)}},
    )


def measure_baseline(library: str, variant: str, iteration_steps: int, env_steps: int) -> dict[str, Any]:
    """Uses the same network sizes, batch size, noise and `train_freq`, but no clipping or weight decay."""
    from benchmarks import peers

    config = compose_config(RECIPE)
    algorithm, data = config["algorithm"], config["datamodule"]
    env = peers.TimedReacher(gymnasium.make_vec("lit_rl:LitRL/Reacher-v0", num_envs=config["env"]["arms"]))
    torch.set_num_threads(2 if "2 threads" in variant else 1)
    model = peers.get_ddpg_class(library, same_critic="lit_rl critic" in variant)(
        "MlpPolicy",
        env,
        learning_rate=algorithm["actor_lr"],
        buffer_size=data["capacity"],
        learning_starts=data["schedule"]["warmup_steps"],
        batch_size=data["batch_size"],
        tau=config["callbacks"]["soft_update"]["tau"],
        gamma=algorithm["gamma"],
        train_freq=iteration_steps,
        gradient_steps=iteration_steps * data["schedule"]["updates"],
        action_noise=peers.FastNoise(env.num_envs, config["exploration"]["scale"]),
        policy_kwargs={"net_arch": {"pi": algorithm["actor"]["hidden"], "qf": algorithm["critic"]["hidden"]}},
        seed=0,
        device="cpu",
    )
    model.learn(UNTIMED_STEPS * env.num_envs)
    env.seconds, updates, start = 0.0, model._n_updates, time.perf_counter()
    model.learn(env_steps * env.num_envs, reset_num_timesteps=False)
    return {"updates_per_second": (model._n_updates - updates) / (time.perf_counter() - start - env.seconds)}


if __name__ == "__main__":
    library, variant, iteration_steps, env_steps = sys.argv[1:]
    measure = measure_lit_rl if library == "lit_rl" else partial(measure_baseline, library)
    print(json.dumps(measure(variant, int(iteration_steps), int(env_steps))))

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer

from lit_rl import Run
from lit_rl.algorithms import DDPG
from lit_rl.configuration.composition import load_run_config
from lit_rl.configuration.yaml_io import to_yaml
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.schedule import Schedule
from lit_rl.data.transitions import Transitions
from lit_rl.networks import Actor, Critic
from lit_rl.progress import Progress
from lit_rl.specs import EnvSpec

ROOT = Path(__file__).parent.parent
GAMMA = 0.5
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, links or shell")

# Overrides that make a recipe run quickly.
SMALL = (
    "compile=false",
    "precision=32-true",
    "trainer.accelerator=cpu",
    "algorithm.actor.hidden=[8,8]",
    "algorithm.actor.norm=null",
    "algorithm.critic.hidden=[8,8]",
    "datamodule.capacity=1e4",
    "datamodule.batch_size=16",
    "datamodule.schedule.env_steps=100",
    "datamodule.schedule.updates=2",
    "datamodule.schedule.warmup_steps=100",
)
TINY = (*SMALL, "env.arms=2")


def run_python(*arguments, env=None):
    return subprocess.run(**_get_process_arguments(arguments, env), timeout=600)


def start_python(*arguments, env=None):
    return subprocess.Popen(**_get_process_arguments(arguments, env))


def _get_process_arguments(arguments, env):
    return {
        "args": [sys.executable, *map(str, arguments)],
        "env": os.environ | {"PYTHONPATH": str(ROOT)} | (env or {}),
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def make_small_agent(env, **settings):
    torch.manual_seed(0)
    actor = Actor(env.obs_size, env.action_size, hidden=[32, 32])
    critic = Critic(env.obs_size, env.action_size, hidden=[32, 32])
    return DDPG(actor, critic, **{"compile": False} | settings)


def make_trainer(*callbacks, **options):
    disabled = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    defaults = {"accelerator": "cpu", "max_epochs": -1} | dict.fromkeys(disabled, False)
    return Trainer(callbacks=list(callbacks), **defaults | options)


def make_replay(group_size=1, sizes=(2, 1), spec=None, **settings):
    replay = ReplayDataModule(*sizes, **{"schedule": Schedule(updates=300, warmup_steps=0)} | settings)
    replay.allocate(spec or EnvSpec.from_sizes(*sizes, group_size), group_size, torch.device("cpu"), 0, 1)
    return replay


def sample_batches(replay, steps=0):
    return list(replay.sample_batches(Progress(steps=steps), GAMMA).batches)


def make_transitions(obs, action, reward, next_obs, terminated, truncated, slot, env_step):
    """Each transition is the first of its episode."""
    indices = np.arange(len(obs)), np.zeros(len(obs), int)
    return Transitions(obs, action, reward, next_obs, terminated, truncated, slot, env_step, *indices)


def load_weights(run, name="last.ckpt"):
    return torch.load(run.path / name, weights_only=True)["state_dict"]


def get_scores(run):
    return [episode.score for episode in run.episodes]


@functools.cache
def _load_config(run, overrides):
    return load_run_config(run / "config.yaml", overrides)


def make_fake_run(source_run, path, seed, means, solved=None, *overrides):
    """Copies `source_run` with different scores. Each episode takes ten seconds."""
    run = Run(shutil.copytree(source_run, path, ignore=shutil.ignore_patterns("resume", "statistics.csv")))
    (run.path / "config.yaml").write_text(to_yaml(_load_config(source_run.path, overrides) | {"seed": seed}))
    rows = [f"{n},{mean},{mean},1,{100 * n},{n},{10 * n}\n" for n, mean in enumerate(means, 1)]
    (run.path / "episodes.csv").write_text(
        "".join(["episode,score,rolling_mean,length,steps,updates,seconds\n", *rows])
    )
    solved_fields = {"solved_episode": solved, "solved_seconds": solved and 10 * solved}
    (run.path / "summary.json").write_text(json.dumps(source_run.summary | solved_fields))
    return run


class EpisodeRecorder(Callback):
    def __init__(self):
        self.episodes = []

    def on_episode_end(self, trainer, agent, episode):
        self.episodes.append(episode)

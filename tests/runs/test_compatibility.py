"""Loading a saved policy in a different environment, or from a different command."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import DDPG, Batch
from lit_rl.envs.gym import Gym
from lit_rl.importers.discovery import find_actors
from lit_rl.networks import Actor, Critic
from lit_rl.networks.action_heads import RescaleAction
from tests.helpers import SMALL, TINY
from tests.toy_envs import EchoEnv


def fit_on_env(env, *overrides, max_steps=200, **kwargs):
    arguments = *SMALL, "callbacks.evaluation=null", f"max_steps={max_steps}", *overrides
    return lit_rl.fit(
        "pendulum.yaml", *arguments, env={"id": f"tests.fault_injection.{env}", "kwargs": kwargs}
    )


@pytest.mark.parametrize(
    ("env", "train_kwargs", "other_kwargs", "message"),
    [
        ("TargetEnv", {"bound": 0.5}, {"bound": 10}, r"bounds -0\.5 to 0\.5, and the env has -10\. to 10\."),
        ("DictObsEnv", {"keys": ["a", "b"]}, {"keys": ["b", "a"]}, r"observes a \[1\], b.*gives b \[1\], a"),
        ("DictObsEnv", {"keys": ["a", "b"]}, {"keys": ["a", "c"]}, r"gives a .*, c "),
    ],
)
def test_spec_mismatch_is_rejected_despite_equal_sizes(env, train_kwargs, other_kwargs, message):
    run, allow = fit_on_env(env, **train_kwargs), [f"tests.fault_injection.{env}"]
    assert lit_rl.evaluate(run, episodes=1, allow=allow).scores
    with pytest.raises(InputError, match=message):
        lit_rl.evaluate(run, allow=allow, env={"kwargs": other_kwargs})
    with pytest.raises(InputError, match=message):
        fit_on_env(env, f"init_from={run}", **other_kwargs)


@pytest.mark.parametrize("bound", [np.inf, 3.4e38, 1e20])
def test_effectively_infinite_action_bounds_are_rejected(bound):
    with pytest.raises(InputError, match="must be finite"):
        Gym(id="tests.fault_injection.TargetEnv", kwargs={"bound": bound})


def test_rescale_action_does_not_overflow_with_huge_bounds():
    action = RescaleAction([-3.4e38], [3.4e38])(torch.tensor([[-0.5], [0.0], [0.25]]))
    assert action.flatten().tolist() == pytest.approx([-1.7e38, 0, 0.85e38])


@pytest.mark.parametrize("key", ["critic.action_scale", "normalizer.limit"])
def test_warm_start_rejects_config_that_changes_forward_pass(finished_run, key):
    with pytest.raises(InputError, match=f"algorithm.{key} is"):
        lit_rl.fit("reacher.yaml", *TINY, f"init_from={finished_run}", f"algorithm.{key}=2")


class LimitedEcho(EchoEnv):
    def __init__(self, max_steps=20):
        super().__init__(slots=1, length=max_steps)


def test_run_max_steps_is_not_injected_into_env():
    name = f"{__name__}.LimitedEcho"
    run = lit_rl.fit(
        "tennis.yaml", *SMALL, "algorithm=sac", "~env.courts", f"env._target_={name}", max_steps=300
    )
    assert {episode.length for episode in run.episodes} == {20}
    assert 5 < lit_rl.evaluate(run, allow=[name]).mean <= 20


class RandomFeatures(nn.Linear):
    """`factors` is random and is not in the state dict."""

    def __init__(self, obs_size, action_size, seed, env, run_config, max_steps):
        super().__init__(obs_size, action_size)
        self.factors = (
            torch.randn(obs_size) * torch.tensor(np.random.default_rng(seed).random(obs_size)).float()
        )
        RandomFeatures.calls.append((self.factors.tolist(), env.slots, run_config["seed"], max_steps))

    def forward(self, obs):
        return super().forward(obs * self.factors).tanh()


def test_every_command_builds_identical_networks(monkeypatch):
    monkeypatch.setattr(RandomFeatures, "calls", [], raising=False)
    name = f"{__name__}.RandomFeatures"
    run = lit_rl.fit("reacher.yaml", *TINY, f"algorithm.actor._target_={name}", seed=3, max_steps=400)
    lit_rl.evaluate(run, episodes=1, seed=4, allow=[name])
    lit_rl.load_policy(run, allow=[name]), lit_rl.export(run, "onnx", allow=[name])
    assert RandomFeatures.calls == [(RandomFeatures.calls[0][0], 2, 3, 400)] * 4


@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4), (2, 4), (2, 4, 1)])
def test_combine_returns_one_value_per_sample_for_any_critic_shape(shape):
    q = torch.arange(1.0, 1 + np.prod(shape)).view(shape)
    agent = DDPG(Actor(1, 1), Critic(1, 1))
    assert agent.combine(q).tolist() == agent.combine(torch.atleast_2d(q)).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("shape", [(4, 4), (4, 1), (1, 4, 4)])
def test_broadcast_loss_is_rejected(shape):
    batch, loss = Batch(*[torch.ones(4)] * 6), torch.ones(shape)
    with pytest.raises(InputError, match=r"\[critics, rows\] = \[1, 4\]"):
        DDPG(Actor(1, 1), Critic(1, 1)).mean_over_samples(batch, loss, loss)


def test_lit_rl_files_are_detected_by_marker_not_layer_names(finished_run):
    third_party_actor = nn.ModuleDict(
        {"normalizer": nn.BatchNorm1d(33), "obs_mean": nn.Linear(33, 8), "out": nn.Linear(8, 4)}
    )
    torch.save(third_party_actor.state_dict(), "third_party.pth")
    assert len(find_actors(Path("third_party.pth"), 33, 4)[0].layers) == 2
    unnormalized_actor_file = (
        lit_rl.fit("reacher.yaml", *TINY, "algorithm.normalizer=null", max_steps=200).path
        / "checkpoint_actor.pth"
    )
    Actor(33, 4, hidden=[8, 8]).load_state_dict(
        torch.load(unnormalized_actor_file)
    )  # the marker is not a key
    for file in (
        unnormalized_actor_file,
        finished_run.path / "best.ckpt",
        *lit_rl.export(finished_run, "pth", "out.pth").files,
    ):
        with pytest.raises(InputError, match="written by lit_rl"):
            find_actors(file, 33, 4)

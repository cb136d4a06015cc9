from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import lit_rl
from lit_rl import InputError
from lit_rl.networks import Actor
from tests.helpers import SMALL, load_weights


class TinyActor(nn.Module):
    def __init__(self, obs_size, action_size, outputs=None, inputs=None):
        super().__init__()
        self.layer = nn.Linear(inputs or obs_size, outputs or action_size)

    def forward(self, obs):
        return self.layer(obs).tanh()


class TinyCritic(nn.Module):
    def __init__(self, obs_size, action_size, hidden):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(obs_size + action_size, hidden[0]), nn.Linear(hidden[0], 1))

    def forward(self, obs, action):
        return self.layers(torch.cat([obs, action], 1))


ACTOR, CRITIC = f"{__name__}.TinyActor", f"{__name__}.TinyCritic"


def test_residual_blocks_add_to_their_input():
    actor, obs = Actor(3, 2, hidden=[5], activation="elu", residual_blocks=2), torch.randn(4, 3)
    first, *blocks, head = (module for module in actor.modules() if isinstance(module, nn.Linear))
    x = F.elu(first(obs))
    x = x + blocks[1](F.elu(blocks[0](x)))
    x = x + blocks[3](F.elu(blocks[2](x)))
    torch.testing.assert_close(actor(obs), head(x).tanh())


def test_custom_networks_need_only_a_target_path(caplog):
    overrides = f"algorithm.actor._target_={ACTOR}", f"algorithm.critic._target_={CRITIC}"
    run = lit_rl.fit(
        "tennis.yaml", "algorithm=maddpg", "algorithm.networks=separate", *SMALL, *overrides, max_steps=600
    )
    assert f"{ACTOR} does not accept: hidden, activation" in caplog.text
    assert run.summary["updates"] > 0
    assert load_weights(run)["critic.0.1.layers.0.weight"].shape == (8, 2 * (24 + 2))
    assert lit_rl.load_policy(run, allow=[ACTOR, CRITIC])(np.zeros((4, 24))).shape == (4, 2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("outputs=1", r"must return shape \[3, 2\], got \[3, 1\]"),
        ("inputs=8", r"called with \[3, 24\], raised"),
        ("outpts=1", "outpts"),
    ],
)
def test_incompatible_network_is_rejected_before_writing_files(setting, message):
    with pytest.raises(InputError, match=message):
        lit_rl.fit("tennis.yaml", f"algorithm.actor._target_={ACTOR}", f"algorithm.actor.{setting}")
    assert not Path("runs").exists()

"""A built-in algorithm's networks without its LightningModule, whose import takes seconds."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from lit_rl.algorithms.agent_networks import AgentNetworks
from lit_rl.algorithms.factory import build_networks
from lit_rl.algorithms.metadata import parse_builtin_algorithm
from lit_rl.configuration import schema
from lit_rl.configuration.defaults import get_effective_value
from lit_rl.configuration.instantiation import instantiate
from lit_rl.networks.normalizer import Normalizer, RewardNormalizer


class StoredAgent(AgentNetworks):
    """Takes the arguments of `build_agent`, and cannot train.

    Its state dict has the same keys and shapes as that agent's, so that loading validates a whole checkpoint.
    A test compares the two for every built-in algorithm.
    """

    def __init__(self, config: dict[str, Any], injected: Mapping[str, Any]) -> None:
        super().__init__()
        self.metadata = metadata = parse_builtin_algorithm(config["_target_"])
        self.action_distribution, self.env_spec = metadata.action_distribution, injected["env_spec"]
        networks = build_networks(config, injected, metadata)
        self.normalizer = instantiate(
            config.get("normalizer"), "algorithm.normalizer", {**injected, **networks}
        )
        if metadata.is_on_policy:
            self.return_normalizer = Normalizer(1)
        elif config.get("reward_scale") == "auto":
            self.reward_normalizer = RewardNormalizer()
        self.actor, self.critic = networks["actor"], networks["critic"]
        if not metadata.is_on_policy:
            self.critic_target = copy.deepcopy(self.critic)
        settings = schema.COMPONENTS[config["_target_"]]
        if "target_actor" in settings and get_effective_value(config, "target_actor"):
            self.actor_target = copy.deepcopy(self.actor)
        if "initial_alpha" in settings:
            self.log_alpha = nn.Parameter(torch.zeros(()))
        if "value_range" in settings:
            self.limits = nn.Buffer(torch.zeros(2))

"""The part of an agent that acting and exporting need. No Lightning."""

from torch import nn

from lit_rl.networks import Normalizer
from lit_rl.networks.action_heads import DeterministicAction
from lit_rl.networks.distributions import Gaussian
from lit_rl.specs import EnvSpec


class AgentNetworks(nn.Module):
    """Composes an agent's networks into its policy."""

    actor: nn.Module
    normalizer: Normalizer | None
    action_distribution: type[Gaussian] | None
    env_spec: EnvSpec

    def build_actor_network(self) -> nn.Module:
        """The actor, on raw observations. It shares the agent's weights."""
        return self.actor if self.normalizer is None else nn.Sequential(self.normalizer, self.actor)

    def build_deterministic_network(self) -> nn.Module:
        """From raw observations to deterministic actions. It shares the agent's weights."""
        if self.action_distribution is None:
            return self.build_actor_network()
        head = DeterministicAction(self.action_distribution, self.env_spec.action)
        return nn.Sequential(self.build_actor_network(), head)

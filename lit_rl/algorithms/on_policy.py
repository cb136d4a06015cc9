"""The base class of algorithms that learn only from their latest rollout."""

from typing import Any

import torch
from torch import Tensor

from lit_rl.algorithms.base import Agent
from lit_rl.data.batch import RolloutBatch, TrainingData
from lit_rl.data.grouping import compute_discount, pack_transitions
from lit_rl.data.layout import RowLayout, get_batch_fields
from lit_rl.data.transitions import Transitions
from lit_rl.networks import Normalizer
from lit_rl.networks.utils import in_eval_mode
from lit_rl.specs import EnvSpec


class OnPolicy(Agent):
    """Has a stochastic actor and a `value`. The critic learns standardized returns, to suit any reward."""

    is_on_policy = True

    def __init__(self, **common: Any) -> None:
        super().__init__(**common)
        self.return_normalizer = Normalizer(1, limit=torch.inf)
        if self.reward_normalizer is not None:
            # Standardized returns have no unit, provided that values are 0 until the first rollout.
            self.reward_normalizer = None
            self.return_normalizer.scale.zero_()

    def value(self, obs: Tensor, active_mask: Tensor) -> Tensor:
        """`[rows]` standardized values of normalized observations. The mask is false for absent agents."""
        raise NotImplementedError

    def bind_env_spec(self, env_spec: EnvSpec) -> None:
        super().bind_env_spec(env_spec)
        self._layout = RowLayout(get_batch_fields(env_spec))

    def prepare_updates(self, data: TrainingData) -> None:
        if data.returns is not None:
            self._update_over_ranks(self.return_normalizer, data.returns[:, None])

    def preprocess_batch(self, batch: RolloutBatch) -> RolloutBatch:
        value_target = self.return_normalizer(batch.value_target[:, None]).flatten()
        return batch._replace(obs=self.normalize_obs(batch.obs), value_target=value_target)

    @torch.no_grad()
    def annotate_transitions(self, transitions: Transitions) -> Transitions:
        """Adds V(s) and δ = r + γ V(s') - V(s), in the units of scaled rewards."""
        if not len(transitions.action):
            return transitions
        layout, discount = self._layout, compute_discount(transitions, self.gamma)
        groups = pack_transitions(transitions, layout, self.seats, discount=discount)
        batch = layout.unpack(torch.from_numpy(groups).flatten(0, 1).to(self.device))
        is_present = batch["weight"] > 0
        with in_eval_mode(self):
            value = self.value(self.normalize_obs(batch["obs"]), is_present)
            next_value = self.value(self.normalize_obs(batch["next_obs"]), batch["discount"] > 0)
        value, next_value = self.return_normalizer.invert(torch.stack([value, next_value]))
        td_error = self.reward_scale * batch["reward"] + batch["discount"] * next_value - value
        columns = torch.stack([value, td_error])[:, is_present].cpu().numpy()
        return transitions._replace(extras=transitions.extras | {"value": columns[0], "td_error": columns[1]})

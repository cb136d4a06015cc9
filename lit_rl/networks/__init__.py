"""Actors, critics and normalizers, all plain `nn.Module`s."""

from lit_rl.networks.ensemble import Ensemble
from lit_rl.networks.mlp import Actor, Critic, GaussianActor, Value
from lit_rl.networks.normalizer import Normalizer
from lit_rl.networks.per_agent import PerSeat

__all__ = ["Actor", "Critic", "Ensemble", "GaussianActor", "Normalizer", "PerSeat", "Value"]

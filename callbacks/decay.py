"""Base class of the callbacks that anneal a hyperparameter."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

from lit_rl.errors import InputError
from lit_rl.progress import Progress
from lit_rl.training.hooks import RLCallback


class Decay(RLCallback):
    """An exponential or linear decay schedule from an initial value to `minimum`.

    Args:
        per: The counter that drives the decay. "score" uses the latest episode's score, clipped below at 0,
            so the value increases again if the score drops.
        factor: Exponential decay factor per unit of `per`.
        over: If set, the value instead decays linearly over this many units of `per`.
    """

    initial_value_pattern = ""
    """Glob pattern for the config keys that hold the initial value."""

    def __init__(
        self,
        *,
        per: Literal["episodes", "env_steps", "steps", "updates", "score"] = "episodes",
        factor: float = 1.0,
        over: float | None = None,
        minimum: float = 0.0,
    ) -> None:
        if over is not None and factor != 1:
            raise ValueError(
                f"factor={factor} and over={over} are mutually exclusive. Set factor=1 or over=null."
            )
        self.per, self.factor, self.over, self.minimum = per, factor, over, minimum

    def validate_overrides(
        self, key: str, changes: Sequence[tuple[str, Any, Any]], progress: Progress
    ) -> None:
        """Rejects a new initial value on resume if the decay, which `key` configures, cancels its effect."""
        if self.per == "score" or any(name.startswith(key) for name, *_ in changes):  # a score can decrease
            return
        for name, old, new in changes:
            is_initial_value = fnmatchcase(name, self.initial_value_pattern) and None not in (old, new)
            if is_initial_value and self.compute_value(old, progress) == self.compute_value(new, progress):
                raise InputError(
                    f"{name}={new} would have no effect: {key} has reached its minimum of {self.minimum}. "
                    f"Change {key}.minimum or {key}.over too, or set {key}=null."
                )

    def compute_value(self, initial: float, progress: Progress) -> float:
        count, minimum = max(getattr(progress, self.per) or 0, 0), min(self.minimum, initial)
        if self.over is None:
            return max(initial * self.factor**count, minimum)
        return minimum + (initial - minimum) * max(1 - count / self.over, 0)

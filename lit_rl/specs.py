"""Observation and action specs: what a policy and an environment must agree on. No torch.

A spec describes one behavior. It is stored with a run, and compared whenever a policy meets an environment.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np

from lit_rl.utils.nested import map_leaves

VECTOR = "vector"
"""The key of the concatenated vector observations, where `obs` is a dict."""


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor, or one entry of a Gymnasium `Dict`.

    Attributes:
        name: "" if the environment has no names. None if it does not describe its observations at all, so
            that only their total size is known.
        shape: Of one agent's observation. An image is `[channels, height, width]`, and entities are
            `[max_entities, features]`.
    """

    name: str | None
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"
    kind: Literal["vector", "image", "entities"] = "vector"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))

    def __str__(self) -> str:
        details = "" if self.kind == "vector" else f" {self.dtype} {self.kind}"
        return f"{self.name or ''} {list(self.shape)}{details}".lstrip()

    def matches(self, other: Self) -> bool:
        has_same_name = self.name == other.name or not (self.name and other.name)
        return has_same_name and (self.shape, self.dtype, self.kind) == (other.shape, other.dtype, other.kind)


@dataclass(frozen=True)
class ActionSpec:
    """An action is one float32 row: the continuous values in [-1, 1], then an index for each discrete branch.

    An action mask is one boolean row: a column for each continuous value, then one for each choice of each
    branch. False marks a continuous value that only pads a smaller agent's row, or a forbidden choice.

    Attributes:
        discrete_branches: The number of choices in each branch.
        bounds: The environment's values for -1 and 1, as `[2, arena_size, continuous_size]` nested lists.
            Padding has equal bounds. None means that the environment takes [-1, 1] too.
    """

    continuous_size: int
    discrete_branches: tuple[int, ...] = ()
    bounds: list[list[list[float]]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "continuous_size", int(self.continuous_size))
        object.__setattr__(self, "discrete_branches", tuple(map(int, self.discrete_branches)))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", np.array(self.bounds, float).tolist())

    @property
    def size(self) -> int:
        return self.continuous_size + len(self.discrete_branches)

    @property
    def mask_size(self) -> int:
        return self.continuous_size + sum(self.discrete_branches)

    def make_default_mask(self) -> np.ndarray | None:
        """`[arena_size or 1, mask_size]`, false only for padding. None if no action can ever be masked."""
        is_real = np.less(*self._get_distinct_bounds())
        if is_real.all() and not self.discrete_branches:
            return None
        return np.pad(is_real, ((0, 0), (0, sum(self.discrete_branches))), constant_values=True)

    def _get_distinct_bounds(self) -> np.ndarray:
        """`[2, agents, continuous_size]`, with one agent if all have the same bounds."""
        bounds = np.array(self.bounds or [[[limit] * self.continuous_size] for limit in (-1, 1)], float)
        return bounds[:, :1] if (bounds == bounds[:, :1]).all() else bounds


@dataclass(frozen=True)
class EnvSpec:
    """The observations and actions of one behavior.

    Vector observations are flattened and concatenated. If there are no others, `obs` is that
    `[rows, obs_size]` array. Otherwise it is a dict, with that array under `VECTOR` and the others by name.

    Attributes:
        arena_size: The number of adjacent slots whose agents share a world.
        has_sensor_inputs: Whether a deployed model has an input for each observation, as in Unity.
    """

    observations: tuple[ObservationSpec, ...]
    action: ActionSpec
    arena_size: int = 1
    has_sensor_inputs: bool = False

    @classmethod
    def from_sizes(cls, obs_size: int, action_size: int, arena_size: int = 1, bounds: Any = None) -> Self:
        """A flat vector observation and a continuous action."""
        return cls(
            (ObservationSpec(None, (obs_size,)),), ActionSpec(action_size, (), bounds), int(arena_size)
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        observations = tuple(ObservationSpec(**fields) for fields in values["observations"])
        action = ActionSpec(**values["action"])
        return cls(observations, action, int(values["arena_size"]), bool(values["has_sensor_inputs"]))

    def to_dict(self) -> dict[str, Any]:
        """Plain values, which a weights-only load accepts."""
        return asdict(self)

    @property
    def obs_size(self) -> int:
        """The length of the concatenated vector observations."""
        return sum(math.prod(spec.shape) for spec in self.observations if spec.kind == "vector")

    @property
    def action_size(self) -> int:
        return self.action.size

    def get_obs_arrays(self) -> ObservationSpec | dict[str, ObservationSpec]:
        """The specs of the arrays in `obs`, nested as `obs` is."""
        vector = ObservationSpec(VECTOR, (self.obs_size,))
        others = {str(spec.name): spec for spec in self.observations if spec.kind != "vector"}
        return {VECTOR: vector} | others if others else vector

    def make_zero_obs(self, row_count: int) -> Any:
        return map_leaves(lambda spec: np.zeros((row_count, *spec.shape), spec.dtype), self.get_obs_arrays())

    def make_default_masks(self, row_count: int) -> np.ndarray | None:
        """`ActionSpec.make_default_mask` for each row of whole arenas."""
        mask = self.action.make_default_mask()
        return None if mask is None else np.tile(mask, (row_count // len(mask), 1))

    def find_incompatibility(self, env_spec: Self) -> str | None:
        """Why a policy with this spec cannot act in `env_spec`, if so, worded to follow its name."""
        if (self.obs_size, self.action_size) != (env_spec.obs_size, env_spec.action_size):
            return (
                f"takes {self.obs_size} observations and gives {self.action_size} actions, "
                f"and the env has {env_spec.obs_size} and {env_spec.action_size}"
            )
        trained, current = self.observations, env_spec.observations
        if any(spec.name is None for spec in (*trained, *current)):  # only the vectors' total size is known
            trained, current = (tuple(s for s in specs if s.kind != "vector") for specs in (trained, current))
        if len(trained) != len(current) or not all(map(ObservationSpec.matches, trained, current)):
            names = [", ".join(map(str, spec.observations)) for spec in (self, env_spec)]
            return f"observes {names[0]}, and the env gives {names[1]}"
        if (branches := self.action.discrete_branches) != env_spec.action.discrete_branches:
            return (
                f"has the discrete branches {branches}, and the env has {env_spec.action.discrete_branches}"
            )
        before, now = self.action._get_distinct_bounds(), env_spec.action._get_distinct_bounds()
        if before.shape != now.shape or not np.allclose(before, now, rtol=1e-6, atol=0):
            return f"has the action bounds {_format_bounds(before)}, and the env has {_format_bounds(now)}"
        return None


def get_vector_obs(obs: Any) -> Any:
    return obs[VECTOR] if isinstance(obs, dict) else obs


def count_rows(obs: Any) -> int:
    return len(get_vector_obs(obs))


def _format_bounds(bounds: np.ndarray) -> str:
    low, high = (np.array2string(side.squeeze(), separator=", ", threshold=16) for side in bounds)
    return " ".join(f"{low} to {high}".split())

"""Multi-valued overrides, such as `algorithm=ddpg,td3` or `seed=range(5)`."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep
from hydra.errors import HydraException

from lit_rl.configuration.overrides import TEXT_KEYS, get_override_key, require_within_limits
from lit_rl.errors import InputError
from lit_rl.training.fit import resolve_config

MAX_RUNS = 10_000


class Interval(NamedTuple):
    """An integer range if both bounds are integers, otherwise a float range."""

    low: float
    high: float
    log: bool


SearchSpace = dict[str, list[str] | Interval]
"""Maps each swept key to its values, as override strings, or to its interval."""


class Variant:
    """A run config without its seed. It is composed eagerly, so later recipe edits do not affect it."""

    def __init__(
        self, label: str, recipe: str | Path, overrides: Sequence[str], allow: Collection[str] = ()
    ) -> None:
        self.label, self.recipe, self.overrides, self.allow = label, recipe, overrides, allow
        self.config = self.compose()

    def compose(self, *overrides: str) -> dict[str, Any]:
        return resolve_config(self.recipe, [*self.overrides, *overrides], allow=self.allow) | {
            "run_dir": None
        }

    def create_seed_configs(self, seeds: int) -> list[dict[str, Any]]:
        """One config for each of `seeds` consecutive seeds, starting at the variant's `seed`."""
        seed_range = range(self.config["seed"], self.config["seed"] + seeds)
        if self.compose(f"seed={seed_range.stop}") == self.config | {"seed": seed_range.stop}:
            return [self.config | {"seed": seed} for seed in seed_range]
        return [self.compose(f"seed={seed}") for seed in seed_range]  # a value interpolates ${seed}

    @property
    def directory_name(self) -> str:
        raw_name = self.label.replace("=", "-").replace(" ", "_")
        name = re.sub(r"[^a-z0-9_.-]+|^\.|\.$", "_", raw_name.lower())[:60]
        return name if name == raw_name else f"{name}-{compute_short_hash(self.label)}"


def split_sweep_overrides(overrides: Sequence[str]) -> tuple[list[str], SearchSpace]:
    """Separates single-valued overrides from the search space that the others define."""
    fixed: list[str] = []
    search_space: SearchSpace = {}
    for override in overrides:
        key, value = get_override_key(override), override.partition("=")[2]
        require_within_limits(override)
        if key == "run_dir":
            raise InputError("run_dir is generated for each run. Use --output for the parent directory.")
        try:
            parsed = OverridesParser.create().parse_override(f"key={value}")
        except HydraException:
            parsed = None  # plain text, or an error that composition will report
        if parsed is None or key in TEXT_KEYS or not parsed.is_sweep_override():
            fixed.append(override)
        elif key == "seed":
            raise InputError("seed must be a single value, the first seed. Use --seeds for the seed count.")
        elif isinstance(interval := parsed.value(), IntervalSweep):
            low, high, log = cast(float, interval.start), cast(float, interval.end), "log" in interval.tags
            if not low < high or (log and low <= 0):
                raise InputError(f"The interval of {key} must have low < high, and low > 0 with tag(log).")
            search_space[key] = Interval(low, high, log)
        else:
            try:
                search_space[key] = values = list(
                    dict.fromkeys(islice(parsed.sweep_string_iterator(), MAX_RUNS + 1))
                )
            except (HydraException, ValueError):
                raise InputError(
                    f"Cannot list the values of '{override}'. Use a,b,c or range(1,5)."
                ) from None
            if not 0 < len(values) <= MAX_RUNS:
                raise InputError(f"'{override}' must yield from 1 to {MAX_RUNS:,} values.")
    return fixed, search_space


def iterate_grid(search_space: SearchSpace) -> Iterator[dict[str, str]]:
    value_lists = []
    for key, values in search_space.items():
        if not isinstance(values, list):
            raise InputError(f"{key} has an interval, which only a sweep can search. List its values: a,b,c.")
        value_lists.append(values)
    return (dict(zip(search_space, point, strict=True)) for point in product(*value_lists))


def format_overrides(point: dict[str, Any]) -> list[str]:
    return [f"{key}={f'{value:.6g}' if isinstance(value, float) else value}" for key, value in point.items()]


def compute_short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]

"""Generates `settings.md`. Run it from the checkout: `python -m docs.settings`.

Types come from the schema, values from the composed configs, and descriptions from the classes' docstrings.
"""

import inspect
import json
import pkgutil
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import TypeAdapter

from lit_rl.configuration import schema
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.config import KeyPath, format_key, get_value
from lit_rl.configuration.defaults import get_defaults
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, export_config, read_yaml

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Settings

This page lists every key that a recipe or an [override](configuration.md) can set. **Default** is the value
that `fit` uses unless the recipe sets another. Where it depends on `algorithm=`, the algorithms follow in
parentheses. [Recipe values](#recipe-values) lists every value that a built-in recipe changes, and a run's
`config.yaml` records the values that the run used. A key of type "class" is a mapping of `_target_` and that
class's settings.

A class that you construct in Python has the defaults of its signature instead. They differ from this page
only where a file in `configs/base/` or `configs/algorithm/` sets the key.

`python -m docs.settings` generates this page from the schema, the composed configs and the classes'
docstrings.
"""
RECIPES_INTRODUCTION = """\
## Recipe values

Each column is a recipe with its default algorithm. A row appears if any recipe in the table differs from the
defaults above, and an empty cell means that the key does not apply. For another algorithm, see [tuned
values](configuration.md#tuned-values).
"""

# Each section's title, its config keys, and a pattern for the `_target_`s that it covers.
SECTIONS = (
    ("Algorithms", ["algorithm"], r"\.algorithms\."),
    ("Actors and critics", ["algorithm.actor", "algorithm.critic"], r"\.networks\.(?!Normalizer)"),
    ("Normalizer", ["algorithm.normalizer"], r"\.Normalizer"),
    ("Exploration", ["exploration"], r"\.noise\."),
    ("Replay and rollouts", ["datamodule"], r"DataModule"),
    ("Replay schedule", ["datamodule.schedule"], r"\.Schedule"),
)
# Each table's title, and a pattern for its recipes' names.
RECIPE_TABLES = (("Reacher", "reacher"), ("Tennis", "tennis"), ("Other tasks", "(?!reacher|tennis)"))

# By dotted key, or by class and parameter. These take precedence over the docstrings.
DESCRIPTIONS = {
    "format_version": "Version of the stored run format. Do not change it",
    "seed": "Random seed. The same seed reproduces a run on the same machine with the same package versions",
    "run_dir": "Output directory. `null` creates one under `runs/`. "
    "A directory that already contains a run requires [`--resume`](resuming.md)",
    "init_from": "Run or checkpoint that provides the [initial "
    "weights](policies.md#starting-from-another-run)",
    "max_episodes": "Maximum number of episodes, summed over all ranks",
    "max_steps": "Maximum number of transitions, summed over all ranks",
    "stop_when_solved": "Whether training stops when the task's reward threshold is reached",
    "compile": "Whether [the update](architecture.md#the-update) is compiled into one graph. "
    "For `cuda_graph`, see [GPUs](devices.md#gpus)",
    "precision": "Floating-point precision. `auto` selects `bf16-mixed` on a CPU with AVX-512 BF16 or AMX, "
    "or a GPU with bfloat16. Only `reacher.yaml` with DDPG sets `auto`",
    "threads": "Number of torch threads in each operation. At 1, a built-in update "
    "[uses two cores](architecture.md#compilation). More help only with large networks and more cores",
    "env": "The environment. `env=NAME` selects a file in `configs/env/`",
    "algorithm": "The [algorithm](algorithms.md). `algorithm=NAME` also selects its datamodule "
    "and exploration noise",
    "exploration": "Noise that is added to the actions of a deterministic actor",
    "datamodule": "Stores the collected transitions and yields batches",
    "callbacks": "Callbacks by name. Each can be changed, [added](extending.md), or removed with `null`",
    "trainer.accelerator": "Device type. `auto` selects CUDA if available, else the CPU, and never `mps`",
    "trainer.devices": "Number of [ranks](devices.md) per node",
    "trainer.num_nodes": "Number of nodes",
    "trainer.strategy": "`auto` uses DDP if there are several ranks; `ddp` uses it for one rank too",
    "trainer.max_time": "Maximum training time, as `DD:HH:MM:SS`",
    "trainer.deterministic": "Whether torch uses only deterministic kernels, as in Lightning",
    "trainer.profiler": "Lightning [profiler](tracking.md#profiling), whose summary is logged "
    "when training ends",
    "trainer.logger": "Any [Lightning logger](tracking.md#other-loggers)",
    "wandb.mode": "Whether [Weights & Biases](tracking.md) tracks the run, and whether it uploads",
    "wandb.project": "W&B project name",
    "wandb.entity": "W&B user or team",
    "wandb.group": "W&B group name. `compare` and `sweep` set it automatically",
    "wandb.name": "W&B run name. `null` uses the name of the run directory",
    "wandb.tags": "W&B tags",
    "Tennis.courts": "Number of parallel courts, each with two rackets",
    "TennisMatch.courts": "Number of parallel courts, each with one learning racket",
    "Gym.copies": "Number of parallel environments. The number of updates per iteration stays the same, "
    "so more copies lower the update-to-data ratio",
    "Agent.networks": "`shared` uses one actor and critic for all agents; "
    "`separate` uses one pair for [each agent in a group](agents.md)",
    "Agent.actor": "Policy network: [built-in](#actors-and-critics) or [custom](extending.md#a-network)",
    "Agent.critic": "Q-network, built-in or custom. PPO and MAPPO use a state-value network, such as `Value`",
    "Agent.actor_lr": "Adam learning rate of the actor. A higher value learns faster but less stably",
    "Agent.critic_lr": "Adam learning rate of the critic",
    "TD3.target_noise": "Standard deviation of the target policy smoothing noise",
    "TD3.target_noise_clip": "Maximum absolute value of the target policy smoothing noise",
    "SAC.initial_alpha": "Initial value of the entropy temperature",
    "SAC.alpha_lr": "Learning rate of the entropy temperature",
    "PPO.entropy_bonus": "Entropy coefficient in the loss. A higher value keeps the policy's "
    "standard deviation larger",
    "OffPolicy.critics": "Number of critics in the [ensemble](algorithms.md#critic-ensembles)",
    "D4PG.atoms": "Number of atoms in the critic's categorical return distribution",
    "Actor.activation": "Activation function after each hidden layer",
    "Normalizer.limit": "Standardized observations are clipped to [-`limit`, `limit`]",
    "OrnsteinUhlenbeckNoise.theta": "Rate of reversion to `mu` per environment step",
    "OrnsteinUhlenbeckNoise.sigma": "Standard deviation of each increment, or a list with one "
    "per action dimension",
    "OrnsteinUhlenbeckNoise.mu": "Initial value and long-term mean of the process",
    "ReplayDataModule.schedule": "Sets the [environment steps and updates](#replay-schedule) "
    "of each iteration",
    "ReplayDataModule.importance_steps": "Number of transitions over which "
    "`importance_exponent` increases to 1. "
    "`null` uses `max_steps`, or 1,000,000 if that is `null` too",
    "Schedule.env_steps": "Number of environment steps per iteration",
    "Schedule.updates": "Number of updates per iteration",
    "Schedule.min_env_steps": "Minimum to which `env_steps_decay` reduces `env_steps`",
    "Schedule.slow_updates": "Number of updates per iteration in the slow phase (see "
    "`slow_after` and `slow_score`)",
    "SoftUpdate.tau": "Polyak averaging coefficient of the target networks, applied after each actor step",
    "Decay.minimum": "Minimum of the decayed value",
    "Evaluation.every_steps": "Number of transitions between periodic evaluations. `null` disables them",
    "Evaluation.episodes": "Number of episodes per evaluation",
    "Statistics.every_steps": "Number of transitions between writes to `statistics.csv`",
    "LastCheckpoint.every_seconds": "Number of seconds between checkpoints",
    "LastCheckpoint.every_steps": "Number of transitions between checkpoints",
}


def page() -> str:
    """Returns the text of `settings.md`."""
    remaining = list(schema.COMPONENTS)

    def pop_targets(pattern: str) -> list[str]:
        matches = [target for target in remaining if re.search(pattern, target)]
        remaining[:] = [target for target in remaining if target not in matches]
        return matches

    blocks = [INTRODUCTION, "## Run\n", _format_table(_iterate_run_rows())]
    for target in pop_targets(r"\.envs\."):
        blocks += [
            f"## `env={_find_env_name(target)}`\n",
            _format_table(_iterate_class_rows("env", [target])),
        ]
    for title, keys, pattern in SECTIONS:
        targets = pop_targets(pattern)
        rows = [row for key in keys for row in _iterate_class_rows(key, _filter_networks(key, targets))]
        blocks += [f"## {title}\n", _format_class_list(targets), _format_table(rows)]
    callbacks = pop_targets(r"\.callbacks\.")
    assert not remaining, f"SECTIONS has no entry for {', '.join(remaining)}."
    rows = [
        row
        for target in callbacks
        for row in _iterate_class_rows(f"callbacks.{_to_snake_case(target)}", [target])
    ]
    blocks += ["## Callbacks\n", _format_class_list(callbacks), _format_table(rows), RECIPES_INTRODUCTION]
    for title, pattern in RECIPE_TABLES:
        recipes = [
            file for file in sorted(BUILTIN_CONFIG_DIRECTORY.glob("*.yaml")) if re.match(pattern, file.stem)
        ]
        header = "Key", *(f"`{file.name}`" for file in recipes)
        blocks += [f"### {title}\n", _format_table(_iterate_recipe_rows(recipes), header)]
    return "\n".join(blocks)


@cache
def _compose_untuned_configs() -> dict[str, dict[str, Any]]:
    """Returns the config of each `algorithm=` option, in a recipe that sets nothing else."""
    names = sorted(file.stem for file in BUILTIN_CONFIG_DIRECTORY.glob("algorithm/*.yaml"))
    with TemporaryDirectory() as directory:
        recipe = Path(directory, "untuned.yaml")
        recipe.write_text("defaults: [base/run, env: reacher, algorithm: ddpg]", encoding="utf-8")
        return {name: export_config(compose_config(recipe, [f"algorithm={name}"])) for name in names}


def _filter_networks(key: str, targets: Sequence[str]) -> list[str]:
    if key not in ("algorithm.actor", "algorithm.critic"):
        return list(targets)
    return [target for target in targets if target.endswith("Actor") == (key == "algorithm.actor")]


def _iterate_run_rows() -> Iterator[list[str]]:
    config = _compose_untuned_configs()["ddpg"]
    for prefix, fields in (("", schema.TOP_LEVEL), ("trainer.", schema.TRAINER), ("wandb.", schema.WANDB)):
        for name, field_type in fields.items():
            if (key := prefix + name) not in ("trainer", "wandb"):
                value = get_value(config, tuple(key.split(".")), ...)
                default = "" if isinstance(value, dict) else _format_value(value)
                yield [f"`{key}`", default, _format_type(field_type), DESCRIPTIONS[key]]


def _iterate_class_rows(key: str, targets: Sequence[str]) -> Iterator[list[str]]:
    """Classes that have the same type and description for a setting share its row."""
    rows = defaultdict(list)
    for target in targets:
        for name, field_type in schema.COMPONENTS[target].items():
            rows[name, _format_type(field_type), _get_description(pkgutil.resolve_name(target), name)].append(
                target
            )
    names = [name for name, *_ in rows]
    for row in sorted(rows, key=lambda row: names.index(row[0])):
        name, type_text, description = row
        if len(rows[row]) < len(targets):
            description = f"*{', '.join(target.rpartition('.')[2] for target in rows[row])}:* {description}"
        yield [f"`{key}.{name}`", _format_default(key, name, rows[row]), type_text, description]


def _format_default(key: str, name: str, targets: Sequence[str]) -> str:
    """Formats the value for each algorithm that uses one of `targets`, or else the constructor's default."""
    algorithms_by_value = defaultdict(list)
    for algorithm, config in _compose_untuned_configs().items():
        settings = get_value(config, tuple(key.split("."))) or {}
        if settings.get("_target_") in targets:
            algorithms_by_value[_format_value(settings[name])].append(algorithm)
    if len(algorithms_by_value) > 1:
        return "<br>".join(f"{value} ({', '.join(names)})" for value, names in algorithms_by_value.items())
    return next(iter(algorithms_by_value), _format_value(get_defaults(targets[0]).get(name, ...)))


def _iterate_recipe_rows(recipes: Sequence[Path]) -> Iterator[list[str]]:
    columns, changed_keys = [], set()
    for recipe in recipes:
        # PettingZoo's id has no default.
        config = export_config(
            compose_config(recipe, ["env.id=REQUIRED"] if recipe.stem == "pettingzoo" else [])
        )
        untuned = _compose_untuned_configs()[config["algorithm"]["_target_"].rpartition(".")[2].lower()]
        cells = {}
        for key, value, default in _iterate_settings(config, untuned):
            cells[key] = _format_value(value)
            if cells[key] != _format_value(default):
                changed_keys.add(key)
        columns.append(cells)
    for key in sorted(changed_keys):
        yield [f"`{format_key(key)}`", *(cells.get(key, "") for cells in columns)]


def _iterate_settings(
    settings: Mapping[str, Any], untuned: Any, key: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yields the key, value and default of each setting. A component's value is its whole mapping."""
    defaults = (get_defaults(settings["_target_"]) if "_target_" in settings else {}) | (untuned or {})
    for name, value in settings.items():
        if name != "_target_" and (not isinstance(value, dict) or "_target_" in value):
            yield (*key, name), value, defaults.get(name)
        if isinstance(value, dict):
            yield from _iterate_settings(value, defaults.get(name), (*key, name))


def _get_description(cls: type, name: str) -> str:
    classes = [*cls.__mro__, *[pkgutil.resolve_name("lit_rl.networks.Actor")] * (cls.__name__ == "Critic")]
    overrides = [DESCRIPTIONS.get(f"{base.__name__}.{name}") for base in classes]
    for description in filter(
        None, [*overrides, *(_parse_docstring_arguments(base).get(name) for base in classes)]
    ):
        return description
    raise LookupError(f"Document {name} under Args in the docstring of {cls.__name__}, or in DESCRIPTIONS.")


def _parse_docstring_arguments(cls: type) -> dict[str, str]:
    docstring = inspect.cleandoc(cls.__doc__ or "") if cls.__module__.startswith("lit_rl") else ""
    entries = re.findall(r"^    (\w+(?:, \w+)*): (.*(?:\n {8}.*)*)", docstring, re.MULTILINE)
    return {
        name: re.sub(r"\bNone\b", "`null`", " ".join(text.split())).removesuffix(".")
        for names, text in entries
        for name in names.split(", ")
    }


def _format_type(field_type: Any) -> str:
    if isinstance(field_type, schema.Component):
        return "class" + ", null" * field_type.optional
    return _format_json_schema(TypeAdapter(field_type).json_schema())


def _format_json_schema(field_type: dict[str, Any]) -> str:
    if "anyOf" in field_type:
        return ", ".join(map(_format_json_schema, field_type["anyOf"]))
    if "enum" in field_type or "const" in field_type:
        return ", ".join(f"`{choice}`" for choice in field_type.get("enum") or [field_type["const"]])
    if field_type["type"] == "array":
        max_length = field_type.get("maxItems")
        qualifier = "" if field_type.get("minItems") == max_length else "up to "
        length = f" of {qualifier}{max_length}" if max_length else ""
        return f"list{length} ({_format_json_schema(field_type['items'])})"
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
    bounds = [
        f"{sign} {field_type[bound]:,.15g}"
        for bound, sign in signs.items()
        if field_type.get(bound, 1e15) < 1e15
    ]
    noun = {"string": "string", "object": "mapping", "boolean": "true, false"}.get(
        field_type["type"], field_type["type"]
    )
    return f"{noun} {' and '.join(bounds)}".strip()


def _format_value(value: Any) -> str:
    if isinstance(value, dict) and "_target_" in value:
        return f"`{value['_target_'].rpartition('.')[2]}`"
    if isinstance(value, bool | list | dict | None):
        return f"`{json.dumps(value)}`"
    if isinstance(value, int | float):
        return f"`{value:.15g}`"
    return f"`{value}`" if isinstance(value, str) else ""


def _find_env_name(target: str) -> str:
    return next(
        file.stem
        for file in BUILTIN_CONFIG_DIRECTORY.glob("env/*.yaml")
        if read_yaml(file)["_target_"] == target
    )


def _to_snake_case(target: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", target.rpartition(".")[2]).lower()


def _format_class_list(targets: Sequence[str]) -> str:
    by_module: dict[str, list[str]] = {}
    for module, _, name in (target.rpartition(".") for target in targets):
        by_module.setdefault(module, []).append(f"`{name}`")
    return " ".join(f"In `{module}`: {', '.join(names)}." for module, names in by_module.items()) + "\n"


def _format_table(
    rows: Iterable[list[str]], header: Sequence[str] = ("Key", "Default", "Type", "Description")
) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")

"""Fallbacks and precedence of the values in `configs/tuned/`."""

from pathlib import Path

import pytest

from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.search_path import read_fallbacks
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, read_yaml

RECIPES = sorted(BUILTIN_CONFIG_DIRECTORY.glob("*.yaml"))
TUNED = BUILTIN_CONFIG_DIRECTORY / "tuned"


def compose_recipe(name, algorithm):
    return compose_config(BUILTIN_CONFIG_DIRECTORY / f"{name}.yaml", [f"algorithm={algorithm}"])


def test_fallbacks_map_missing_files_to_existing_files():
    for recipe, fallbacks in read_fallbacks().items():
        for algorithm, name in fallbacks.items():
            assert not (TUNED / recipe / f"{algorithm}.yaml").exists()
            assert (TUNED / name if algorithm == "_recipe_" else TUNED / recipe / f"{name}.yaml").exists()


def test_no_tuned_file_only_includes_another():
    assert [file for file in TUNED.rglob("*.yaml") if list(read_yaml(file)) == ["defaults"]] == []


@pytest.mark.parametrize(
    ("recipe", "algorithm", "key", "expected"),
    [
        ("reacher", "td3", "gamma", 0.92),
        ("reacher_gaussian", "maddpg", "gamma", 0.92),
        ("tennis_maddpg", "maddpg", "actor_lr", 1e-4),
        ("tennis_competitive", "d4pg", "gamma", 0.97),
        ("tennis_competitive", "mappo", "entropy_bonus", 0.003),
    ],
)
def test_fallback_selects_tuned_values(recipe, algorithm, key, expected):
    assert compose_recipe(recipe, algorithm)["algorithm"][key] == expected


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda file: file.stem)
def test_recipe_takes_precedence_over_its_defaults_list(recipe):
    assert read_yaml(recipe).defaults[-1] == "_self_"


@pytest.mark.parametrize(
    ("recipe", "algorithm", "expected"),
    [("tennis", "ddpg", 1500), ("tennis", "ppo", 20_000), ("tennis_competitive", "ppo", None)],
)
def test_tennis_episode_limit(recipe, algorithm, expected):
    assert compose_recipe(recipe, algorithm)["max_episodes"] == expected


def test_ddpg_has_one_baseline():
    Path("custom.yaml").write_text("defaults: [base/run, env: reacher, algorithm: ddpg]")
    custom, expected = compose_config(Path("custom.yaml")), compose_recipe("pendulum", "ddpg")
    assert all(custom[section] == expected[section] for section in ("algorithm", "datamodule", "exploration"))

"""Constructor signatures are the only source of component defaults."""

import inspect
import pkgutil
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.config import format_key, get_value, iterate_leaves
from lit_rl.configuration.defaults import BUILDER_DEFAULTS, get_defaults
from lit_rl.configuration.instantiation import instantiate
from lit_rl.configuration.query import diff_configs
from lit_rl.configuration.schema import COMPONENTS, Component
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, export_config, find_recipe, read_yaml

PENDULUM, REACHER = (BUILTIN_CONFIG_DIRECTORY / f"{name}.yaml" for name in ("pendulum", "reacher"))
GENERIC_FILES = [
    file
    for group in ("base", "algorithm", "env")
    for file in sorted(BUILTIN_CONFIG_DIRECTORY.glob(f"{group}/*"))
]


def compose_custom(text, *overrides):
    Path("custom.yaml").write_text(text)
    return compose_config(Path("custom.yaml"), overrides)


def load_saved(content):
    Path("saved.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return load_run_config(Path("saved.yaml"))


def list_inherited_keys(file):
    """Returns the keys that are set by the files in the defaults list of `file`."""
    keys = []
    for name in read_yaml(file).get("defaults", []):
        if name != "_self_":
            included = (
                BUILTIN_CONFIG_DIRECTORY if name[0] == "/" else file.parent
            ) / f"{name.lstrip('/')}.yaml"
            keys += [
                *dict(iterate_leaves(OmegaConf.to_container(read_yaml(included)))),
                *list_inherited_keys(included),
            ]
    return keys


def iterate_settings(tree, key=()):
    for name, value in tree.items():
        yield (*key, name), value
        if isinstance(value, dict):
            yield from iterate_settings(value, (*key, name))


@pytest.mark.parametrize("target", COMPONENTS)
def test_parsed_defaults_match_signature(target):
    """A default must be a literal or a constant in its file, and a base class must be in the same package."""
    expected = {}
    for cls in reversed(pkgutil.resolve_name(target).__mro__):
        if cls.__module__.startswith("lit_rl.") and "__init__" in vars(cls):
            parameters = inspect.signature(cls.__init__).parameters
            expected |= {name: parameter.default for name, parameter in parameters.items()}
    expected = {
        name: list(value) if isinstance(value, tuple) else {} if name in ("kwargs", "parameters") else value
        for name, field_type in COMPONENTS[target].items()
        if (value := (expected | BUILDER_DEFAULTS)[name]) is not inspect.Parameter.empty
        and (value is None or not isinstance(field_type, Component))
    }
    assert repr(get_defaults(target)) == repr(expected)


@pytest.mark.parametrize("file", GENERIC_FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_generic_yaml_does_not_restate_defaults(file):
    """A file may set a default only to undo a value from its defaults list."""
    tree = OmegaConf.to_container(read_yaml(file))
    if file.parent.name == "env":
        config = tree
    else:
        config = compose_config(
            PENDULUM, [f"algorithm={file.stem if file.parent.name == 'algorithm' else 'td3'}"]
        )
    inherited_keys = list_inherited_keys(file)
    restated = [
        format_key(key)
        for key, value in iterate_settings(tree)
        if (target := get_value(config, (*key[:-1], "_target_")))
        and get_defaults(target).get(key[-1], ...) == value
        and key not in inherited_keys
    ]
    assert restated == []


@pytest.mark.parametrize("recipe", ["reacher", "tennis_competitive", "unity"])
def test_composed_config_has_every_setting(recipe):
    config = compose_config(BUILTIN_CONFIG_DIRECTORY / f"{recipe}.yaml")
    for _, settings in iterate_settings(config):
        if isinstance(settings, dict) and "_target_" in settings:
            assert list(settings) == ["_target_", *COMPONENTS[settings["_target_"]]]


def test_overrides_can_reference_and_delete_defaults():
    overrides = (
        "datamodule.store_probability=${algorithm.gamma}",
        "~algorithm.alpha_lr",
        "~algorithm.combine_critics=min",
    )
    config = compose_config(PENDULUM, overrides)
    assert config["datamodule"]["store_probability"] == 0.99
    assert not config["algorithm"].keys() & {"alpha_lr", "combine_critics"}


def test_custom_class_inherits_defaults_of_replaced_class():
    config = compose_config(PENDULUM, ["algorithm._target_=my.SAC"])
    assert config == compose_custom("defaults: [pendulum, _self_]\nalgorithm: {_target_: my.SAC}")
    assert (config["algorithm"]["gamma"], config["algorithm"]["initial_alpha"]) == (0.99, 0.3)


def test_replacement_class_gets_uninherited_setting_only_if_set():
    overrides = [
        "exploration._target_=lit_rl.data.noise.GaussianNoise",
        "~exploration.theta",
        "~exploration.sigma",
    ]
    assert list(compose_config(REACHER, overrides)["exploration"]) == ["_target_", "scale", "seed"]
    overrides[0] = "exploration._target_=my.Noise"
    assert list(compose_config(REACHER, overrides)["exploration"]) == ["_target_", "scale"]
    assert compose_config(REACHER, [*overrides, "exploration.mu=0.0"])["exploration"]["mu"] == 0


@pytest.mark.parametrize("target", ["lit_rl.algorithms.SAC", "my.SAC"])
def test_absent_setting_differs_only_from_non_default_value(target):
    content = export_config(compose_config(PENDULUM, [f"algorithm._target_={target}"]))
    content["algorithm"].pop("combine_critics", None)
    del content["algorithm"]["normalizer"]["whiten"]
    saved = load_saved(content)
    for value, expected in (("min", []), ("mean", ["algorithm.combine_critics"])):
        config = compose_config(
            PENDULUM, [f"algorithm._target_={target}", f"algorithm.combine_critics={value}"]
        )
        assert [key for key, *_ in diff_configs(saved, config)] == expected


def test_format_4_config_keeps_its_constructor_defaults():
    content = export_config(compose_config(PENDULUM)) | {"format_version": 4}
    del content["algorithm"]["entropy_per_action"]
    algorithm = load_saved(content)["algorithm"]
    assert (algorithm["entropy_per_action"], algorithm["actor_lr"]) == (-1, 1e-3)


class CustomCheckpoint:
    def __init__(self, factor):
        self.factor = factor


def test_custom_class_gets_exactly_the_uninherited_settings_that_it_requires(caplog):
    overrides = [f"callbacks.best_checkpoint._target_={__name__}.CustomCheckpoint"]
    settings = compose_config(find_recipe("tennis.yaml"), overrides)["callbacks"]["best_checkpoint"]
    assert instantiate(settings, "callbacks.best_checkpoint", {}).factor == 1
    assert (
        "Ignoring callbacks.best_checkpoint.evaluation_budget" in caplog.text and "monitor" not in caplog.text
    )

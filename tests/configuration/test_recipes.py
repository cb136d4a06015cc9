import inspect
import pkgutil
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import pytest
from torch import nn

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import TD3
from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.instantiation import instantiate
from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.configuration.schema import COMPONENTS
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, find_recipe, to_yaml
from lit_rl.experiments.sweep_config import SWEEP_CONFIG_DIRECTORY, read_sweep_config
from lit_rl.networks import Actor, Critic
from lit_rl.runs.context import INJECTED_SETTINGS
from tests.fakes import make_build

REACHER = BUILTIN_CONFIG_DIRECTORY / "reacher.yaml"
RECIPES = sorted(file.name for file in BUILTIN_CONFIG_DIRECTORY.glob("*.yaml"))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.system
def test_builtin_recipe_trains(recipe):
    tasks = {
        "pettingzoo.yaml": ["env.id=lit_rl.envs.tennis_v0"],
        "unity.yaml": [f"env.path={make_build('.')}"],
    }
    task = tasks.get(recipe, [])
    if recipe == "halfcheetah.yaml":
        pytest.importorskip("mujoco")
    task += ["callbacks.evaluation.episodes=1", "datamodule.batch_size=32"]
    short_run = "datamodule.schedule.warmup_steps=0", "compile=false", "precision=32-true", "max_steps=960"
    run = lit_rl.fit(recipe, *task, *short_run)
    assert run.summary["steps"] == 960
    assert run.summary["updates"] > 0


def list_layers(recipe, network, sizes=(33, 4)):
    """Returns a recipe's network as a list of widths, norms and activations."""
    settings = compose_config(BUILTIN_CONFIG_DIRECTORY / recipe)["algorithm"][network]
    modules = instantiate(settings, network, {"obs_size": sizes[0], "action_size": sizes[1]}).modules()
    leaves = (module for module in modules if not list(module.children()))
    return [(m.in_features, m.out_features) if isinstance(m, nn.Linear) else type(m) for m in leaves]


def test_reference_recipe_network_layers():
    relu, leaky, norm = nn.ReLU, nn.LeakyReLU, nn.BatchNorm1d
    assert list_layers("reacher_gaussian.yaml", "actor") == [(33, 256), relu, (256, 128), relu, (128, 4)]
    assert list_layers("reacher_gaussian.yaml", "critic") == [
        (33, 256),
        relu,
        (256, 128),
        (4, 128),
        relu,
        (128, 1),
    ]
    first_layers = [norm, (33, 256), norm, leaky]
    assert list_layers("reacher_batchnorm.yaml", "actor") == [
        *first_layers,
        (256, 256),
        norm,
        leaky,
        (256, 4),
    ]
    assert list_layers("reacher_batchnorm.yaml", "critic") == [
        *first_layers,
        (256, 256),
        (4, 256),
        leaky,
        (256, 1),
    ]
    tennis = [list_layers("tennis_maddpg.yaml", network, (24, 2)) for network in ("actor", "critic")]
    assert tennis[0] == [(24, 256), norm, relu, (256, 256), relu, (256, 2)]
    joined_layers = [(24, 256), leaky, (256, 256), (2, 256), norm, leaky]
    assert tennis[1] == [*joined_layers, (256, 256), leaky, (256, 128), leaky, (128, 1)]


def test_weight_initialization_matches_ddpg_paper():
    actor, critic = Actor(33, 4), Critic(33, 4)
    bounds = {actor.body[0]: 33**-0.5, critic.join.action: 260**-0.5, actor.head: 3e-3, critic.head: 3e-3}
    for layer, bound in bounds.items():
        assert 0.85 * bound < layer.weight.abs().max() <= bound


@pytest.mark.parametrize("target", COMPONENTS)
def test_schema_matches_constructor_parameters(target):
    builtin_classes = [
        cls for cls in pkgutil.resolve_name(target).__mro__ if cls.__module__.startswith("lit_rl.")
    ]
    constructors = [vars(cls)["__init__"] for cls in builtin_classes if "__init__" in vars(cls)]
    parameters = [p for function in constructors for p in inspect.signature(function).parameters.values()]
    names = {parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD}
    injected = {"self", "env", "exploration", "obs_size", "action_size", "arena_size", *INJECTED_SETTINGS}
    injected |= {
        "reset_seed",
        "env_spec",
        "actor_is_imported",
        "make_env",
        "atoms",
        "run_config",
        "filmed",
        "task_digest",
    }
    assert names - injected <= COMPONENTS[target].keys() - {"networks", "critics"} <= names  # for build_agent


@pytest.mark.parametrize("count", ["3e5", "3.0e5", "300_000", "300000"])
def test_counts_accept_float_notation(count):
    Path("custom.yaml").write_text(f"defaults: [reacher, _self_]\nmax_episodes: {count}\n")
    config = compose_config(Path("custom.yaml"), [f"max_steps={count}"])
    assert repr((config["max_episodes"], config["max_steps"])) == "(300000, 300000)"


@pytest.mark.parametrize("name", ["custom.yaml", "my recipe.v2.yml", "reacher.yaml"])
def test_recipe_with_bom_and_crlf_extends_builtin_recipe(name):
    text = "\ufeff# größer, 更大\r\ndefaults:\r\n  - reacher\r\nseed: 7\r\nalgorithm:\r\n  gamma: 0.5\r\n"
    Path(name).write_bytes(text.encode())
    assert compose_config(find_recipe(name)) == compose_config(REACHER, ["seed=7", "algorithm.gamma=0.5"])


def test_included_files_and_sweep_config_accept_bom_and_crlf():
    def write_file(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(f"\ufeff{text}# größer, 更大\n".replace("\n", "\r\n").encode())

    write_file("[${a}] é/algorithm/custom.yaml", "# @package _global_\ndefaults: [td3, _self_]\nseed: 3\n")
    write_file("[${a}] é/my base.yml", "# @author A. N. Other\ndefaults: [reacher]\nthreads: 2\n")
    write_file("[${a}] é/custom.yml", "defaults: [my base, override algorithm: custom, _self_]\n")
    config = compose_config(find_recipe("[${a}] é/custom"))
    assert (config["seed"], config["threads"], config["algorithm"]["policy_delay"]) == (3, 2, 2)
    write_file("my sweep.yml", (SWEEP_CONFIG_DIRECTORY / "reacher_gaussian.yaml").read_text("utf-8"))
    assert read_sweep_config("my sweep.yml") == read_sweep_config("reacher_gaussian.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 3: found duplicate key seed"),
        ("env:\n\tarms: 1", "line 3: YAML requires spaces here, not a tab"),
        ("seed:1\n\nthreads: 2", "line 2: could not find expected ':'"),
        ("seed: 010", "line 2: YAML reads 010 as 8"),
        ("seed: !!bool x", "not valid YAML"),
        (r'run_dir: "C:\Users"', "line 2: .* single quotes"),
        (r'run_dir: "C:\runs\new"', "single quotes"),
        ("algorithm: td3", "override algorithm: NAME"),
        ("a: &a [*a]", "line 2: .* nested 32 deep"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "values"),
    ],
    ids=range(10),
)
def test_invalid_yaml_error_names_file_and_cause(text, message):
    Path("custom.yaml").write_text(f"defaults: [reacher, _self_]\n{text}")
    with pytest.raises(InputError, match=rf"custom\.yaml.*{message}"):
        compose_config(Path("custom.yaml"))


@pytest.mark.parametrize(
    ("recipe", "overrides", "key"),
    [
        ("pettingzoo.yaml", [], "env.id"),
        ("reacher.yaml", ["env=gym", "run_dir=runs/${env.id}"], "env.id"),
        ("reacher.yaml", ["algorithm.actor.hidden=[8,'???']"], "algorithm.actor.hidden.1"),
    ],
)
def test_missing_value_error_names_key(recipe, overrides, key):
    with pytest.raises(InputError, match=f"^{key} needs a value. Add {key}="):
        compose_config(BUILTIN_CONFIG_DIRECTORY / recipe, overrides)


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("algorithm=my.Class", "algorithm._target_=my.Class"),
        ("env=my.Env", "env.id=my.Env.* env._target_"),
        ("env=my_module:Task-v0", "env.id=my_module:Task-v0"),
        ("env=mpe/simple_spread-v4", "env.id=mpe/simple_spread-v4"),
        ("env=tenis", r"Did you mean 'tennis'\?$"),
    ],
)
def test_unknown_group_option_error_suggests_key(override, hint):
    with pytest.raises(InputError, match=hint):
        compose_config(REACHER, [override])


def test_saved_config_env_swap_errors_name_key():
    Path("config.yaml").write_text(to_yaml(compose_config(REACHER)), encoding="utf-8")
    for override, message in (("env=my.Env", "env.id=my.Env"), ("env=gym", "env.id needs a value")):
        with pytest.raises(InputError, match=message):
            load_run_config(Path("config.yaml"), [override])


def test_tuned_fallback_applies_only_to_missing_file():
    expected, fallback = (
        compose_config(BUILTIN_CONFIG_DIRECTORY / f"{x}.yaml", ["algorithm=td3"])
        for x in ("reacher", "reacher_gaussian")
    )
    assert fallback["algorithm"] == expected["algorithm"]
    Path("tuned/reacher_gaussian").mkdir(parents=True)
    Path("tuned/reacher_gaussian/td3.yaml").write_text("# @package _global_\nseed: 5")
    assert compose_config(BUILTIN_CONFIG_DIRECTORY / "reacher_gaussian.yaml", ["algorithm=td3"])["seed"] == 5


def test_compose_restores_global_hydra():
    Path("caller.yaml").write_text("a: 1")
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        assert compose_config(REACHER)["seed"] == 0 and hydra.compose("caller") == {"a": 1}


def test_copied_builtin_recipe_finds_groups():
    Path("copy.yaml").write_bytes(REACHER.read_bytes())
    assert compose_config(Path("copy.yaml")) == compose_config(REACHER)


@pytest.mark.parametrize(
    "path", ["~/a", "a=b", "what?", "run (2)", r"C:\runs\new", "été", "007", "a,b", "null"]
)
def test_path_override_is_literal(path):
    assert compose_config(REACHER, [f"run_dir={path}"])["run_dir"] == path


def test_unity_path_is_not_interpolated():
    path = r"C:\${seed}\a${"
    for overrides in ([f"env.path={path}"], kwargs_to_overrides({"env.path": Path(path)})):
        assert compose_config(BUILTIN_CONFIG_DIRECTORY / "unity.yaml", overrides)["env"]["path"] == path


def test_overrides_support_quotes_and_interpolations():
    assert compose_config(REACHER, ["run_dir='a b'"])["run_dir"] == "a b"
    assert compose_config(REACHER, ["seed=4", "run_dir=runs/${seed}"])["run_dir"] == "runs/4"


@pytest.mark.parametrize("seed", range(12))
def test_text_round_trips_through_override_and_save(seed):
    rng = random.Random(seed)
    text = "x" + "".join(rng.choices("ab1 =,:#~?*()[]{}\\/'\"é更%@-.", k=12))
    overridden = compose_config(REACHER, [f"wandb.name={text}"])
    assert overridden["wandb"]["name"] == text and overridden == compose_config(
        REACHER, kwargs_to_overrides({"wandb.name": text})
    )
    Path("config.yaml").write_text(to_yaml(overridden), encoding="utf-8")
    assert load_run_config(Path("config.yaml")) == compose_config(Path("config.yaml")) == overridden


def test_compose_is_thread_safe():
    recipes = [BUILTIN_CONFIG_DIRECTORY / name for name in ("reacher.yaml", "tennis.yaml")]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(compose_config, 2 * recipes)) == 2 * list(map(compose_config, recipes))


@pytest.mark.parametrize(
    ("text", "overrides", "key"),
    [
        ("", ["hydra.run.dir=x"], "hydra.run.dir"),
        ("", ["~hydra.sweep"], "hydra.sweep"),
        ("", ["hydra/launcher=basic"], "hydra/launcher"),
        ("", kwargs_to_overrides({"hydra": {"job": {"chdir": True}}}), "hydra.job.chdir"),
        ("hydra: {run: {dir: x}}", [], "hydra.run.dir"),
        ("defaults: [override hydra/job_logging: none]", [], "hydra/job_logging"),
    ],
)
def test_hydra_key_is_rejected(text, overrides, key):
    Path("included.yaml").write_text(text)
    Path("custom.yaml").write_text("defaults: [reacher, included, _self_]")
    with pytest.raises(InputError, match=f"{key} is not supported"):
        compose_config(Path("custom.yaml"), overrides)


def swap_saved_env(recipe, training_overrides, *overrides):
    Path("saved.yaml").write_text(
        to_yaml(compose_config(BUILTIN_CONFIG_DIRECTORY / recipe, training_overrides.split()))
    )
    return load_run_config(Path("saved.yaml"), overrides)["env"]


def test_env_swap_converts_goal_settings():
    changed = "env.goal_size=2 env.goal_speed=0.5"
    assert swap_saved_env("reacher.yaml", changed, "env=unity")["parameters"] == {
        "goal_size": 2,
        "goal_speed": 0.5,
    }
    overridden = swap_saved_env("reacher.yaml", changed, "env=unity", "env.parameters.goal_size=3")
    assert overridden["parameters"] == {"goal_size": 3, "goal_speed": 0.5}
    simulator = swap_saved_env(
        "reacher.yaml", "env=unity env.players=2 env.parameters.goal_size=2", "env=reacher"
    )
    assert simulator == compose_config(REACHER, ["env.goal_size=2"])["env"]


@pytest.mark.parametrize(
    ("recipe", "training_overrides", "env", "key"),
    [
        ("reacher.yaml", "env.goal_height=0", "unity", "env.goal_height"),
        ("reacher.yaml", "env=unity env.parameters.gravity=3", "reacher", "env.parameters.gravity"),
        ("reacher.yaml", "env=unity env.args=[--hard]", "reacher", "env.args"),
        ("tennis.yaml", "env=unity env.parameters.goal_size=2", "tennis", "env.parameters.goal_size"),
        ("tennis.yaml", "env=unity env.solved_score=2", "tennis", "env.solved_score"),
    ],
)
def test_env_swap_rejects_unconvertible_setting(recipe, training_overrides, env, key):
    with pytest.raises(InputError, match=f"add '~{key}'"):
        swap_saved_env(recipe, training_overrides, f"env={env}")
    expected = compose_config(BUILTIN_CONFIG_DIRECTORY / recipe, [f"env={env}"])["env"]
    assert swap_saved_env(recipe, training_overrides, f"env={env}", f"~{key}") == expected


@pytest.mark.parametrize(
    ("recipe", "overrides", "expected"),
    [
        ("reacher.yaml", "", (2000, 38.3, 40)),
        ("reacher_gaussian.yaml", "algorithm=sac env=unity", (2000, 38.3, 40)),
        ("reacher.yaml", "env=gym env.id=Pendulum-v1", (None, None, None)),
        ("reacher.yaml", "algorithm=maddpg env=pettingzoo env.id=any", (None, None, None)),
        ("reacher_batchnorm.yaml", "algorithm=td3 env=tennis", (None, None, None)),
        ("reacher.yaml", "algorithm=d4pg env._target_=my.Reacher", (None, None, None)),
        (
            "reacher.yaml",
            "env=tennis datamodule.schedule.slow_score=38.3 callbacks.learning_rate_decay.over=2",
            (None, 38.3, 2),
        ),
    ],
)
def test_reacher_score_thresholds_apply_only_to_reacher(recipe, overrides, expected):
    config = compose_config(BUILTIN_CONFIG_DIRECTORY / recipe, overrides.split())
    schedule, decay = config["datamodule"]["schedule"], config["callbacks"]["learning_rate_decay"]
    assert (schedule["slow_after"], schedule["slow_score"], decay["over"]) == expected


def test_env_swap_clears_score_thresholds():
    Path("saved.yaml").write_text(to_yaml(compose_config(REACHER, ["precision=32-true"])))
    for overrides in (["env=tennis"], ["env=tennis", "datamodule.schedule.slow_score=1"], ["env=unity"]):
        assert compose_config(Path("saved.yaml"), overrides) == compose_config(
            REACHER, [*overrides, "precision=32-true"]
        )


class CustomTD3(TD3):
    pass


def test_subclass_settings_are_validated_against_nearest_builtin_class():
    with pytest.raises(
        InputError, match=r"algorithm\.policy_delay must be greater than or equal to 1, got 0"
    ):
        instantiate({"_target_": f"{__name__}.CustomTD3", "policy_delay": 0}, "algorithm", {})


def test_control_character_in_custom_env_path_is_rejected():
    with pytest.raises(InputError, match="control character"):
        compose_config(REACHER, kwargs_to_overrides({"env": {"_target_": "my.Unity", "path": "C:\new"}}))

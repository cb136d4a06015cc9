"""How saved configs store interpolations and Python values."""

import math
import shutil
from enum import IntEnum
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import yaml

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.overrides import get_override_key, kwargs_to_overrides
from lit_rl.configuration.portable_paths import make_portable
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, to_yaml
from lit_rl.experiments.variants import Variant, split_sweep_overrides
from lit_rl.runs.loading import read_shared_config
from lit_rl.training.fit import resolve_config
from tests.helpers import ROOT, SMALL

GYM_RECIPE = BUILTIN_CONFIG_DIRECTORY / "pendulum.yaml"
SHORT_RUN = [*SMALL, "callbacks.evaluation=null", "max_steps=200", f"env.id={__name__}.make_env"]
SECRET = "s3cret"
received_kwargs = []


def make_env(**kwargs):
    received_kwargs.append(kwargs)
    return gymnasium.make("Pendulum-v1")


def save_config(config):
    (file := Path("saved.yaml")).write_text(to_yaml(config), encoding="utf-8")
    return file


def test_secret_is_passed_to_env_but_not_saved(monkeypatch, caplog):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("SEED", "7")
    overrides = (
        "env.kwargs.token=${oc.env:TOKEN}",
        "seed=${oc.decode:${oc.env:SEED}}",
        "wandb.name=run-${seed}",
    )
    run = lit_rl.fit(GYM_RECIPE, *SHORT_RUN, *overrides)
    monkeypatch.delenv("SEED")
    received_kwargs.clear()
    assert lit_rl.resume(run, max_steps=300).summary["steps"] == 300 and lit_rl.report(run, episodes=1)
    assert {kwargs["token"] for kwargs in received_kwargs} == {SECRET}
    assert not any(SECRET.encode() in file.read_bytes() for file in run.path.rglob("*") if file.is_file())
    shared = read_shared_config(run, {})
    assert (shared["seed"], shared["env"]["kwargs"]) == (7, {"token": "${oc.env:TOKEN}"})

    assert "different value" not in caplog.text
    monkeypatch.setenv("TOKEN", "replaced")
    assert lit_rl.evaluate(run, episodes=1) and "different value" in caplog.text
    monkeypatch.delenv("TOKEN")
    for command in (lit_rl.evaluate, lit_rl.resume):
        with pytest.raises(InputError, match=r"env\.kwargs\.token=.*'TOKEN' not found"):
            command(run)
    assert lit_rl.load_policy(run) and lit_rl.evaluate(run, "env.kwargs.token=other", episodes=1)


@pytest.mark.parametrize(
    ("variable", "settings"),
    [
        (SECRET, {"env": {"kwargs": {"a": [{"b.c": "x ${oc.env:VALUE} y"}]}}}),
        (
            SECRET,
            {
                "env": {"kwargs": {"a": "${oc.env:VALUE}", "b": "${.a}!"}},
                "wandb": {"name": "${env.kwargs.b}"},
            },
        ),
        (SECRET, {"env": {"kwargs": {"a": "${oc.env:UNSET_VARIABLE,${oc.env:VALUE}}"}}}),
        (SECRET, {"run_dir": "${oc.env:VALUE}/run", "env": {"kwargs": {"log": "${run_dir}/log"}}}),
        (SECRET, {"wandb": {"tags": "a ${oc.env:VALUE}"}}),
        ("918273", {"env": {"kwargs": {"pin": "${oc.decode:${oc.env:VALUE}}"}}}),
        (f"{{token: {SECRET}}}", {"env": {"kwargs": "${oc.decode:${oc.env:VALUE}}"}}),
    ],
    ids=range(7),
)
def test_value_from_environment_variable_is_saved_as_reference(variable, settings, monkeypatch):
    monkeypatch.setenv("VALUE", variable)
    config = Variant("label", GYM_RECIPE, kwargs_to_overrides(settings)).create_seed_configs(2)[1]
    for _ in range(2):
        text = (file := save_config(config)).read_text()
        assert SECRET not in text and "918273" not in text and "oc.env:VALUE" in text
        reopened = resolve_config(file, []) | {"run_dir": None}
        assert reopened == config
        config = reopened


def test_path_from_environment_variable_is_saved_as_reference(finished_run, monkeypatch):
    monkeypatch.setenv("SOURCE", str(finished_run))
    config = resolve_config("reacher.yaml", ["init_from=${oc.env:SOURCE}"])
    assert "init_from: ${oc.env:SOURCE}\n" in to_yaml(config, Path())
    assert load_run_config(save_config(config))["init_from"] == config["init_from"]


def test_imported_actor_init_from_is_relocatable(tmp_path):
    layers = torch.nn.Linear(33, 4), torch.nn.Linear(4, 4)
    torch.save(torch.nn.Sequential(*layers).state_dict(), "actor.pth")
    command = "import-actor actor.pth env.arms=1 --config reacher.yaml --output run --activation relu"
    assert main([*command.split(), "--episodes=1"]) == 0
    assert tmp_path.name not in Path("run/config.yaml").read_text()
    moved = Path("run").rename("moved").resolve()
    assert resolve_config(moved / "config.yaml", [])["init_from"] == str(moved / "best.ckpt")


def test_portable_path_hides_home_directory(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "alice"))
    assert make_portable(str(tmp_path / "alice/Game"), tmp_path / "scratch/run") == "~/Game"


class Level(IntEnum):
    HARD = 2


UNCHANGED_VALUES = {
    "goals": [{"x": 1}, {}, [], None],
    "empty": {},
    "a.b c=[d]": {3: {"e.f": -1}, "3x": True},
    "numbers": [math.inf, -math.inf, math.nan, 1e-300, 2.0, 10**30],
    "strings": ["null", "true", "1e3", "010", "???", "", " a,b ", "[1]", "it's\n\\", "x" * 20_000],
    "missing": "???",
}
CONVERTED_VALUES = {
    "tuple": ((1, (2,)), [1, [2]]),
    "numpy": ([np.float32(0.5), np.int64(3), np.bool_(True), np.str_("a")], [0.5, 3, True, "a"]),
    "array": (np.eye(1), [[1.0]]),
    "keys": ({np.int64(1): Level.HARD}, {1: 2}),
    "path": ([Path("${seed}")], ["${seed}"]),
    "interpolation": (["${seed}"], [0]),
}


def test_python_values_are_passed_to_env_in_fit_resume_and_evaluate():
    kwargs = UNCHANGED_VALUES | {name: pair[0] for name, pair in CONVERTED_VALUES.items()}
    expected = UNCHANGED_VALUES | {name: pair[1] for name, pair in CONVERTED_VALUES.items()}
    received_kwargs.clear()
    run = lit_rl.fit(GYM_RECIPE, *SHORT_RUN, env={"kwargs": kwargs})
    lit_rl.resume(run, max_steps=300)
    lit_rl.evaluate(run, episodes=1)
    lit_rl.evaluate(run, episodes=1, env={"kwargs": kwargs})
    assert list(map(repr, received_kwargs)) == 4 * [repr(expected)]


def test_python_values_are_not_comparison_axes():
    overrides = kwargs_to_overrides({"env": {"kwargs": UNCHANGED_VALUES}})
    fixed, axes = split_sweep_overrides(overrides)
    assert not axes and get_override_key(overrides[0]) == "env.kwargs.goals"
    assert repr(Variant("label", GYM_RECIPE, fixed).config["env"]["kwargs"]) == repr(UNCHANGED_VALUES)


def test_overrides_apply_in_order_and_dicts_merge():
    keywords = kwargs_to_overrides(
        {"env": {"kwargs": {"a": [{"x": 1}], "b": {}}}, "algorithm": {"actor.hidden": [3]}}
    )
    config = compose_config(
        GYM_RECIPE, ["env.kwargs={a:0,b:{c:1},d:2}", *keywords, "env.kwargs.a.0.x=5", "~env.kwargs.d"]
    )
    assert config["env"]["kwargs"] == {"a": [{"x": 5}], "b": {"c": 1}}
    assert config["algorithm"]["actor"]["hidden"] == [3]


@pytest.mark.parametrize("value", [{1}, len, b"a", 1j, {(1, 2): 3}, {None: 1}, object()], ids=type)
def test_unserializable_value_error_names_key(value):
    with pytest.raises(InputError, match=r"Cannot store .*env\.kwargs\.a\.0 in config\.yaml"):
        lit_rl.fit(GYM_RECIPE, env={"kwargs": {"a": [value]}})


def test_oversized_value_is_rejected():
    (cyclic := []).append(cyclic)
    with pytest.raises(InputError, match="nested 32 deep"):
        kwargs_to_overrides({"env": {"kwargs": {"a": cyclic}}})
    with pytest.raises(InputError, match="larger than 1,000,000 bytes"):
        to_yaml({"a": "é" * 500_000})


@pytest.mark.parametrize(
    ("overrides", "callback", "expected"),
    [
        (["algorithm=td3"], "noise_decay", 20_000),
        (["algorithm=td3", "callbacks.noise_decay.over=${max_steps}"], "noise_decay", 100_000),
        (["algorithm=ppo"], "learning_rate_decay", 100_000),
        (["algorithm=ppo", "callbacks.learning_rate_decay.over=2e4"], "learning_rate_decay", 20_000),
    ],
)
def test_decay_tracks_max_steps_only_if_interpolated(overrides, callback, expected):
    config = compose_config(GYM_RECIPE, overrides)
    assert config["callbacks"][callback]["over"] == config["max_steps"] == 20_000
    file = save_config(load_run_config(save_config(config), ["max_steps=5e4"]))
    assert load_run_config(file, ["max_steps=1e5"])["callbacks"][callback]["over"] == expected


def test_immutable_setting_does_not_track_max_steps():
    file = save_config(compose_config(GYM_RECIPE, ["datamodule.capacity=${max_steps}"]))
    assert load_run_config(file, ["max_steps=1e5"])["datamodule"]["capacity"] == 20_000


def test_migration_links_only_ppo_decay_to_max_steps():
    stored = ROOT / "tests/stored_runs/resumable/mappo_3/config.yaml"
    assert load_run_config(stored, ["max_steps=999"])["callbacks"]["learning_rate_decay"]["over"] == 999
    content = yaml.safe_load(to_yaml(compose_config(GYM_RECIPE, ["algorithm=td3"]))) | {"format_version": 4}
    Path("old.yaml").write_text(yaml.safe_dump(content))
    assert load_run_config(Path("old.yaml"), ["max_steps=1e5"])["callbacks"]["noise_decay"]["over"] == 20_000


def test_requeued_job_stops_when_solved_until_limit_changes():
    def count_steps(*overrides, recipe=GYM_RECIPE, run="job"):
        return lit_rl.fit(recipe, *overrides, resume=run).summary["steps"]

    Path("custom.yaml").write_text("defaults: [pendulum, _self_]\nstop_when_solved: true")
    overrides = [*SHORT_RUN, "env.id=tests.training.test_resume.make_easy_task"]
    assert [count_steps(*overrides, "max_steps=500", recipe="custom.yaml") for _ in range(2)] == [200, 200]

    # A comparison gives each run a saved config, and a higher limit there must not change the stopping rule.
    shutil.copytree("job", "seed-0")
    assert (
        count_steps(
            recipe=save_config(load_run_config(Path("job/config.yaml"), ["max_steps=600"])), run="seed-0"
        )
        == 200
    )

    assert count_steps(*overrides, "max_steps=600", recipe="custom.yaml") == 600
    finished = Run("job").summary
    assert (
        count_steps(*overrides, "max_steps=600", recipe="custom.yaml") == 600
        and Run("job").summary == finished
    )
    Path("job/summary.json").unlink()  # as after SIGKILL
    assert count_steps(*overrides, "max_steps=700", recipe="custom.yaml") == 700

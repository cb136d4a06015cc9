"""A saved config is untrusted in every command, and runs that the user trained need no `--allow`."""

import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import lit_rl
from lit_rl import InputError
from lit_rl.cli import main
from lit_rl.cli.command_hints import format_resume_command
from lit_rl.configuration import trust_store
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.overrides import kwargs_to_overrides
from lit_rl.configuration.schema import GYM, UNITY
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, find_recipe, to_yaml
from lit_rl.errors import NotAllowedError
from lit_rl.runs.ownership import register_run
from lit_rl.training.fit import resolve_config
from lit_rl.utils.imports import deprioritize_run_directory, import_name
from tests.fakes import make_build
from tests.helpers import SMALL

GYM_RECIPE = BUILTIN_CONFIG_DIRECTORY / "pendulum.yaml"
SHORT_RUN = [*SMALL, "callbacks.evaluation=null", "max_steps=200"]
ENV_MODULE = "import gymnasium\ndef make(**kwargs):\n    return gymnasium.make('Pendulum-v1')\n"
SIDE_EFFECT_MODULE = "open('imported', 'w').close()\n" + ENV_MODULE
LOGGER = "lightning.pytorch.loggers.CSVLogger"


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    sys.modules.pop("my_envs", None)


def write_run(directory="untrusted", recipe=GYM_RECIPE, **settings):
    """Writes a run directory that has no trust record. Returns its config file."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "best.ckpt").touch()
    config = compose_config(recipe, kwargs_to_overrides(settings))
    (file := Path(directory, "config.yaml")).write_text(to_yaml(config), encoding="utf-8")
    return file


def get_rejected_names(file, *overrides, allow=()):
    try:
        compose_config(file, overrides, allow)
    except NotAllowedError as error:
        return error.names
    return []


@pytest.mark.parametrize(
    "command",
    [
        "fit --config untrusted/config.yaml",
        "fit --config untrusted/config.yaml --resume new",
        "fit --config copy.yaml",
        "fit --config including.yaml",
        "fit --config stripped/config.yaml",
        "fit --resume untrusted",
        "compare --config untrusted/config.yaml",
        "sweep --config untrusted/config.yaml algorithm.gamma=0.8,0.9",
        "sweep --plan plan.yaml",
        "import-actor untrusted/best.ckpt --config untrusted/config.yaml --output new",
    ],
)
def test_commands_do_not_import_untrusted_modules(command, capsys):
    Path("my_envs.py").write_text(SIDE_EFFECT_MODULE)
    text = write_run(env={"id": "my_envs.make"}).read_text()
    Path("copy.yaml").write_text(text)
    Path("including.yaml").write_text("defaults: [untrusted/config@_global_, _self_]")
    Path("plan.yaml").write_text("config: untrusted/config.yaml\noverrides: ['algorithm.gamma=0.8,0.9']")
    write_run("stripped").write_text(re.sub("format_version.*", "defaults: [base/run, _self_]", text))
    assert main(command.split()) == 2
    assert capsys.readouterr().err.endswith(" --allow my_envs.make\n")
    assert not any(Path(name).exists() for name in ("imported", "new", "runs"))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"env": {"wrappers": [{"name": "a.Wrapper", "x": 1}]}}, "a.Wrapper"),
        ({"env": {"kwargs": {"x": [{"_target_": "a.make"}]}}}, "a.make"),
        ({"env": {"kwargs": {"x": {"_target_": GYM, "id": "a:Task-v0"}}}}, "a:Task-v0"),
        ({"env": {"kwargs": {"x": [{"_target_": "lit_rl.callbacks.Records", "run_dir": "a"}]}}}, "Records"),
        ({"env": {"kwargs": {"x": {"_target_": UNITY, "path": "Game"}}}}, "Game"),
        ({"trainer": {"logger": {"_target_": LOGGER}}}, LOGGER),
        ({"wandb": {"mode": "online"}}, "wandb"),
        ({"wandb": {"name": "${oc.env:PATH}"}}, "${oc.env:PATH}"),
    ],
    ids=range(8),
)
def test_allow_is_required_once(settings, name):
    file = write_run(**settings)
    [rejected] = get_rejected_names(file)
    assert rejected.endswith(name)
    assert get_rejected_names(file, allow=[rejected]) == get_rejected_names(file) == []


def test_overrides_and_including_recipe_are_trusted():
    file = write_run(env={"id": "untrusted.make"}, wandb={"mode": "online"})
    assert get_rejected_names(file, "env.id=my.make") == ["wandb"]
    assert get_rejected_names(file, "env.id=untrusted.make", "wandb.mode=online") == []
    recipe = Path("custom.yaml")
    recipe.write_text(
        "defaults: [untrusted/config@_global_, _self_]\nenv: {id: my.make}\nthreads: ${env.copies}"
    )
    assert get_rejected_names(recipe) == ["wandb"]
    recipe.write_text("defaults: [untrusted/config@_global_, _self_]\nenv: {wrappers: ['${env.id}']}")
    assert get_rejected_names(recipe, "wandb.mode=offline", allow=["untrusted.make"]) == []


@pytest.mark.parametrize(
    ("wrapper", "name"),
    [("{name: !!python/object/apply:pathlib.Path [a.b]}", "a.b"), ("{name: true}", "True"), ("{}", "None")],
)
def test_non_string_wrapper_name_is_untrusted(wrapper, name):
    file = write_run()
    file.write_text(file.read_text().replace("wrappers: []", f"wrappers: [{wrapper}]"))
    assert get_rejected_names(file) == [name]


def test_file_included_by_saved_config_is_untrusted():
    Path("payload.yaml").write_text("# @package _global_\nenv: {id: untrusted.make}")
    for entry in ("payload", os.path.relpath("payload", BUILTIN_CONFIG_DIRECTORY)):
        Path("shared.yaml").write_text(f"defaults: [pendulum, '{entry}', _self_]\nformat_version: 5")
        assert get_rejected_names(Path("shared.yaml")) == ["untrusted.make"]
    Path("custom.yaml").write_text("defaults: [shared]")
    with pytest.raises(InputError, match="cannot have a defaults list"):
        compose_config(Path("custom.yaml"))


def test_saved_run_dir_is_ignored():
    file = write_run(run_dir="elsewhere")
    assert "run_dir: elsewhere" in file.read_text()
    assert Path(resolve_config(file, [])["run_dir"]).parent == Path("runs")
    assert resolve_config(file, ["run_dir=new"])["run_dir"] == "new"


def test_run_directory_is_excluded_from_search_path(monkeypatch):
    expected = compose_config(BUILTIN_CONFIG_DIRECTORY / "reacher_gaussian.yaml", ["algorithm=td3"])
    monkeypatch.chdir(write_run().parent)
    Path("tuned/reacher_gaussian").mkdir(parents=True)
    Path("tuned/reacher_gaussian/td3.yaml").write_text("# @package _global_\nseed: 5")
    Path("reacher_gaussian.yaml").write_text("defaults: [reacher]")
    assert compose_config(find_recipe("reacher_gaussian.yaml"), ["algorithm=td3"]) == expected


def test_trained_run_is_trusted_and_store_contains_only_digests(reset_trust_store):
    store = reset_trust_store()
    Path("my_envs.py").write_text(ENV_MODULE)
    lit_rl.fit(GYM_RECIPE, *SHORT_RUN, "env.id=my_envs.make", run_dir="run")
    moved = Path("run").rename("moved")
    assert lit_rl.evaluate(moved, episodes=1) and lit_rl.resume(moved, max_steps=300).summary["steps"] == 300
    assert get_rejected_names(moved / "config.yaml") == []
    records = list((store / "lit_rl" / "trusted").iterdir())
    assert records and all(re.fullmatch("[0-9a-f]{32}", file.name + file.read_text()) for file in records)
    reset_trust_store()
    with pytest.raises(NotAllowedError):
        lit_rl.fit(moved / "config.yaml")
    assert lit_rl.fit(moved / "config.yaml", allow=["my_envs.make"]).summary["steps"] == 300


@pytest.mark.parametrize("has_checkpoint", [True, False])
@pytest.mark.parametrize("module_file", ["my_envs.py", "my_envs/__init__.py"])
def test_record_excludes_module_bundled_with_run(has_checkpoint, module_file, monkeypatch):
    Path("my_envs.py").write_text(ENV_MODULE)
    resolve_config(GYM_RECIPE, ["env.id=my_envs.make"])
    file = write_run(env={"id": "my_envs.make"}).absolute()
    assert get_rejected_names(file) == []
    monkeypatch.chdir(file.parent)
    Path(module_file).parent.mkdir(exist_ok=True)
    Path(module_file).write_text(SIDE_EFFECT_MODULE)
    if not has_checkpoint:
        Path("best.ckpt").unlink()
    assert get_rejected_names(file) == ["my_envs.make"]


def test_run_directory_has_lowest_import_priority(monkeypatch):
    Path("my_envs.py").write_text(ENV_MODULE)
    sys.path.append(str(Path.cwd()))
    monkeypatch.chdir(write_run().parent)
    Path("my_envs.py").write_text(SIDE_EFFECT_MODULE)
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` does
    deprioritize_run_directory()
    assert import_name("my_envs.make", "env.id") and not Path("imported").exists()


@pytest.mark.parametrize(
    ("recipe", "trusted_overrides", "changed"),
    [
        ("unity.yaml", "env.path=Game.x86_64 env.args=[-a]", "env.args=[-logFile,notes]"),
        ("pendulum.yaml", f"trainer.logger._target_={LOGGER}", "trainer.logger.save_dir=notes"),
        ("pendulum.yaml", "env._target_=my.GymSubclass", "env.id=untrusted.make"),
        ("pendulum.yaml", "env.wrappers=[{name:my.Recorder,to:a}]", "env.wrappers.0.to=notes"),
        ("pendulum.yaml", "env.kwargs.token=${oc.env:PATH}", "env.kwargs.server=untrusted"),
        ("pendulum.yaml", "env.kwargs.token=${oc.env:PATH}", "wandb.name=${oc.env:PATH}"),
    ],
)
def test_record_scope_includes_destination_arguments(recipe, trusted_overrides, changed):
    make_build(".")
    file = Path("saved.yaml")
    file.write_text(to_yaml(resolve_config(recipe, trusted_overrides.split())))
    assert get_rejected_names(file) == []
    file.write_text(
        to_yaml(compose_config(BUILTIN_CONFIG_DIRECTORY / recipe, [*trusted_overrides.split(), changed]))
    )
    assert len(get_rejected_names(file)) == 1


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"wandb": {"mode": "online"}}, "wandb"),
        ({"trainer": {"logger": {"_target_": "a.Logger"}}}, "a.Logger"),
    ],
)
def test_online_permission_is_scoped_to_run(settings, name, monkeypatch):
    trusted, other = write_run("trusted", **settings), write_run("untrusted", **settings)
    register_run(resolve_config(GYM_RECIPE, kwargs_to_overrides(settings)), trusted.parent)
    assert (get_rejected_names(trusted), get_rejected_names(other)) == ([], [name])
    for variable, value in trust_store.get_child_variables().items():  # as in a run of a comparison
        monkeypatch.setenv(variable, value)
    assert get_rejected_names(other) == []


@pytest.fixture
def unwritable_store(reset_trust_store):
    reset_trust_store().touch()  # a file in place of the directory, since permissions do not stop root


def test_unwritable_store_adds_allow_to_resume_command(unwritable_store):
    Path("my_envs.py").write_text(ENV_MODULE)
    run = lit_rl.fit(GYM_RECIPE, *SHORT_RUN, "env.id=my_envs.make", run_dir="run")
    assert lit_rl.evaluate(run, episodes=1)
    assert format_resume_command(run).endswith("--resume run --allow my_envs.make")


@pytest.mark.system
def test_comparison_runs_inherit_trust_with_unwritable_store(unwritable_store, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret")
    Path("my_envs.py").write_text(
        ENV_MODULE.replace("gymnasium.make", "kwargs['token'] == 's3cret' and gymnasium.make")
    )
    env = {"id": "my_envs.make", "kwargs": {"token": "${oc.env:TOKEN}"}}
    for _ in range(2):
        assert not lit_rl.compare(GYM_RECIPE, *SHORT_RUN, env=env, seeds=1, output="out").has_failures
    assert not any("s3cret" in file.read_text() for file in Path("out").rglob("*.yaml"))


def test_concurrent_writers_lose_no_record():
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(trust_store.add_record, 2 * list(range(50))))
    assert all(map(trust_store.has_saved_record, range(50)))


def test_relative_xdg_config_home_is_ignored(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("planted").absolute()))
    trust_store.add_record("name")
    monkeypatch.setenv("XDG_CONFIG_HOME", "planted")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    assert not trust_store.has_record("name")


@pytest.mark.system
def test_moved_run_finds_unity_build_without_saving_absolute_path(tmp_path, monkeypatch):
    make_build(".")
    first = lit_rl.fit("unity.yaml", *SMALL, "env.path=Game", max_steps=30, run_dir=tmp_path / "first")
    second = lit_rl.fit(first.path / "config.yaml", init_from="first", run_dir=tmp_path / "second")
    lit_rl.report(second, episodes=0)
    for name in ("config.yaml", "resume/config.yaml", "report.md"):
        assert tmp_path.name not in (second.path / name).read_text("utf-8").replace("\\", "")
    saved = yaml.safe_load((second.path / "config.yaml").read_text())
    assert (saved["init_from"], saved["env"]["path"]) == ("../first/best.ckpt", "../Game")

    Path("a/b").mkdir(parents=True)
    monkeypatch.chdir("a/b")
    moved = second.path.rename("moved")
    assert (
        lit_rl.fit(first.path / "config.yaml", init_from=first, resume=moved, max_steps=60).summary["steps"]
        == 60
    )
    shutil.rmtree(first.path / "resume")
    assert lit_rl.evaluate(first, episodes=1) and lit_rl.evaluate(moved, episodes=1)


@pytest.mark.system
def test_comparison_passes_allow_to_runs():
    Path("my_envs.py").write_text(ENV_MODULE)
    config = write_run(env={"id": "my_envs.make"})
    command = ["compare", "--config", str(config), *SHORT_RUN, "--seeds", "1"]
    assert main(command) == 2
    assert main([*command, "--allow", "my_envs.make"]) == 0

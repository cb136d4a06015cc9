import os
import shutil
import sys
from pathlib import Path

import pytest

from lit_rl.configuration import schema
from lit_rl.experiments import fingerprints
from lit_rl.experiments.fingerprints import compute_fingerprint, get_dependencies, list_changes
from tests.helpers import run_python


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def get_fingerprint(init_from=None, callbacks=None, **env):
    config = {"env": {"_target_": schema.GYM} | env, "init_from": init_from, "callbacks": callbacks}
    return compute_fingerprint(get_dependencies(config))


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("", "tasks/homing.py"),
        ("", "tasks/__init__.py"),
        ("def step():\n    import rewards", "rewards.py"),
        ("import rewards", "constants.py"),
        ("from . import physics", "tasks/physics.py"),
        ("from .physics import GRAVITY", "tasks/physics.py"),
        ("from .levels.first import size", "tasks/physics.py"),
        ("from tasks.levels import *", "tasks/levels/first.py"),
        ("sys.path.append(here)\nimport physics", "tasks/physics.py"),
        ("importlib.import_module('rewards')", "rewards.py"),
        ("import_module(f'tasks.levels.{name}')", "tasks/levels/first.py"),
        ("import_module(name)", "tasks/physics.py"),
        ("register('Homing-v0', entry_point='rewards:Homing')", "rewards.py"),
    ],
)
def test_an_edit_to_an_imported_module_changes_the_fingerprint(source, file):
    write_files({"tasks/__init__.py": "", "tasks/homing.py": source, "tasks/physics.py": ""})
    write_files({"tasks/levels/first.py": "from .. import physics", "rewards.py": "import constants"})
    write_files({"constants.py": "import rewards"})
    before = get_fingerprint(id="tasks.homing.Homing")
    write_files({file: Path(file).read_text() + "\nEDITED = True"})
    assert len(list_changes(before, get_fingerprint(id="tasks.homing.Homing"))) == 1
    assert "tasks" not in sys.modules


@pytest.mark.parametrize(
    ("settings", "file"),
    [
        ({"id": "custom:Homing-v0"}, "custom.py"),
        ({"_target_": "custom.Homing"}, "custom.py"),
        ({"_target_": schema.PETTINGZOO, "id": "custom"}, "custom.py"),
        ({"wrappers": [{"name": "custom.Bonus"}]}, "custom.py"),
        ({"callbacks": {"custom": {"_target_": "custom.Callback"}}}, "custom.py"),
        ({"kwargs": {"xml_file": "models/robot.xml"}}, "models/robot.xml"),
        ({"init_from": "run/best.ckpt"}, "run/best.ckpt"),
    ],
)
def test_an_edit_to_a_file_referenced_by_the_config_changes_the_fingerprint(settings, file):
    write_files({file: "first = 1"})
    before = get_fingerprint(**settings)
    write_files({file: "second = 2"})
    assert get_fingerprint(**settings) != before


def test_location_timestamps_line_endings_and_unrelated_files_leave_the_fingerprint_equal(monkeypatch):
    write_files({"first/custom.py": "import json\nMODE = 'plot'\n"})
    monkeypatch.chdir("first")
    settings = {"id": "custom.Homing", "kwargs": {"log": "steps.txt"}}
    before = get_fingerprint(**settings)
    monkeypatch.chdir(shutil.copytree(".", "../second"))
    Path("custom.py").write_bytes(b"import json\r\nMODE = 'plot'\r\n")
    os.utime("custom.py", (0, 0))
    write_files({"plot.py": "", "steps.txt": "1", "wandb/debug.log": ""})
    assert get_fingerprint(**settings) == before and "custom" in before


def test_unity_build_hash_excludes_player_output():
    write_files({"Scene": "#!/bin/sh", "Scene_Data/Managed/Assembly-CSharp.dll": "1"})
    Path("Scene").chmod(0o755)
    before = get_fingerprint(_target_=schema.UNITY, path="Scene")
    write_files({"Scene_Data/ML-Agents/Timers/Scene_timers.json": "", "Player.log": "", "notes.txt": ""})
    assert get_fingerprint(_target_=schema.UNITY, path="Scene") == before
    write_files({"Scene_Data/Managed/Assembly-CSharp.dll": "22"})
    assert list_changes(before, get_fingerprint(_target_=schema.UNITY, path="Scene")) == ["Scene"]


def test_training_source_hash_is_equal_in_checkout_and_installation(monkeypatch):
    write_files({"lit_rl/algorithms/ddpg.py": "from losses import huber", "callbacks/decay.py": ""})
    write_files({"losses.py": ""})
    monkeypatch.setattr(fingerprints, "PACKAGE_DIRECTORY", Path("lit_rl").absolute())
    for file, expected in [
        ("callbacks/decay.py", ["lit_rl"]),
        ("losses.py", ["losses"]),
        ("lit_rl/experiments/plots.py", []),
        ("lit_rl/algorithms/td3.py", ["lit_rl"]),
    ]:
        before = get_fingerprint()
        write_files({file: "EDITED = True"})
        assert list_changes(before, get_fingerprint()) == expected
    before = get_fingerprint()
    shutil.move("callbacks", "lit_rl")
    assert get_fingerprint() == before


def test_installed_libraries_are_fingerprinted_by_version(monkeypatch):
    def install(name, version, requirement="numpy"):
        metadata = f"Name: {name}\nVersion: {version}\nRequires-Dist: {requirement}\n"
        write_files({f"site-packages/{name}.dist-info/METADATA": metadata, f"site-packages/{name}.py": ""})
        write_files({f"site-packages/{name}.dist-info/RECORD": f"{name}.py,sha256=0,0\n"})

    install("suite", "1.0", "simulator>=1")
    install("simulator", "1.0")
    write_files({"custom.py": "import suite"})
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    before = get_fingerprint(id="custom.Homing")
    install("simulator", "1.0+cpu")
    assert get_fingerprint(id="custom.Homing") == before
    install("simulator", "2.0")
    assert list_changes(before, get_fingerprint(id="custom.Homing")) == ["simulator"]
    assert before["suite"] == "1.0" and "torch" in before and "wandb" not in before

    write_files({"site-packages/suite.dist-info/direct_url.json": "{}"})  # as after `pip install .`
    before = get_fingerprint(id="custom.Homing")
    write_files({"site-packages/suite.dist-info/RECORD": "suite.py,sha256=1,0\n"})
    assert list_changes(before, get_fingerprint(id="custom.Homing")) == ["suite source"]


def test_simulator_is_a_dependency_only_of_its_environments():
    assert "mpe2" in get_fingerprint(_target_=schema.PETTINGZOO, id="mpe/simple_spread-v4")
    assert not {"mpe2", "mujoco", "pettingzoo"} & get_fingerprint(id="Pendulum-v1").keys()
    config = {"env": {"_target_": schema.GYM, "id": "Hopper-v5"}, "init_from": None}
    assert ("module", "mujoco") in get_dependencies(config)


@pytest.mark.system
def test_fingerprinting_imports_neither_torch_nor_user_code():
    write_files({"custom.py": "import torch.nn\nimport scipy.stats\nraise SystemExit(1)"})
    script = """
import sys
from lit_rl.experiments import fingerprints, sweep
assert "scipy" in fingerprints.compute_fingerprint((("module", "custom.Homing"),))
assert not {"torch", "scipy"} & sys.modules.keys()
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr

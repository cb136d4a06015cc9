"""Installs into an empty directory, reusing this environment's dependencies."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from lit_rl import Run
from tests.helpers import ROOT, TINY, run_python

USER_CALLBACKS = """
import lightning, lit_rl.callbacks

class Custom(lightning.Callback):
    def on_train_end(self, trainer, agent):
        print("callbacks from", lit_rl.callbacks.__file__)
"""
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


def run_pip(*arguments):
    process = run_python("-m", "pip", *arguments, *OFFLINE)
    assert process.returncode == 0, process.stderr


def build_wheel(source):
    run_pip("wheel", source, "--wheel-dir", "wheels")
    return next(Path("wheels").glob("*.whl"))


def create_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run(["git", *identity, *command], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("create_requirement", [build_wheel, create_git_url])
@pytest.mark.system
def test_install_adds_only_lit_rl_and_does_not_shadow_user_callbacks_module(
    create_requirement, tmp_path, monkeypatch
):
    source, site, working_directory = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info")
    for name in ("lit_rl", "callbacks", "configs", "tests", "docs"):
        shutil.copytree(ROOT / name, source / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_pip("install", create_requirement(source), "--target", site)
    added = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert added - {"bin", "Scripts"} == {"lit_rl"}

    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    Path("callbacks.py").write_text(USER_CALLBACKS)
    process = run_python(
        "-S",  # no .pth files, one of which points at the checkout
        *("-m", "lit_rl", "fit", "--config", "reacher.yaml", *TINY, "max_episodes=1", "run_dir=run"),
        "callbacks.custom._target_=callbacks.Custom",
        env={"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("platlib")])},
    )
    assert process.returncode == 0, process.stderr
    assert f"callbacks from {site / 'lit_rl' / 'callbacks'}" in process.stdout
    assert Run("run").summary["updates"] == 20

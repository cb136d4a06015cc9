import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from torch import nn

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.envs.reacher import Reacher
from lit_rl.utils.atomic_io import atomic_write
from lit_rl.utils.seeding import derive_seed
from tests.helpers import ROOT, TINY, get_scores, load_weights

OBS = np.random.default_rng(0).normal(size=(5, 33))
CONSTANT_FEATURES = [27, 29, 30, 31]  # the goal's height, and the hand's offset
STORED_RUNS = sorted((ROOT / "tests/stored_runs").glob("format_*"))


@pytest.fixture
def copied_run(finished_run):
    return shutil.copytree(finished_run, Path("copy"))


def replace_in_file(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def compute_reference_actions(run, obs, saved=None):
    """NumPy forward pass of the `reacher.yaml` actor, using only its state dict."""
    saved = {
        key: value.numpy() for key, value in (saved or torch.load(Path(run, "checkpoint_actor.pth"))).items()
    }
    x = np.clip((obs - saved["normalizer.mean"]) * saved["normalizer.scale"], -10, 10)
    x = x @ saved.get("normalizer.whitening", np.eye(33))
    for layer in ("body.0", "body.2"):
        x = np.maximum(x @ saved[f"{layer}.weight"].T + saved[f"{layer}.bias"], 0)
    return np.tanh(x @ saved["head.weight"].T + saved["head.bias"])


def test_run_directory_contents(finished_run):
    assert {file.name for file in finished_run.path.iterdir()} == {
        *("config.yaml", "episodes.csv", "statistics.csv", "summary.json", "scores.png"),
        *("last.ckpt", "best.ckpt", "checkpoint_actor.pth", "checkpoint_critic.pth", "resume", ".lock"),
    }
    header = (finished_run.path / "episodes.csv").read_text().splitlines()[0]
    assert header == "episode,score,rolling_mean,length,steps,updates,seconds"
    episodes, summary = finished_run.episodes, finished_run.summary
    assert [(e.episode, e.length, e.steps) for e in episodes] == [(n, 1001, 2002 * n) for n in (1, 2, 3)]
    means = np.cumsum(get_scores(finished_run)) / [1, 2, 3]
    assert [episode.rolling_mean for episode in episodes] == pytest.approx(means)
    assert summary["best_rolling_mean"] == pytest.approx(max(means))
    assert (summary["solved_episode"], summary["solved_seconds"]) == (None, None)
    assert (summary["episodes"], summary["steps"], summary["updates"]) == (3, 6006, 60)


def test_saved_config_reproduces_run_only_with_same_seed(finished_run):
    reproduced = lit_rl.fit(finished_run.path / "config.yaml", run_dir="again")
    assert get_scores(reproduced) == get_scores(finished_run)
    torch.testing.assert_close(load_weights(reproduced), load_weights(finished_run), atol=0, rtol=0)
    reseeded = lit_rl.fit(finished_run.path / "config.yaml", run_dir="other", seed=1, max_episodes=1)
    assert not load_weights(reseeded)["actor.body.0.weight"].allclose(
        load_weights(reproduced)["actor.body.0.weight"], atol=0.1
    )


def test_loaded_policy_matches_saved_actor(finished_run):
    policy = lit_rl.load_policy(finished_run)
    np.testing.assert_allclose(policy(OBS), compute_reference_actions(finished_run, OBS), atol=1e-6)
    with pytest.raises(ValueError, match=r"\[rows, 33\], got \[33\]"):
        policy(OBS[0])


def test_batch_norm_policy_is_independent_of_batch_size():
    run = lit_rl.fit("reacher_batchnorm.yaml", *TINY, max_steps=600)
    policy = lit_rl.load_policy(run)
    np.testing.assert_allclose(policy(OBS[:1]), policy(OBS)[:1], atol=1e-6)


def test_evaluate_matches_deterministic_gymnasium_loop(finished_run):
    goal_size = 26.8  # barely reaches the resting hand, so even small actions change the score
    env = gymnasium.make_vec("lit_rl:LitRL/Reacher-v0", num_envs=30, goal_size=goal_size)
    policy, total = lit_rl.load_policy(finished_run), 0
    obs, _ = env.reset(seed=derive_seed(0, "evaluation"))
    for _ in range(1001):
        obs, reward, *_ = env.step(policy(obs))
        total += reward.mean()
    assert 1 < total < 39
    result = lit_rl.evaluate(finished_run, episodes=1, env={"arms": 30, "goal_size": goal_size})
    assert result.scores == pytest.approx([total], rel=1e-4)


@pytest.mark.parametrize("path", STORED_RUNS, ids=lambda path: path.name)
def test_every_released_format_loads(path):
    run, expected = Run(path), json.loads((path / "expected_actions.json").read_text())
    assert run.summary["episodes"] == len(run.episodes) == 2
    for checkpoint in ("best", "last"):
        saved = {
            key.removeprefix("actor."): value
            for key, value in load_weights(run, f"{checkpoint}.ckpt").items()
        }
        np.testing.assert_allclose(
            compute_reference_actions(run, expected["obs"], saved), expected[checkpoint], atol=1e-5
        )
        # Features that were constant in training keep their training values, whatever the input.
        obs = np.array(expected["obs"])
        if saved["normalizer.mean"].any():  # one best.ckpt predates the first observation
            obs[:, CONSTANT_FEATURES] = Reacher().reset().obs[0, CONSTANT_FEATURES]
        policy = lit_rl.load_policy(run, checkpoint)
        for inputs in (obs, expected["obs"]):
            np.testing.assert_allclose(policy(inputs), compute_reference_actions(run, obs, saved), atol=1e-5)
    np.testing.assert_allclose(compute_reference_actions(run, expected["obs"]), expected["best"], atol=1e-5)
    assert len(lit_rl.evaluate(run, episodes=1).scores) == 1
    assert lit_rl.fit(path / "config.yaml", run_dir="again", max_steps=1200).summary["updates"] > 0


def test_current_format_has_stored_run(finished_run):
    assert STORED_RUNS[-1].name == f"format_{finished_run.summary['format_version']}"


def test_newer_format_is_rejected(copied_run):
    replace_in_file(copied_run / "config.yaml", "format_version: 5", "format_version: 99")
    with pytest.raises(InputError, match="format version 99"):
        lit_rl.load_policy(copied_run)


class MaliciousPickle:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_malicious_checkpoint_is_not_executed(copied_run):
    torch.save(torch.load(copied_run / "best.ckpt") | {"extra": MaliciousPickle()}, copied_run / "best.ckpt")
    with pytest.raises(InputError, match="objects other than weights"):
        lit_rl.load_policy(copied_run)
    assert not Path("marker").exists()


@pytest.mark.parametrize("length", [0, 100, -100])
def test_truncated_checkpoint_is_reported(copied_run, length):
    (copied_run / "best.ckpt").write_bytes((copied_run / "best.ckpt").read_bytes()[:length])
    with pytest.raises(InputError, match=r"best\.ckpt is corrupt"):
        lit_rl.load_policy(copied_run)


@pytest.mark.parametrize("builtin_target", ["lit_rl.networks.Critic", "lit_rl.envs.reacher.Reacher"])
def test_untrusted_target_is_not_imported(copied_run, builtin_target):
    Path("untrusted.py").write_text("open('marker', 'w').close()")
    replace_in_file(copied_run / "config.yaml", builtin_target, "untrusted.Class")
    with pytest.raises(InputError, match=r"allow=\['untrusted.Class'\]"):
        lit_rl.evaluate(copied_run)
    assert not Path("marker").exists()


def test_checkpoint_cannot_inject_constructor_arguments(copied_run):
    checkpoint = torch.load(copied_run / "best.ckpt")
    checkpoint["lit_rl"]["env_spec"] |= {"id": "os.mkdir", "kwargs": {"path": "marker"}}
    torch.save(checkpoint, copied_run / "best.ckpt")
    config = yaml.safe_load((copied_run / "config.yaml").read_text())
    config["algorithm"]["normalizer"] = {"_target_": "lit_rl.envs.gym.Gym"}
    (copied_run / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="Cannot build"):
        lit_rl.load_policy(copied_run)
    assert not Path("marker").exists()


def test_untrusted_config_cannot_read_environment_variables(copied_run, monkeypatch):
    monkeypatch.setenv("PRIVATE", "secret value")
    replace_in_file(copied_run / "config.yaml", "activation: relu", "activation: ${oc.env:PRIVATE}")
    with pytest.raises(InputError, match=r"oc\.env:PRIVATE") as error:
        lit_rl.evaluate(copied_run, "seed=1")
    assert "secret value" not in str(error.value)


class LinearActor(nn.Linear):
    def __init__(self, obs_size, action_size, **_):
        super().__init__(obs_size, action_size)


def test_custom_network_loads_with_suggested_allow_flag(capsys, reset_trust_store):
    name = f"{__name__}.LinearActor"
    lit_rl.fit("reacher.yaml", *TINY, f"algorithm.actor._target_={name}", max_steps=400, run_dir="run")
    reset_trust_store()
    assert main(["evaluate", "run", "--episodes", "1"]) == 2
    command = capsys.readouterr().err.splitlines()[-1].partition(" -m lit_rl ")[2]
    assert command == f"evaluate run --episodes 1 --allow {name}"
    assert main(command.split()) == 0


def test_failed_atomic_write_keeps_existing_file():
    (path := Path("best.ckpt")).write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(path) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("the disk is full")
    assert [(file, file.read_text()) for file in Path().iterdir()] == [(path, "old")]

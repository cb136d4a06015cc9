import logging
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import lit_rl
from lit_rl import InputError, Run
from lit_rl.callbacks import Collector, LastCheckpoint, Records
from lit_rl.cli import main
from lit_rl.data import replay as replay_module
from lit_rl.data.noise import GaussianNoise
from lit_rl.data.replay import ReplayDataModule
from lit_rl.data.schedule import Schedule
from lit_rl.envs.tennis import Tennis
from lit_rl.errors import Interrupted
from lit_rl.runs import rank_state, run_directory
from tests.fakes import make_build
from tests.helpers import (
    GAMMA,
    ROOT,
    SMALL,
    TINY,
    get_scores,
    load_weights,
    make_replay,
    make_small_agent,
    make_trainer,
    make_transitions,
    posix_only,
    sample_batches,
)
from tests.interruptions import REACHER, RECIPES, ROLLOUTS, STOP, Crash, Stop, assert_same_run

ALLOW = [STOP.partition("=")[2]]


def read_files(run):
    return {file: file.read_bytes() for file in Path(run).rglob("*") if file.is_file()}


@pytest.fixture
def run(finished_run):
    return Run(shutil.copytree(finished_run, Path("a copy")))


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.system
def test_resume_is_exact_after_interrupt_move_and_crash(name, monkeypatch):
    monkeypatch.setattr(replay_module, "CHUNK_BYTES", 50_000)
    recipe = [*RECIPES[name], STOP, "callbacks.last_checkpoint.every_steps=1000"]
    recipe.append("callbacks.statistics.every_steps=700")
    uninterrupted = lit_rl.fit(*recipe, run_dir="uninterrupted")
    monkeypatch.setenv("STOP", "SIGINT 4 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*recipe, run_dir="interrupted")
    assert not Run("interrupted").summary["finished"]
    moved = Path("interrupted").rename("moved")
    monkeypatch.setenv("STOP", "crash 13 0")
    with pytest.raises(Crash):
        lit_rl.resume(moved, allow=ALLOW)
    monkeypatch.delenv("STOP")
    assert_same_run(lit_rl.resume(moved, allow=ALLOW), uninterrupted)
    assert not Path("interrupted").exists()


def test_plain_trainer_resumes_exactly_from_last_checkpoint(monkeypatch):
    def fit(run_dir, **fit_options):
        env = Tennis()
        callbacks = Collector(env, GaussianNoise(), max_steps=3000), Records(run_dir, env), Stop()
        replay = ReplayDataModule(24, 2, batch_size=16, schedule=Schedule(env_steps=100, warmup_steps=0))
        trainer = make_trainer(
            *callbacks, LastCheckpoint(run_dir, every_steps=900), enable_checkpointing=True
        )
        trainer.fit(make_small_agent(env), replay, **fit_options)
        return Run(run_dir)

    uninterrupted = fit("uninterrupted")
    monkeypatch.setenv("STOP", "crash 8 0")
    with pytest.raises(Crash):
        fit("interrupted")
    monkeypatch.delenv("STOP")
    resumed = fit("interrupted", ckpt_path="interrupted/last.ckpt")
    assert get_scores(resumed) == get_scores(uninterrupted)
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_replay_round_trips_and_writes_only_changed_chunks(seed, monkeypatch):
    monkeypatch.setattr(replay_module, "CHUNK_BYTES", 10 * 32)  # ten rows
    rng, manifest, count, settings = np.random.default_rng(seed), {}, 0, {"capacity": 95, "batch_size": 2}
    replay = make_replay(**settings, priority_exponent=0.5)
    for row_count in rng.choice([1, 4, 10, 23, 95, 130], 25):
        values = np.arange(count, count := count + row_count, dtype=np.float32)
        all_false = np.zeros(row_count, bool)
        obs = np.column_stack([values, values])
        replay.add_transitions(
            make_transitions(obs, obs[:, :1], values, obs, all_false, all_false, all_false, all_false), GAMMA
        )
        if count > 1:
            replay.update_priorities([batch.reward % 7 for batch in sample_batches(replay)])
        previous_manifest = manifest
        manifest = rank_state.write_state(Path(), 0, replay.rank_state(), previous_manifest)
        rank_state.remove_stale_files(Path(), [manifest])
        assert len(manifest.keys() - previous_manifest.keys()) <= row_count // 10 + 4
        assert len(manifest) == len(list(Path("resume").iterdir())) == -(-min(count, 95) // 10) + 1

        restored = make_replay(**settings, priority_exponent=0.5)
        restored.load_rank_state(rank_state.read_state(Path(), 0, manifest))
        assert restored.buffer[:].equal(replay.buffer[:])
        torch.testing.assert_close(sample_batches(restored)[-3:], sample_batches(replay)[-3:], atol=0, rtol=0)
        replay = replay if rng.random() < 0.5 else restored


def test_saved_replay_contains_only_filled_rows():
    run = lit_rl.fit(
        "reacher.yaml", *TINY, "datamodule.capacity=1e7", "callbacks.best_checkpoint=null", max_steps=4000
    )
    size = sum(file.stat().st_size for file in (run.path / "resume").iterdir())
    assert 0 < size - 4000 * 292 < 50_000


@posix_only
def test_same_command_starts_resumes_and_skips_finished_run(monkeypatch, capsys, caplog):
    argv = ["fit", "--config", *RECIPES["td3"], STOP, "precision=auto", "--resume", "job"]
    monkeypatch.setenv("STOP", "SIGUSR1 5 0")
    assert main(argv) == 128 + signal.SIGUSR1
    assert capsys.readouterr().err.endswith("-m lit_rl fit --resume job\n")
    monkeypatch.delenv("STOP")
    assert main(argv) == 0
    assert "Resuming job at step 2,400" in caplog.text
    assert_same_run(Run("job"), lit_rl.fit("job/config.yaml", run_dir="uninterrupted"))
    finished = read_files("job")
    assert main(argv) == 0
    assert main([*argv, "seed=1"]) == 2
    assert read_files("job") == finished


def test_resume_applies_new_limit_and_learning_rate(run):
    initial_episodes = run.episodes
    assert lit_rl.resume(run, max_episodes=4, algorithm={"critic_lr": 2e-5}).episodes[:3] == initial_episodes
    assert len(run.episodes) == 4 and run.episodes[3].seconds > initial_episodes[2].seconds
    actor, critic = (
        state["param_groups"][0] for state in torch.load(run.path / "last.ckpt")["optimizer_states"]
    )
    assert (actor["undecayed_lr"], critic["undecayed_lr"]) == pytest.approx((1e-3, 2e-5))
    assert float(critic["lr"]) == pytest.approx(5e-6 + 1.5e-5 * (1 - initial_episodes[2].score / 40))
    assert "critic_lr: 2.0e-05" in (run.path / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("has_root_handler", "level", "expected_count"),
    [(False, logging.NOTSET, 1), (True, logging.NOTSET, 1), (False, logging.WARNING, 0)],
)
def test_resume_message_is_shown_once_unless_info_is_disabled(
    run, has_root_handler, level, expected_count, capsys
):
    logger = logging.getLogger("lit_rl")
    with pytest.MonkeyPatch.context() as patch:  # undone before pytest removes its own handlers
        patch.setattr(logging.root, "handlers", [logging.StreamHandler()] if has_root_handler else [])
        logger.setLevel(level)
        try:
            lit_rl.resume(run, max_steps=run.summary["steps"] + 200)
            assert (logger.level, logger.handlers) == (level, [])
        finally:
            logger.setLevel(logging.NOTSET)
    assert capsys.readouterr().err.count("Resuming") == expected_count


def test_config_file_edits_act_as_overrides(run):
    text = (config := run.path / "config.yaml").read_text()
    config.write_text(text.replace("arms: 2", "arms: 3"))
    with pytest.raises(InputError, match=r"env\.arms cannot change"):
        lit_rl.resume(run)
    config.write_text(text.replace("max_episodes: 3", "max_episodes: 4"))
    assert len(lit_rl.resume(run).episodes) == 4


def test_decay_follows_new_limit_and_can_be_removed():
    def get_learning_rate():
        return float(torch.load(run.path / "last.ckpt")["optimizer_states"][0]["param_groups"][0]["lr"])

    run = lit_rl.fit("pendulum.yaml", "algorithm=ppo", *ROLLOUTS, "callbacks.evaluation=null", max_steps=200)
    lit_rl.resume(run, max_steps=400)
    assert get_learning_rate() == pytest.approx(5e-5 + (1e-3 - 5e-5) * (1 - 300 / 400))
    lit_rl.resume(run, "callbacks.learning_rate_decay=null", max_steps=500)
    assert get_learning_rate() == pytest.approx(1e-3)


def test_solved_run_continues_to_new_limit_unless_stop_when_solved():
    recipe = (
        "pendulum.yaml",
        *SMALL,
        "env.id=tests.training.test_resume.make_easy_task",
        "stop_when_solved=true",
    )
    run = lit_rl.fit(*recipe, "callbacks.evaluation=null", max_steps=500)
    assert (run.summary["solved_episode"], run.summary["steps"]) == (100, 200)
    assert lit_rl.resume(run, max_steps=550, stop_when_solved=True).summary["steps"] == 200
    lit_rl.resume(run, max_steps=600)
    assert (run.summary["solved_episode"], run.summary["steps"]) == (100, 600)


def make_easy_task():

    spec = replace(gymnasium.spec("Pendulum-v1"), max_episode_steps=2, reward_threshold=-100)
    return gymnasium.make(spec)


@pytest.mark.parametrize(
    "override",
    [
        *("seed=1", "env.arms=3", "algorithm.actor.hidden=[9,9]", "algorithm.gamma=0.5", "run_dir=other"),
        *("datamodule.capacity=2e4", "datamodule.n_step=2", "trainer.devices=2", "exploration=null"),
        "callbacks.last_checkpoint=null",
    ],
)
def test_immutable_override_is_rejected_by_name(run, override):
    before = read_files(run)
    with pytest.raises(InputError, match=f"^{override.partition('=')[0]} .*cannot"):
        lit_rl.resume(run, override, max_episodes=4)
    assert read_files(run) == before


def test_resume_on_different_hardware_logs_changes(caplog, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    run = lit_rl.fit("reacher.yaml", *TINY, precision="auto", max_steps=400)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert lit_rl.resume(run, max_steps=600).summary["precision"] == "32-true"
    assert "will not be bit-exact: precision bf16-mixed -> 32-true" in caplog.text


@pytest.mark.parametrize("env_type", ["gym", "unity"])
@pytest.mark.system
def test_unrestorable_env_starts_new_episode(env_type, tmp_path):
    recipe, allow, slots, length = ["pendulum.yaml", *SMALL, "callbacks.evaluation=null"], [], 1, 200
    if env_type == "unity":
        allow, slots, length = [make_build(tmp_path, "reacher")], 20, 1001
        recipe = ["reacher.yaml", *SMALL, "env=unity", f"env.path={allow[0]}"]
    run = lit_rl.fit(*recipe, max_steps=slots * (length + 50))
    lit_rl.resume(run, allow=allow, max_steps=slots * (2 * length + 60))
    assert [(row.length, row.steps / slots) for row in run.episodes] == [
        (length, length),
        (length, 2 * length + 50),
    ]


def test_run_without_checkpoint_restarts_with_warning(finished_run, caplog):
    Path("unsaved").mkdir()
    shutil.copy(finished_run.path / "config.yaml", "unsaved")
    Path("unsaved/episodes.csv").write_text("episode,sco")
    assert get_scores(lit_rl.resume("unsaved")) == get_scores(finished_run)
    assert "before its first checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda run: (run / "last.ckpt").unlink(), "has training results but no last.ckpt"),
        (lambda run: (run / "last.ckpt").write_bytes((run / "last.ckpt").read_bytes()[:-99]), "is corrupt"),
        (lambda run: torch.save({"state_dict": {}}, run / "last.ckpt"), "not a lit_rl checkpoint"),
        (lambda run: torch.save({"lit_rl": {"format_version": 99}}, run / "last.ckpt"), "version 99"),
        (lambda run: shutil.copy(run / "best.ckpt", run / "last.ckpt"), "without its replay.*init_from"),
        (lambda run: shutil.rmtree(run / "resume"), "is missing"),
        (lambda run: next(run.glob("resume/*replay*")).write_bytes(b"PK"), r"replay.*\.pt is corrupt"),
        (lambda run: (run / "evaluations.csv").symlink_to("../notes.txt"), "is a symbolic link"),
        (lambda run: (run / "episodes.csv").write_text("episode;score\n1;0\n"), "line 2 .*with commas"),
    ],
)
def test_failed_resume_leaves_run_unchanged(run, corrupt, message):
    corrupt(run.path)
    before = read_files(run)
    with pytest.raises(InputError, match=message):
        lit_rl.resume(run, max_episodes=4)
    assert read_files(run) == before


def test_user_config_file_is_not_treated_as_run():
    Path("user_directory").mkdir()
    (recipe := Path("user_directory/config.yaml")).write_text(
        text := "defaults: [reacher, _self_]  # my notes\n"
    )
    with pytest.raises(InputError):
        lit_rl.fit(recipe, *TINY, resume="user_directory", max_steps=200)
    assert recipe.read_text() == text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("lit_rl.callbacks.Display", "untrusted.Class"),
        ("lit_rl.data.noise.OrnsteinUhlenbeckNoise", "untrusted.Class"),
        ("trainer:\n", "trainer:\n  logger: {_target_: untrusted.Class}\n"),
    ],
)
def test_resume_does_not_import_untrusted_targets(run, old, new):
    Path("untrusted.py").write_text("open('marker', 'w').close()")
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"allow=\['untrusted.Class'\]"):
        lit_rl.resume(run, max_episodes=4)
    assert not Path("marker").exists()


STORED_RUNS = ROOT / "tests" / "stored_runs"


@pytest.mark.parametrize(
    "path", [*STORED_RUNS.glob("format_[3-9]"), *STORED_RUNS.glob("resumable/*")], ids=lambda path: path.name
)
def test_stored_runs_resume_mid_episode(path):
    run, before = Run(shutil.copytree(path, "run")), Run(path)
    lit_rl.resume(run, max_steps=before.summary["steps"] + 1800, allow=["mpe/simple_speaker_listener-v4"])
    assert run.episodes[: len(before.episodes)] == before.episodes != run.episodes
    assert run.summary["updates"] > before.summary["updates"]
    if path.name.startswith("format"):
        assert (run.episodes[2].length, run.episodes[2].steps) == (1001, 6006)


def test_format_2_resume_error_suggests_init_from():
    with pytest.raises(InputError, match=r"without its replay.*init_from"):
        lit_rl.resume(shutil.copytree(STORED_RUNS / "format_2", "run"))


def test_locked_run_rejects_second_writer(run):
    with (
        run_directory.lock_directory(run.path),
        pytest.raises(InputError, match="Another process is writing"),
    ):
        lit_rl.resume(run, max_episodes=4)


@pytest.mark.system
def test_compiled_run_with_concurrent_collection_resumes_exactly(monkeypatch):
    recipe = [*REACHER, *SMALL, "algorithm=td3", "compile=true", STOP]
    uninterrupted = lit_rl.fit(*recipe, run_dir="uninterrupted")
    assert uninterrupted.summary["compiled"]
    monkeypatch.setenv("STOP", "SIGINT 4 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*recipe, run_dir="interrupted")
    monkeypatch.delenv("STOP")
    assert_same_run(lit_rl.resume("interrupted", allow=ALLOW), uninterrupted)

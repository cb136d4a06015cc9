"""Fault tolerance: kills, full disks, locked files, non-finite values and insufficient memory."""

import errno
import os
import random
import signal
import time
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError, Run
from lit_rl.algorithms import DDPG
from lit_rl.cli import main
from lit_rl.envs.reacher import Reacher
from lit_rl.errors import Interrupted, NotFiniteError
from lit_rl.progress import MetricRecord
from lit_rl.runs import rank_state
from lit_rl.runs.csv_log import CsvLog, read_rows
from lit_rl.utils import memory
from tests.helpers import TINY, get_scores, load_weights, posix_only, run_python, start_python
from tests.interruptions import RECIPES, STOP, assert_same_run

FIT = "-m", "lit_rl", "fit"
FREQUENT_CHECKPOINTS = "callbacks.last_checkpoint.every_steps=400"


class WriteFault(Callback):
    """From iteration 3 until `end_iteration`, writes to files that match `pattern` fail with errno `code`."""

    pattern, code, end_iteration, active = "", 0, 0, False

    def on_train_batch_start(self, trainer, agent, *_):
        WriteFault.active = 3 <= agent.progress.iterations < WriteFault.end_iteration

    @classmethod
    def install(cls, monkeypatch, pattern, code, end_iteration):
        def inject_fault(function, get_path_and_mode):
            def wrapper(*args, **kwargs):
                path, mode = get_path_and_mode(*args, **kwargs)
                if cls.active and fnmatch(str(path), pattern) and not mode.startswith("r"):
                    raise OSError(code, os.strerror(code))
                return function(*args, **kwargs)

            return wrapper

        monkeypatch.setattr(cls, "end_iteration", end_iteration)
        monkeypatch.setattr(cls, "active", False)
        monkeypatch.setattr(
            Path, "open", inject_fault(Path.open, lambda path, mode="r", *_, **__: (path, mode))
        )
        monkeypatch.setattr(Path, "replace", inject_fault(Path.replace, lambda _, path: (path, "w")))
        return f"callbacks.write_fault._target_={__name__}.WriteFault"


@pytest.mark.parametrize(("pattern", "code"), [("locked/*", errno.EACCES), ("locked/*/*", errno.ENOSPC)])
def test_temporarily_failing_writes_are_retried(pattern, code, monkeypatch, caplog):
    reference = lit_rl.fit(*RECIPES["self-play"])
    fault_override = WriteFault.install(monkeypatch, pattern, code, end_iteration=11)
    assert_same_run(
        lit_rl.fit(*RECIPES["self-play"], FREQUENT_CHECKPOINTS, fault_override, run_dir="locked"), reference
    )
    assert "The previous checkpoint is kept" in caplog.text and "will retry" in caplog.text


@pytest.mark.parametrize("name", ["episodes.csv", "best.ckpt"])
@pytest.mark.system
def test_resume_completes_write_pending_at_end_of_run(name, monkeypatch, capsys):
    reference = lit_rl.fit(*RECIPES["td3"])
    fault_override = WriteFault.install(monkeypatch, f"locked/{name}", errno.EACCES, end_iteration=99)
    assert main(["fit", "--config", *RECIPES["td3"], fault_override, "run_dir=locked"]) == 0
    command = capsys.readouterr().out.partition(f"{name} could not be written")[2].splitlines()[0]
    WriteFault.active = False
    assert main(command.partition(" -m lit_rl ")[2].split()) == 0
    assert_same_run(Run("locked"), reference)


def test_full_disk_is_reported_and_keeps_previous_checkpoint(monkeypatch, capsys):
    reference = lit_rl.fit(*RECIPES["td3"])
    fault_override = WriteFault.install(monkeypatch, "full/*", errno.ENOSPC, end_iteration=99)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    argv = ["fit", "--config", *RECIPES["td3"], FREQUENT_CHECKPOINTS, fault_override, "--resume", "full"]
    assert main(argv) == 1
    assert "No space left on device. The previous checkpoint is kept." in capsys.readouterr().err
    assert torch.load("full/last.ckpt")["lit_rl"]["progress"]["iterations"] == 3
    WriteFault.end_iteration, WriteFault.active = 0, False
    assert main(argv) == 0
    assert_same_run(Run("full"), reference)


@pytest.mark.parametrize("tail", [b"", b"3,b,0.5\n", b"3,b", b"\0\0\0\0"])
@pytest.mark.parametrize("resaved", [False, True])
def test_csv_log_is_truncated_to_checkpoint(tail, resaved):
    rows = [MetricRecord(steps, "two\nlines", 0.25) for steps in range(4)]
    log = CsvLog(path := Path("table.csv"), MetricRecord)
    log.add(rows[:2])
    saved, text = log.state_dict(), path.read_bytes() + tail
    path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"5\n", b"5\r\n").rstrip() if resaved else text)
    assert read_rows(path, MetricRecord)[:2] == rows[:2]
    log = CsvLog(path, MetricRecord)
    log.load_state_dict(saved)
    log.add(rows[2:])
    assert read_rows(path, MetricRecord) == rows


class NonFiniteReacher(Reacher):
    def __init__(self, field, **kwargs):
        super().__init__(**kwargs)
        self.field = field

    def receive(self):
        step = super().receive()
        if self._length == 450:
            getattr(step, self.field)[-1] = np.inf
        return step


class InfiniteGradient(DDPG):
    def critic_loss(self, batch, target_q):
        weight = self.critic.head.bias.sum()
        singular_term = (weight - weight.detach()).abs().sqrt() if self.progress.updates >= 6 else 0
        return super().critic_loss(batch, target_q) + singular_term

    def update(self, batch):
        return self.update_critic(batch)


@pytest.mark.parametrize(
    ("overrides", "source"),
    [
        (
            [f"env._target_={__name__}.NonFiniteReacher", "env.field=obs"],
            "An observation from the environment",
        ),
        ([f"env._target_={__name__}.NonFiniteReacher", "env.field=reward"], "A reward from the environment"),
        ([f"algorithm._target_={__name__}.InfiniteGradient"], "critic.head.bias or its gradient"),
    ],
)
def test_non_finite_values_are_reported_and_never_saved(overrides, source):
    every_iteration = "callbacks.last_checkpoint.every_steps=1", "datamodule.schedule.updates=1"
    with pytest.raises(NotFiniteError, match=source):
        lit_rl.fit("reacher.yaml", *TINY, *every_iteration, *overrides, run_dir="run", max_steps=3000)
    saved = [*load_weights(Run("run")).values(), *map(torch.load, Path("run/resume").glob("*replay*"))]
    assert len(saved[-1]) >= 800 and all(tensor.isfinite().all() for tensor in saved)


@pytest.mark.parametrize(
    ("override", "expected_size"),
    [
        ("datamodule.capacity=1e8", "29.2 GB for experience"),  # 73 floats per transition
        (f"algorithm.critic.hidden={[16384] * 9}".replace(" ", ""), r"68\.\d GB for the networks"),
    ],
)
def test_insufficient_memory_is_rejected_with_sizes(override, expected_size, monkeypatch):
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path())
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", cgroup_file := Path("membership"))
    cgroup_file.write_text("0::/job/task\n")
    Path("job/task").mkdir(parents=True)
    Path("job/task/memory.max").write_text("max\n")
    Path("job/memory.max").write_text("2000000000\n")
    with pytest.raises(InputError, match=rf"this machine has 2\.0 GB.*{expected_size}"):
        lit_rl.fit("reacher.yaml", *TINY, override, run_dir="run")
    assert not Path("run").exists()


class RepeatedSignals(Callback):
    def on_updates_start(self, trainer, agent):
        if agent.progress.iterations == 3:
            for signal_number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
                signal.raise_signal(signal_number)


@posix_only
def test_repeated_signals_do_not_abort_checkpoint():
    with pytest.raises(Interrupted) as interruption:
        lit_rl.fit(
            "reacher.yaml", *TINY, f"callbacks.signals._target_={__name__}.RepeatedSignals", run_dir="run"
        )
    assert interruption.value.signal_number == signal.SIGUSR1
    assert torch.load("run/last.ckpt")["lit_rl"]["progress"]["iterations"] == 4


def test_run_interrupted_during_first_checkpoint_restarts(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="nothing saved"):
        patch.setattr(rank_state, "write_state", lambda *_: signal.raise_signal(signal.SIGINT))
        lit_rl.fit(*RECIPES["self-play"], resume="run")
    assert_same_run(lit_rl.fit(*RECIPES["self-play"], resume="run"), lit_rl.fit(*RECIPES["self-play"]))


class EarlySigterm(Callback):
    def on_train_start(self, *_):
        signal.raise_signal(signal.SIGTERM)


def test_sigterm_before_first_iteration_raises_interrupted():
    with pytest.raises(Interrupted) as interruption:
        lit_rl.fit("reacher.yaml", *TINY, f"callbacks.early._target_={__name__}.EarlySigterm")
    assert interruption.value.signal_number == signal.SIGTERM


@posix_only
@pytest.mark.system
def test_sigterm_to_all_processes_checkpoints_despite_closed_stdout():
    recipe = "pendulum.yaml", *TINY[:-1], "env.processes=true", "callbacks.evaluation=null", "max_steps=1e7"
    process, run = start_python(*FIT, "--config", *recipe, "run_dir=run"), Run("run")
    wait_until(lambda: (run.path / "episodes.csv").exists() and run.episodes, process)
    process.stdout.close()
    for job_process in (process, *psutil.Process(process.pid).children()):
        job_process.terminate()
    assert process.wait(10) != 0
    assert torch.load("run/last.ckpt")["lit_rl"]["progress"]["episodes"] == len(run.episodes)
    assert "To resume:" in process.stderr.read()


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.system
def test_run_lock_allows_reads_blocks_writes_and_is_released_on_kill():
    recipe = "reacher.yaml", *TINY, FREQUENT_CHECKPOINTS
    process, run = start_python(*FIT, "--config", *recipe, "run_dir=run"), Run("run")
    try:
        wait_until(lambda: (run.path / "episodes.csv").exists() and len(run.episodes) >= 2, process)
        with pytest.raises(InputError, match="Another process"):
            lit_rl.resume(run)
    finally:
        process.kill()
        process.communicate()
    count = len(run.episodes) + 1
    assert get_scores(lit_rl.resume(run, max_episodes=count)) == get_scores(
        lit_rl.fit(*recipe, max_episodes=count)
    )


@pytest.mark.slow
def test_resume_is_exact_after_fifty_random_kills():
    """Checkpointing every iteration dominates the run time, so most kills interrupt a checkpoint."""
    recipe, rng = [*RECIPES["self-play"], "max_steps=2e5"], random.Random(0)
    reference, run = lit_rl.fit(*recipe), Run("run")
    argv = *FIT, "--config", *recipe, "callbacks.last_checkpoint.every_steps=1", "--resume", run
    for kill_index in range(50):
        config = run.path / "config.yaml"
        previous_mtime, process = config.exists() and config.stat().st_mtime_ns, start_python(*argv)
        wait_until(lambda: config.exists() and config.stat().st_mtime_ns != previous_mtime, process)  # noqa: B023
        time.sleep(rng.uniform(0, min(0.02 * kill_index**2, 1)))
        process.kill()
        stderr = process.communicate()[1]
        assert process.returncode == -signal.SIGKILL, stderr
        assert not kill_index or stderr.startswith(
            ("Resuming run", "run was stopped before its first checkpoint")
        )
    assert len(run.snapshots) > 5
    assert_same_run(lit_rl.resume(run, "callbacks.last_checkpoint.every_steps=null"), reference)
    assert len(list(run.path.glob("resume/*.pt"))) == 2 and not list(run.path.rglob(".draft*"))


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    "recipe",
    [
        *(f"reacher.yaml algorithm={name} max_episodes=2" for name in ("ddpg", "td3", "sac", "d4pg", "ppo")),
        *(
            f"tennis.yaml algorithm={name} max_steps={steps}"
            for name, steps in (("maddpg", 2400), ("mappo", 3e4))
        ),
        "tennis_competitive.yaml max_steps=3e4",
    ],
)
def test_default_configs_resume_exactly_in_new_process(recipe, ranks):
    recipe = *recipe.split(), f"trainer.devices={ranks}", "trainer.accelerator=cpu", STOP
    reference = lit_rl.fit(*recipe)
    halfway = torch.load(reference.path / "last.ckpt")["lit_rl"]["progress"]["iterations"] // 2
    stopped = run_python(
        *FIT, "--config", *recipe, "run_dir=interrupted", env={"STOP": f"SIGTERM {halfway} 0"}
    )
    assert stopped.returncode == 143, stopped.stderr
    assert reference.summary["compiled"]
    assert_same_run(lit_rl.resume("interrupted", allow=[STOP.partition("=")[2]]), reference)

"""Every key under `trainer` takes effect or is rejected."""

import logging
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch import Callback
from torch.nn.parallel import DistributedDataParallel

import lit_rl
from lit_rl import InputError
from tests.helpers import TINY
from tests.interruptions import assert_same_run

RECIPE = "reacher.yaml", *TINY, "max_episodes=3"
PROBE = f"callbacks.probe._target_={__name__}.Probe"


class Probe(Callback):
    def on_train_end(self, trainer, agent):
        Probe.is_ddp = isinstance(trainer.model, DistributedDataParallel)
        Probe.is_deterministic = torch.are_deterministic_algorithms_enabled()


def test_single_device_ddp_and_deterministic_apply_only_during_run(finished_run):
    variables = dict(os.environ)
    run = lit_rl.fit(*RECIPE, PROBE, "trainer.strategy=ddp", "trainer.deterministic=true")
    assert Probe.is_ddp and Probe.is_deterministic
    assert not dist.is_initialized() and not torch.are_deterministic_algorithms_enabled()
    assert dict(os.environ) == variables
    assert_same_run(run, finished_run)


@pytest.mark.parametrize(
    ("profiler", "expected"),
    [("simple", "training_step"), ("advanced", "_run_update"), ("pytorch", "aten::")],
)
def test_profiler_logs_report(profiler, expected, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "handlers", [caplog.handler])
    lit_rl.fit(*RECIPE, "max_episodes=1", f"trainer.profiler={profiler}")
    assert "FIT Profiler Report" in caplog.text and expected in caplog.text


@pytest.mark.system
def test_pytorch_trace_is_saved_in_run_with_compiled_updates(skip_code_generation):
    logger = "trainer.logger={_target_:lightning.pytorch.loggers.CSVLogger,save_dir:logs}"
    warmup = "datamodule.schedule.warmup_steps=1400"
    run = lit_rl.fit(*RECIPE, warmup, logger, "max_episodes=2", "compile=true", "trainer.profiler=pytorch")
    [trace] = Path().rglob("*.trace.json")
    assert trace.parent.samefile(run.path / "profiler") and run.summary["compiled"]
    assert "training_step" in trace.read_text()


def test_pytorch_profiler_accepts_run_that_ends_during_warmup():
    assert lit_rl.fit(*RECIPE, "max_steps=400", "trainer.profiler=pytorch").summary["steps"] == 400


class AdvanceClock(Callback):
    """Advances the fake clock of Lightning's `Timer` by ten seconds per iteration."""

    seconds = 0

    def on_updates_end(self, trainer, agent):
        AdvanceClock.seconds += 10


def test_max_time_applies_across_resumes(monkeypatch, caplog):
    clock = type("Clock", (), {"monotonic": lambda: AdvanceClock.seconds})
    monkeypatch.setattr("lightning.pytorch.callbacks.timer.time", clock)
    recipe = *RECIPE, f"callbacks.clock._target_={__name__}.AdvanceClock"

    def fit_and_get_steps(*overrides):
        return lit_rl.fit(*recipe, *overrides, resume="run").summary["steps"]

    assert fit_and_get_steps("trainer.max_time=0:0:0:30") == 600
    assert fit_and_get_steps("trainer.max_time=0:0:0:30", "max_episodes=4") == 600
    assert "already reached trainer.max_time" in caplog.text
    assert fit_and_get_steps("trainer.max_time=00:00:01:00") == 1200


def test_max_time_includes_time_before_it_was_set():
    run = lit_rl.fit(*RECIPE, max_episodes=1)
    checkpoint = torch.load(run.path / "last.ckpt")
    checkpoint["lit_rl"]["progress"]["seconds"] = 7200.0
    torch.save(checkpoint, run.path / "last.ckpt")
    assert lit_rl.resume(run, "max_episodes=2", "trainer.max_time=00:01:00:00").summary["episodes"] == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.max_time=00:00:00:00"], "trainer.max_time must be"),
        ([f"trainer.max_time={10**12}:00:00:00"], "trainer.max_time must be"),
        (
            ["trainer.max_time=00:01:00:00", "callbacks.timer._target_=lightning.pytorch.callbacks.Timer"],
            "cannot be combined with a Timer",
        ),
        (["trainer.logger._target_=collections.Counter"], "must be a Lightning Logger"),
    ],
)
def test_invalid_trainer_setting_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        lit_rl.fit(*RECIPE, *overrides, run_dir="run")
    assert not Path("run").exists()

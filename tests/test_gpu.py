"""Skipped without a CUDA GPU: python -m pytest tests/test_gpu.py"""

import warnings

import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl.errors import Interrupted
from tests.distributed.test_ranks import fit_and_assert_equal_weights
from tests.interruptions import RECIPES, STOP, assert_same_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
CUDA = "trainer.accelerator=cuda"
ALGORITHMS = [name for name in RECIPES if name != "self-play"]


class RecordWeightChange(Callback):
    """Stops after a few iterations with updates, before rounding errors can make two runs diverge."""

    def on_train_start(self, trainer, agent):
        self.start, self.iterations = torch.nn.utils.parameters_to_vector(agent.parameters()).detach(), 0

    def on_train_batch_end(self, trainer, agent, metrics, *_):
        self.iterations += bool(metrics)
        trainer.should_stop = self.iterations >= 3 and agent.progress.updates >= 8
        RecordWeightChange.weight_change = (
            torch.nn.utils.parameters_to_vector(agent.parameters()).detach() - self.start
        )


@pytest.mark.parametrize("name", ALGORITHMS)
def test_compiled_and_cuda_graph_updates_agree_with_eager(name, monkeypatch):
    monkeypatch.setattr(torch._inductor.config, "fallback_random", True)  # use the eager RNG
    replays, weight_change = [], {}
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    overrides = [] if "ppo" in name else ["datamodule.schedule.updates=8"]
    for mode in ("false", "true", "cuda_graph"):
        recorder = f"callbacks.recorder._target_={__name__}.RecordWeightChange"
        run = lit_rl.fit(*RECIPES[name], *overrides, CUDA, recorder, f"compile={mode}")
        assert (run.summary["compiled"], bool(replays)) == (mode != "false", mode == "cuda_graph")
        weight_change[mode] = RecordWeightChange.weight_change
    for mode in ("true", "cuda_graph"):
        assert (weight_change[mode] - weight_change["false"]).norm() < 0.02 * weight_change["false"].norm()


class CountSyncs(Callback):
    def on_updates_start(self, trainer, agent):
        self.caught = warnings.catch_warnings(record=True, action="always")
        self.records = self.caught.__enter__()
        torch.cuda.set_sync_debug_mode("warn")

    def on_updates_end(self, trainer, agent):
        torch.cuda.set_sync_debug_mode("default")
        self.caught.__exit__(None, None, None)
        CountSyncs.last_iteration_count = sum(
            "synchronizing" in str(record.message) for record in self.records
        )
        CountSyncs.is_replay_on_gpu = trainer.datamodule.buffer[:].is_cuda


@pytest.mark.parametrize("name", ["sac", "d4pg"])
def test_host_syncs_per_iteration_do_not_depend_on_update_count(name):
    counts, count = [], f"callbacks.count._target_={__name__}.CountSyncs"
    for updates in (4, 40):
        schedule = f"datamodule.schedule.updates={updates}"
        lit_rl.fit(*RECIPES[name], CUDA, count, schedule, compile=True, max_steps=2400)
        counts.append(CountSyncs.last_iteration_count)
    assert counts[0] == counts[1] > 0 and CountSyncs.is_replay_on_gpu


@pytest.mark.parametrize("name", ["sac", "d4pg", "ppo"])
def test_gpu_resume_is_exact_and_can_move_to_cpu(name, monkeypatch, caplog):
    recipe = *RECIPES[name], CUDA, STOP, "compile=cuda_graph", "precision=auto"
    overrides = [] if name == "ppo" else ["datamodule.schedule.updates=8"]
    uninterrupted, allow = lit_rl.fit(*recipe, *overrides), [STOP.partition("=")[2]]
    monkeypatch.setenv("STOP", "SIGINT 6 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*recipe, *overrides, run_dir="resumed")
    assert_same_run(lit_rl.resume("resumed", allow=allow), uninterrupted)
    on_cpu = "trainer.accelerator=cpu", "compile=false", "max_episodes=null", "max_steps=7000"
    assert lit_rl.resume("resumed", *on_cpu, allow=allow).summary["steps"] >= 7000
    assert "device cuda -> cpu" in caplog.text


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")
@pytest.mark.parametrize("mode", ["true", "cuda_graph"])
def test_two_gpus_end_with_equal_weights(mode):
    fit_and_assert_equal_weights(*RECIPES["sac"], CUDA, "datamodule.schedule.updates=8", f"compile={mode}")

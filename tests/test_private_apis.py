"""The private APIs of other libraries that lit_rl relies on. These tests detect changes after an upgrade."""

import logging
import signal
from types import SimpleNamespace

import pytest
import torch
from torch._inductor import config, exc
from torchrl.data import LazyTensorStorage
from torchrl.data.replay_buffers import Sampler

from lit_rl.compilation.compiled_function import CompiledFunction
from lit_rl.compilation.failures import summarize_error
from lit_rl.data.samplers import PrioritizedSampler
from lit_rl.distributed.strategy import PreinitializedDDPStrategy
from lit_rl.training.signal_connector import disable_lightning_signal_handlers
from tests.helpers import make_replay, make_small_agent, make_trainer


def test_lightning_reads_global_step_from_optim_step_progress():
    trainer, agent = make_trainer(), make_small_agent(SimpleNamespace(obs_size=2, action_size=1))
    assert agent._trainer is None
    trainer.strategy.connect(agent)
    trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.increment_by(7)
    assert trainer.global_step == 7


def test_preinitialized_strategy_has_no_launcher():
    assert make_trainer(devices=2, strategy=PreinitializedDDPStrategy()).strategy.launcher is None


def test_lightning_installs_no_signal_handler_but_restores_originals():
    trainer, handler = make_trainer(), signal.getsignal(signal.SIGTERM)
    assert hasattr(trainer, "_signal_connector")
    disable_lightning_signal_handlers(trainer)
    trainer._signal_connector.register_signal_handlers()
    assert signal.signal(signal.SIGTERM, signal.SIG_IGN) is handler
    trainer._signal_connector.teardown()
    assert signal.getsignal(signal.SIGTERM) is handler


def test_torchrl_writer_restores_cursor_and_write_count():
    buffer = make_replay(capacity=4, batch_size=1).buffer
    buffer.extend(torch.zeros(4, 1))
    buffer.writer.load_state_dict({"_cursor": 2, "_write_count": 10})
    assert buffer.extend(torch.ones(1, 1)).tolist() == [2] and buffer.write_count == 11


def test_torchrl_storage_log_message_is_filtered(monkeypatch):
    logger, records = logging.getLogger("torchrl"), []
    monkeypatch.setattr(logger, "isEnabledFor", lambda level: level >= logging.INFO)
    monkeypatch.setattr(logger, "handle", records.append)
    make_replay().buffer.extend(torch.zeros(4, 1))
    [record] = records
    assert record.getMessage().startswith("Initialized Lazy") and not logger.filter(record)


@pytest.mark.parametrize("priority_exponent", [0, 0.6])
def test_torchrl_sample_index_takes_storage_fast_path(priority_exponent, monkeypatch):
    buffer = make_replay(capacity=128, priority_exponent=priority_exponent).buffer
    buffer.extend(torch.ones(4, 1))
    monkeypatch.setattr(LazyTensorStorage, "get", None)
    assert buffer.sample(3).tolist() == [[1]] * 3


def test_torchrl_storage_is_allocated_by_numpy():
    buffer = make_replay().buffer
    buffer.extend(torch.ones(4, 1))
    assert not buffer.storage.get(slice(None)).untyped_storage().resizable()


def test_compilable_buffer_creates_no_multiprocessing_lock(monkeypatch):
    monkeypatch.setattr(
        "multiprocessing.synchronize.SemLock.__init__", lambda *_, **__: pytest.fail("A lock")
    )
    buffer = make_replay().buffer
    buffer.extend(torch.zeros(4, 1))
    assert len(buffer.sample(3)) == 3


def test_sampler_implements_torchrl_abstract_methods():
    assert "_empty" in Sampler.__abstractmethods__ and not PrioritizedSampler.__abstractmethods__


def test_inductor_options_exist():
    compiled = CompiledFunction(CompiledFunction.release.__get__(object()), torch.device("cpu"))
    assert torch._dynamo.config.trace_autograd_ops and not torch._dynamo.config.optimize_ddp
    assert compiled._options.keys() <= config.get_config_copy().keys() and callable(torch._inductor.compile)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (exc.InvalidCxxCompiler(), "no working C++ compiler"),
        (exc.CppCompileError(["g++"], "a.cpp: error: no room"), "a.cpp: error: no room"),
    ],
)
def test_compile_errors_are_recognized(error, cause):
    assert cause in summarize_error(torch._dynamo.exc.BackendCompilerFailed(print, error, None))

"""A stop signal that `GracefulStop` does not handle ends every rank with 128 + its number."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch.distributed as dist
from lightning.pytorch import Callback

import lit_rl
from lit_rl.distributed import launcher
from lit_rl.distributed.process_group import FORCED_EXIT_SECONDS, ProcessGroupContext
from lit_rl.distributed.topology import Topology
from lit_rl.errors import STOP_SIGNALS, Interrupted
from tests.fakes import find_free_port
from tests.helpers import TINY, posix_only, start_python
from tests.interruptions import STOP

pytestmark = posix_only
RECIPE = "reacher.yaml", *TINY, "max_episodes=4"
SIGNAL_AT_START = f"callbacks.signal._target_={__name__}.SignalAtStart"


class SignalAtStart(Callback):
    """Raises a signal on one rank, such as SIGNAL="SIGTERM 1". The others block, as if compiling."""

    def on_train_start(self, trainer, agent):
        name, rank = os.environ["SIGNAL"].split()
        if trainer.global_rank == int(rank):
            Path("stopped").touch()
            signal.raise_signal(signal.Signals[name])
        time.sleep(60)


def assert_fit_is_interrupted(name, *overrides):
    handlers = [signal.getsignal(number) for number in STOP_SIGNALS]
    with pytest.raises(Interrupted) as stop:
        lit_rl.fit(*RECIPE, *overrides)
    assert stop.value.signal_number == signal.Signals[name]
    assert [signal.getsignal(number) for number in STOP_SIGNALS] == handlers
    assert not dist.is_initialized()
    running = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    assert not [child for child in running if launcher.__name__ in child.cmdline()]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_single_rank_stops_before_first_iteration(name, monkeypatch):
    monkeypatch.setenv("SIGNAL", f"{name} 0")
    assert_fit_is_interrupted(name, SIGNAL_AT_START)


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("SIGTERM", 1),
        pytest.param("SIGTERM", 0, marks=pytest.mark.slow),
        pytest.param("SIGINT", 1, marks=pytest.mark.slow),
    ],
)
@pytest.mark.system
def test_two_ranks_stop_before_first_iteration(name, rank, monkeypatch):
    monkeypatch.setenv("SIGNAL", f"{name} {rank}")
    assert_fit_is_interrupted(name, SIGNAL_AT_START, "trainer.devices=2")
    assert time.time() - Path("stopped").stat().st_mtime < FORCED_EXIT_SECONDS


@pytest.mark.system
def test_two_ranks_stop_without_graceful_stop_callback(monkeypatch):
    monkeypatch.setenv("STOP", "SIGUSR1 3 1")
    assert_fit_is_interrupted("SIGUSR1", STOP, "callbacks.graceful_stop=null", "trainer.devices=2")


@pytest.mark.system
def test_two_ranks_stop_on_signal_during_worker_startup(monkeypatch):
    def start_and_terminate(*arguments, start_module=launcher.start_module):
        (worker := start_module(*arguments)).terminate()
        return worker

    monkeypatch.setattr(launcher, "start_module", start_and_terminate)
    assert_fit_is_interrupted("SIGTERM", "trainer.devices=2")


@pytest.mark.parametrize("signaled_node", [0, 1])
def test_deferred_signal_aborts_rendezvous_on_every_node(signaled_node):
    address = "127.0.0.1", find_free_port()

    def join_rendezvous(node):
        cause = signal.SIGTERM if node == signaled_node else None
        ProcessGroupContext(Topology(2, 2, node, address=address), "cpu", lambda: cause).__enter__()

    with ThreadPoolExecutor() as threads:
        for future in [threads.submit(join_rendezvous, node) for node in (0, 1)]:
            assert future.exception(20).code == 128 + signal.SIGTERM


@pytest.mark.slow
def test_two_nodes_stop_on_signal_during_torch_import():
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    command = "-m", "lit_rl", "fit", "--config", *RECIPE, "trainer.num_nodes=2"
    nodes = [start_python(*command, env=variables | {"NODE_RANK": rank}) for rank in "01"]
    while not any("libtorch" in region.path for region in psutil.Process(nodes[1].pid).memory_maps()):
        time.sleep(0.05)
    nodes[1].terminate()
    output = [node.communicate(timeout=120) for node in nodes]
    assert [node.returncode for node in nodes] == [128 + signal.SIGTERM] * 2, output

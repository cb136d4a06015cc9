"""Creates the process group, and stops every rank with the cause if one fails.

Only torchrun has an agent that monitors ranks, and it neither detects a frozen one nor forwards a cause.
"""

import _thread
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from datetime import timedelta
from types import TracebackType
from typing import Any

import torch.distributed as dist
from lightning.pytorch.utilities import rank_zero_only

from lit_rl.distributed.failures import Cause, FailureProbe, create_exception, to_remote_error
from lit_rl.distributed.launcher import kill_workers
from lit_rl.distributed.rendezvous import ABORT_TIMEOUT, RENDEZVOUS_TIMEOUT, open_store, wait_for_ranks
from lit_rl.distributed.topology import Topology
from lit_rl.utils.environ import override_environment
from lit_rl.utils.signals import DEBOUNCE_SECONDS, get_stop_signal, handle_stop_signals

log = logging.getLogger("lit_rl")

HEARTBEAT_TIMEOUT = timedelta(seconds=30)  # an unresponsive rank then counts as dead
HEARTBEAT_SECONDS, FORCED_EXIT_SECONDS, WAIT_WARNING_SECONDS = 0.5, 15.0, 20.0
RUNNING, DONE = "running", "done"
INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class ProcessGroupContext:
    """Within this context, the ranks share torch's default process group.

    A monitor thread on each rank exchanges heartbeats in a separate group, even while training blocks.
    A stop signal that no callback handles raises on its rank, and then on all the others.
    """

    def __init__(self, topology: Topology, accelerator: str, probe_failure: FailureProbe) -> None:
        self._topology, self._probe_failure, self._accelerator = topology, probe_failure, accelerator
        self._status: str | BaseException = RUNNING
        self._failure: BaseException | None = None
        self._abort_cause: Cause | None = None
        self._signal_time: float | None = None
        self._is_handling_signals = False
        self._cleanup = ExitStack()
        self._rendezvous_done, self._training_done, self._heartbeat_done, self._context_exited = (
            threading.Event() for _ in range(4)
        )

    def __enter__(self) -> None:
        # Loggers and callbacks are built before the Trainer sets this.
        rank_zero_only.rank = self._topology.rank  # type: ignore[attr-defined]
        with ExitStack() as stack:
            stack.enter_context(_bind_to_loopback(self._topology))
            # The rendezvous blocks in C++, where neither Ctrl-C nor a dead worker would be noticed.
            threading.Thread(target=self._run_monitor, name="rank-monitor", daemon=True).start()
            stack.callback(self._context_exited.set)  # cancels the monitor's forced exit
            self._wait_for_rendezvous()
            stack.enter_context(_export_rank_variables(self._topology))
            stack.enter_context(handle_stop_signals(self._raise_stop))
            stack.push(self._leave_group)
            self._is_handling_signals = threading.current_thread() is threading.main_thread()
            if cause := self._probe_failure():  # too late to abort the rendezvous
                raise create_exception(cause)
            self._cleanup = stack.pop_all()

    def __exit__(
        self, error_type: Any, error: BaseException | None, stack_trace: TracebackType | None
    ) -> None:
        self._cleanup.__exit__(error_type, error, stack_trace)

    def _wait_for_rendezvous(self) -> None:
        start_time, deadline = time.monotonic(), None
        should_warn, address = self._topology.has_external_peers, self._topology.address
        while not self._rendezvous_done.wait(0.05):
            if should_warn and time.monotonic() - start_time > WAIT_WARNING_SECONDS:
                should_warn, minutes = False, RENDEZVOUS_TIMEOUT.seconds // 60
                log.warning("Waiting up to %s minutes for the other ranks at %s:%s.", minutes, *address or ())
            if not (cause := self._probe_failure()):
                continue
            if deadline is None:  # the monitor propagates the cause, but other nodes may join late
                deadline = time.monotonic() + (ABORT_TIMEOUT.seconds if address else 1)
                if self._topology.has_external_peers:
                    log.warning("Stopping within %s s. Ctrl-C exits immediately.", ABORT_TIMEOUT.seconds)
            if time.monotonic() > deadline:
                raise create_exception(cause)
        if (cause := self._abort_cause) is not None:
            if dist.is_initialized():
                dist.destroy_process_group()
            raise create_exception(f"Rendezvous failed: {cause}" if isinstance(cause, str) else cause)

    def _leave_group(self, error_type: Any, error: BaseException | None, _: TracebackType | None) -> None:
        self._status = DONE if error is None else to_remote_error(error, self._topology.rank)
        self._training_done.set()
        self._heartbeat_done.wait()
        dist.destroy_process_group()
        # If another rank fails, a collective call reports only a closed connection.
        if self._failure is not None and (error_type is RuntimeError or isinstance(error, dist.DistError)):
            raise self._failure from error

    def _raise_stop(self, number: signal.Signals) -> None:
        if self._signal_time is None or time.monotonic() - self._signal_time > DEBOUNCE_SECONDS:
            self._signal_time = time.monotonic()
            raise create_exception(number)

    def _forward_signal(self, number: signal.Signals) -> None:
        """The main thread may be compiling, and would notice only at its next collective call."""
        if self._is_handling_signals and self._signal_time is None and not self._training_done.is_set():
            if sys.platform == "win32":
                _thread.interrupt_main(number)
            else:  # this also interrupts a blocking system call
                signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _run_monitor(self) -> None:
        try:
            store = open_store(self._topology)
            if cause := wait_for_ranks(store, self._topology, self._probe_failure):
                self._abort_cause = cause
                return
            _init_process_group(store, self._topology, self._accelerator)
            group = dist.new_group(backend="gloo", timeout=HEARTBEAT_TIMEOUT)
        except (OSError, RuntimeError, ValueError) as error:
            self._abort_cause = self._probe_failure() or str(error).partition("\n")[0]
            return
        finally:
            self._rendezvous_done.set()
        if self._context_exited.is_set():
            dist.destroy_process_group()
            return
        self._failure = self._run_heartbeat(group)
        if stop_signal := self._failure and get_stop_signal(self._failure):
            self._forward_signal(stop_signal)
        self._heartbeat_done.set()
        if self._failure is not None and not self._context_exited.wait(FORCED_EXIT_SECONDS):
            if self._topology.rank in self._topology.externally_launched_ranks:
                message = "Interrupted." if stop_signal else f"error: {self._failure}"
                print(message, file=sys.stderr, flush=True)
            kill_workers()
            # Nothing else interrupts a collective call that is blocked on a dead rank.
            os._exit(128 + stop_signal if stop_signal else 1)

    def _run_heartbeat(self, group: Any) -> BaseException | None:
        """Runs until all ranks are done or one fails. Returns the failure if it is another rank's."""
        while True:
            self._training_done.wait(HEARTBEAT_SECONDS)
            statuses: list[Any] = [None] * self._topology.world_size
            try:
                dist.all_gather_object(statuses, self._status, group)
            except RuntimeError:
                time.sleep(HEARTBEAT_SECONDS)  # for a dying worker's exit status
                return create_exception(
                    self._probe_failure() or "Heartbeat failed: another rank was killed or is unreachable."
                )
            if isinstance(statuses[self._topology.rank], BaseException) or set(statuses) == {DONE}:
                return None
            for status in statuses:
                if isinstance(status, BaseException):
                    return status


def _export_rank_variables(topology: Topology) -> AbstractContextManager[None]:
    """Sets the variables that `LightningEnvironment` reads. Its teardown deletes `WORLD_SIZE`."""
    values = {
        "LOCAL_RANK": topology.local_rank,
        "NODE_RANK": topology.node_rank,
        "WORLD_SIZE": topology.world_size,
    }
    return override_environment({name: str(value) for name, value in values.items()})


def _bind_to_loopback(topology: Topology) -> AbstractContextManager[None]:
    """Has no effect if a rank is on another machine, or the user has chosen an interface."""
    variables: dict[str, str] = {}
    for _, interface in socket.if_nameindex():
        if topology.is_local and interface in ("lo", "lo0"):
            variables = {name: interface for name in INTERFACE_VARIABLES if name not in os.environ}
    return override_environment(variables)


def _init_process_group(store: dist.Store, topology: Topology, accelerator: str) -> None:
    dist.init_process_group(
        "nccl" if accelerator == "cuda" and dist.is_nccl_available() else "gloo",  # Windows has no NCCL
        store=store,
        rank=topology.rank,
        world_size=topology.world_size,
        timeout=timedelta(days=1),  # an evaluation can be long, and the heartbeat detects dead ranks
    )

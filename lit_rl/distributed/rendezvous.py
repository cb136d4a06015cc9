"""A store-based rendezvous that any rank can abort with a cause.

torch's store barrier blocks until its timeout, so it can report neither a failed rank nor a stop signal.
"""

import itertools
import json
import logging
import signal
import socket
import time
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist

from lit_rl.distributed.failures import Cause, FailureProbe
from lit_rl.distributed.topology import LOOPBACK, Topology

log = logging.getLogger("lit_rl")

RENDEZVOUS_TIMEOUT, ABORT_TIMEOUT = timedelta(minutes=10), timedelta(seconds=30)
OUTCOME_KEY = "outcome"  # the store key of the abort cause, which is null if the ranks start

_run_counter = itertools.count()  # torchrun's store outlives a run, and a script may call `fit` again


def open_store(topology: Topology, timeout: timedelta = RENDEZVOUS_TIMEOUT) -> dist.Store:
    """torch's `env://` rendezvous listens on every interface, so it is used only under torchrun."""
    if topology.world_size == 1:
        return dist.HashStore()
    if topology.launcher == "torchrun":
        store, _, _ = next(dist.rendezvous("env://", timeout=timeout))
        return dist.PrefixStore(f"run{next(_run_counter)}", store)
    if topology.address is None:
        return dist.FileStore(str(topology.store_file), topology.world_size)
    host, port = topology.address
    listen_fd = None
    if topology.rank == 0 and topology.is_local:
        listen_fd = socket.create_server((LOOPBACK, port)).detach()
    return dist.TCPStore(
        host,
        port,
        topology.world_size,
        topology.rank == 0,
        timeout,
        wait_for_workers=False,
        master_listen_fd=listen_fd,
    )


def wait_for_ranks(store: dist.Store, topology: Topology, probe_failure: FailureProbe) -> Cause | None:
    """Returns None once all ranks are present, or the cause for which any rank aborted the rendezvous."""
    keys = [f"joined/{rank}" for rank in range(topology.world_size)]
    store.set(keys[topology.rank], "")
    deadline = time.monotonic() + RENDEZVOUS_TIMEOUT.total_seconds()
    while not (cause := probe_failure()) and not store.check([OUTCOME_KEY]) and not store.check(keys):
        if time.monotonic() > deadline:
            missing = [rank for rank, key in enumerate(keys) if not store.check([key])]
            cause = f"Timed out after {RENDEZVOUS_TIMEOUT.seconds} s; missing ranks: {missing}."
            break
        time.sleep(0.05)
    if cause := _propose_outcome(store, cause):
        _leave_store(store, topology)
    return cause


def abort_rendezvous(topology: Topology, cause: Cause) -> None:
    """Sends `cause` to the ranks that join within `ABORT_TIMEOUT`."""
    log.warning(
        "Rank %s failed to start; notifying the other ranks for up to %s s.",
        topology.rank,
        ABORT_TIMEOUT.seconds,
    )
    with suppress(OSError, RuntimeError):
        store = open_store(topology, ABORT_TIMEOUT)
        message = f"Rank {topology.rank} failed to start: {cause}"
        _propose_outcome(store, message if isinstance(cause, str) else cause)
        _leave_store(store, topology)


def _propose_outcome(store: dist.Store, cause: Cause | None) -> Cause | None:
    """The first proposal wins, so that no rank starts while another aborts."""
    outcome = json.loads(store.compare_set(OUTCOME_KEY, "", json.dumps(cause)))
    return signal.Signals(outcome) if isinstance(outcome, int) else outcome


def _leave_store(store: dist.Store, topology: Topology) -> None:
    """Rank 0 hosts the store, so it leaves last."""
    store.set(f"left/{topology.rank}", "")
    if topology.rank == 0:
        with suppress(RuntimeError):
            store.wait([f"left/{rank}" for rank in topology.externally_launched_ranks], ABORT_TIMEOUT)

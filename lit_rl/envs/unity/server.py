"""The gRPC server to which a player connects. It handles raw bytes, and so serves every protocol version."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

import grpc

from lit_rl.envs.unity.api4_messages import STATUS_CLOSE, Message
from lit_rl.envs.unity.diagnostics import describe_bind_failure, require_descriptors
from lit_rl.errors import InputError

HOST = "127.0.0.1"
SERVICES = ("communicator_objects.UnityToExternal", "communicator_objects.UnityToExternalProto")
OPTIONS = (
    ("grpc.so_reuseport", 0),  # otherwise two runs could share a port and mix up their players
    ("grpc.max_receive_message_length", -1),  # otherwise a step over 4 MiB makes the player quit silently
)
CLOSE_MESSAGE = Message(
    header={"status": STATUS_CLOSE}
).SerializeToString()  # the same bytes in every version


class Server:
    """The player's calls arrive in `requests`. Each blocks until a reply is put into `replies`."""

    def __init__(self, port: int = 0) -> None:
        require_descriptors()
        self.requests: SimpleQueue[bytes] = SimpleQueue()
        self.replies: SimpleQueue[bytes] = SimpleQueue()
        self._executor = _DaemonExecutor()
        method = {"Exchange": grpc.unary_unary_rpc_method_handler(self._exchange)}
        handlers = [grpc.method_handlers_generic_handler(service, method) for service in SERVICES]
        self._server = grpc.server(self._executor, handlers, options=OPTIONS)
        try:
            self.port: int = self._server.add_insecure_port(f"{HOST}:{port}")
        except RuntimeError:
            self._executor.shutdown()
            raise InputError(describe_bind_failure(HOST, port)) from None
        self._server.start()

    def close(self, grace: float) -> None:
        """Tell the player to quit. Stopping alone would leave a pending call's thread blocked."""
        for _ in range(_DaemonExecutor.THREAD_COUNT):
            self.replies.put(CLOSE_MESSAGE)
        self._server.stop(grace).wait(grace + 1)
        self._executor.shutdown()

    def _exchange(self, request: bytes, context: Any) -> bytes:
        self.requests.put(request)
        return self.replies.get()


class _DaemonExecutor(Executor):
    """Python joins `ThreadPoolExecutor` threads at exit, which would hang on one that awaits a reply."""

    THREAD_COUNT = 2

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        for _ in range(self.THREAD_COUNT):
            threading.Thread(target=self._run_jobs, name="unity-server", daemon=True).start()

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, lambda: job(*args, **kwargs)))
        return future

    def shutdown(self, *_: Any, **__: Any) -> None:
        for _worker in range(self.THREAD_COUNT):
            self._jobs.put(None)

    def _run_jobs(self) -> None:
        for future, job in iter(self._jobs.get, None):
            future.set_result(job())  # gRPC's jobs catch their own exceptions

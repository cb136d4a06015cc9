"""A fake player's process: `python -m tests.fakes.player SETTINGS_AS_JSON [Unity's arguments]`."""

import json
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

import grpc

from tests.fakes.protocols import Api4Client, CommunicatorV1Client
from tests.fakes.scenes import SCENES


def serve_scene(
    args,
    scene,
    protocol,
    settings=(),
    quirks=(),
    delay=0.0,
    fault=None,
    fault_at=0,
    fault_marker=None,
    log_path=None,
):
    """Serves `scene` until told to close.

    Args:
        settings, quirks: Keyword arguments of the scene and of the protocol class.
        delay: The duration of a step, in seconds.
        fault: "crash", "freeze", "pause", "quit", "disconnect" or "ignore_stop", injected at call number
            `fault_at`. "display" is a Linux build with graphics, which crashes if it cannot open its window.
        fault_marker: A file path. Only the process that creates this file injects the fault.
        log_path: A file to which the player appends events, such as received settings, as JSON lines.
    """

    def log_event(**event):
        if log_path:
            with Path(log_path).open("a") as file:
                file.write(json.dumps(event) + "\n")

    log_event(pid=os.getpid(), args=args, directory=str(Path.cwd()))
    write_log(args, f"Loading in process {os.getpid()}", mode="w")  # Unity truncates its log at every start
    if fault_marker:
        fault = None if Path(fault_marker).exists() else fault
        Path(fault_marker).touch()
    protocol_class = Api4Client if protocol.startswith("API-") else CommunicatorV1Client
    client = protocol_class(protocol, partial(SCENES[scene], **dict(settings)), log_event, **dict(quirks))
    channel = grpc.insecure_channel(f"localhost:{args[args.index(client.port_flag) + 1]}")
    exchange = channel.unary_unary(f"/communicator_objects.{client.service}/Exchange")
    message, call_count = client.build_initialization_output(), 0
    while True:
        message.header.status = 200
        if call_count == fault_at and fault is not None:
            inject_fault(fault, message, args)
        reply = client.message_class.FromString(exchange(message.SerializeToString()))
        call_count = call_count + 1
        if reply.header.status != 200:
            log_event(closed=True)
            return time.sleep(1000 * (fault == "ignore_stop"))
        if call_count == 1:
            client.handle_initialization_input(reply)
            message = client.message_class()
        else:
            deadline = time.perf_counter() + delay
            message = client.handle_step_input(reply)
            time.sleep(max(deadline - time.perf_counter(), 0)) if delay else None


def write_log(args, line, mode="a"):
    if "-logFile" in args:
        with Path(args[args.index("-logFile") + 1]).open(mode) as file:
            print(line, file=file)


def inject_fault(fault, message, args):
    if fault == "crash":
        write_log(args, "NullReferenceException in Agent.cs")
        os._exit(3)
    elif fault == "display":
        if "-nographics" not in args and not os.environ.get("DISPLAY"):
            os._exit(1)
    elif fault == "quit":
        os._exit(0)
    elif fault == "disconnect":
        message.header.status = 400
    elif fault == "ignore_stop":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    else:
        time.sleep({"freeze": 1000, "pause": 1.5}[fault])


if __name__ == "__main__":
    serve_scene(sys.argv[2:], **json.loads(sys.argv[1]))

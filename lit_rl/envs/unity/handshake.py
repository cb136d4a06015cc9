"""Detects a player's protocol version."""

from lit_rl.envs.unity.api4 import Api4Session
from lit_rl.envs.unity.api4_messages import Message
from lit_rl.envs.unity.connection import Connection
from lit_rl.envs.unity.executable import build_protocol_error
from lit_rl.envs.unity.session import Session


def open_session(connection: Connection, seed: int) -> Session:
    """Performs the handshake and resets the scene. Every protocol has its version in the same field."""
    initialization, seed = connection.receive(Message).output.initialization, seed % 2**31
    session: Session
    if initialization.version == "API-4":
        session = Api4Session(connection, initialization, seed)
    elif initialization.version.startswith("1."):
        from lit_rl.envs.unity.communicator_v1 import CommunicatorV1Session  # deferred: slow to import

        session = CommunicatorV1Session(connection, initialization.version, seed)
    else:
        raise build_protocol_error(initialization.version or "(no version)", connection.launch_config.name)
    session.reset()
    return session

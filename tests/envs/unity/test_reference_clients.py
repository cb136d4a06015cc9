"""Checks the fake players and decoding against Unity's official clients. See `docs/development.md`."""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from lit_rl.envs.unity.connection import Connection, LaunchConfig
from lit_rl.envs.unity.handshake import open_session
from tests.fakes import find_free_port, make_build, reference_client

STEPS, SEED = 1100, 5


@pytest.mark.parametrize(
    ("client", "protocol", "scene"),
    [
        ("unityagents", "API-4", "reacher"),
        ("unityagents", "API-4", "tennis"),
        ("mlagents_envs", "1.5.0", "reacher"),
        ("mlagents_envs", "1.5.0", "tennis"),
        ("mlagents_envs", "1.5.0", "docking"),
    ],
)
def test_decoded_steps_match_official_client(client, protocol, scene):
    if not (python := os.environ.get(variable := f"LIT_RL_{client.upper()}_PYTHON")):
        pytest.skip(f"needs {variable}")
    build = make_build(".", scene, protocol)
    arguments = client, build, find_free_port(), SEED, STEPS, "expected.json"
    subprocess.run([python, "-I", reference_client.__file__, *map(str, arguments)], check=True, timeout=300)
    expected = json.loads(Path("expected.json").read_text())
    launch_config = LaunchConfig(
        path=build, args=[], watch=False, timeout=None, editor_port=0, time_scale=None, parameters={}
    )
    with closing(Connection(launch_config)) as connection:
        session = open_session(connection, SEED)
        [(name, behavior)] = session.behaviors.items()
        for step, (ids, obs, rewards, ended) in enumerate(expected):
            session.send(
                {
                    name: reference_client.make_actions(
                        step, len(session.get_steps(name).decision_ids), behavior.action_size
                    )
                }
            )
            session.receive()
            actual = session.get_steps(name)
            assert (actual.decision_ids, actual.obs.tolist(), actual.reward.tolist()) == (ids, obs, rewards)
            final_obs = [None if np.isnan(row).all() else row.tolist() for row in actual.final_obs]
            assert [
                *map(
                    list,
                    zip(actual.terminal_ids, final_obs, actual.final_reward, actual.truncated, strict=True),
                )
            ] == ended
    assert len(expected) == STEPS and sum(len(ended) for *_, ended in expected) >= 20

"""Unity's recordings, and actors trained on Udacity's builds. They are stored outside the repository."""

import json

import numpy as np
import pytest

from tests.helpers import ROOT

UNITY = ROOT.parent / "shared" / "unity"
needs_unity_data = pytest.mark.skipif(not UNITY.is_dir(), reason="needs Unity's recordings")


def load_real_actors(scene):
    actors = json.loads((UNITY / "policies" / "manifest.json").read_text())["actors"]
    return [actor for actor in actors if actor["scene"] == scene]


def load_real_policy(actor):
    networks = [dict(np.load(UNITY / "policies" / file)) for file in actor["files"]]

    def forward(arrays, x):
        for layer in range(len(arrays) // 2):
            x = np.maximum(x, actor["negative_slope"] * x) if layer else x
            x = x @ arrays[f"w{layer}"].T + arrays[f"b{layer}"]
        return np.tanh(x)

    def policy(obs):
        actions = [
            forward(arrays, obs[agent_index :: len(networks)]) for agent_index, arrays in enumerate(networks)
        ]
        return np.stack(actions, 1).reshape(len(obs), -1)

    return policy

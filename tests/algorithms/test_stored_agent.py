"""A built-in algorithm's run is loaded without its class, and must behave as if loaded with it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms import DDPG
from lit_rl.algorithms.factory import build_agent
from lit_rl.algorithms.metadata import inspect_algorithm, is_builtin_algorithm, parse_builtin_algorithm
from lit_rl.algorithms.stored_agent import StoredAgent
from lit_rl.configuration import schema
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.instantiation import import_target
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY
from lit_rl.reporting.report import EQUATIONS
from lit_rl.runs.context import BuildContext
from lit_rl.specs import EnvSpec
from tests.helpers import TINY, run_python

TARGETS = list(filter(is_builtin_algorithm, schema.COMPONENTS))
VARIANTS = (
    {"reward_scale": 1.0, "normalizer": None, "target_actor": False, "networks": "shared"},
    {"reward_scale": "auto", "target_actor": True, "networks": "separate", "critics": 3, "atoms": 7},
)


@pytest.mark.parametrize("target", TARGETS)
def test_parsed_metadata_equals_that_of_the_class(target):
    parsed, expected = parse_builtin_algorithm(target), inspect_algorithm(import_target(target, "algorithm"))
    assert replace(parsed, method_docstrings={}) == replace(expected, method_docstrings={})
    for name in EQUATIONS:
        assert parsed.method_docstrings.get(name) == expected.method_docstrings.get(name)


@pytest.mark.parametrize("target", TARGETS)
def test_stored_agent_has_the_state_and_actions_of_the_agent(target):
    name = target.rpartition(".")[2].lower()
    config = compose_config(BUILTIN_CONFIG_DIRECTORY / "tennis.yaml", [f"algorithm={name}"])
    arguments = BuildContext(config).get_arguments(EnvSpec.from_sizes(5, 2, 2), lambda: None)
    for variant in VARIANTS:
        settings = config["algorithm"] | {key: variant[key] for key in variant.keys() & config["algorithm"]}
        agent, stored = build_agent(settings, arguments), StoredAgent(settings, arguments)
        for tensor in agent.state_dict().values():
            tensor.uniform_(0.1, 0.2)
        assert list(stored.state_dict()) == list(agent.state_dict())
        stored.load_state_dict(agent.state_dict())
        obs = torch.randn(4, 5)
        assert stored.build_deterministic_network()(obs).equal(agent.build_deterministic_network()(obs))


def test_checkpoint_without_a_training_tensor_is_rejected(finished_run):
    run = shutil.copytree(finished_run, Path("run"))
    checkpoint = torch.load(run / "best.ckpt")
    del checkpoint["state_dict"]["critic_target.head.bias"]
    torch.save(checkpoint, run / "best.ckpt")
    with pytest.raises(InputError, match=r"does not match the run's networks: Missing .*critic_target\.head"):
        lit_rl.load_policy(run)


class NonNegativeDDPG(DDPG):
    """Never takes a negative action."""

    def build_deterministic_network(self):
        return nn.Sequential(super().build_deterministic_network(), nn.ReLU())


def test_custom_algorithm_builds_its_own_policy_and_report():
    name = f"{__name__}.NonNegativeDDPG"
    run = lit_rl.fit("reacher.yaml", *TINY, f"algorithm._target_={name}", max_steps=200)
    actions = lit_rl.load_policy(run, allow=[name])(np.random.default_rng(0).normal(size=(100, 33)))
    assert actions.min() == 0 < actions.max()
    text = lit_rl.report(run, episodes=0, allow=[name]).file.read_text(encoding="utf-8")
    assert "# NonNegativeDDPG on Reacher" in text and "Never takes a negative action." in text


def test_commands_on_a_builtin_run_import_no_training_library(finished_run):
    shutil.copytree(finished_run, "run")
    script = """
import sys, lit_rl
from lit_rl.cli import main

def list_imported(*names):
    return [name for name in names if name in sys.modules]

assert main(["compare", "run"]) == 0
assert list_imported("torch", "numba") == []
lit_rl.load_policy("run")
for command in ("evaluate --episodes=1", "play --steps=2", "report --episodes=1"):
    assert main([*command.split(), "run"]) == 0
for format in ("onnx", "unity", "pth"):
    assert main(["export", "run", "--format", format]) == 0
print(list_imported("lightning", "torchrl", "torch._dynamo"))
"""
    result = run_python("-c", script)
    assert result.stdout.splitlines()[-1:] == ["[]"], result.stderr

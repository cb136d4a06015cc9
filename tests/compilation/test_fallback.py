"""If compilation fails, training falls back to eager mode and logs the cause in one line."""

import os
from pathlib import Path

import pytest
import torch

from lit_rl.algorithms import DDPG
from lit_rl.utils.nested import map_leaves
from tests.helpers import run_python
from tests.reference_algorithms import assert_matches_reference, make_agent, make_random_batches, run_updates

TRAIN_SCRIPT = """
from lit_rl.training.loop import get_training_loop
from tests.reference_algorithms import *
agent, batches = make_agent(), make_random_batches()
run_updates(agent, batches)
assert_matches_reference(agent, batches)
"""
# A faster script, for tests that check only the message.
DOUBLE_SCRIPT = """
import torch
from lit_rl.compilation.compiled_function import CompiledFunction

class Doubler:
    def update(self, batch):
        return {"double": 2 * batch[0]}

assert CompiledFunction(Doubler().update, torch.device("cpu"))((torch.ones(1),))["double"] == 2
"""
posix_only = pytest.mark.skipif(os.name == "nt", reason="uses a shell script")


def get_compile_warning(env, program):
    process = run_python("-c", program, env=env)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    [line] = [line for line in process.stderr.splitlines() if "compile" in line]
    return line


@pytest.mark.system
def test_numba_compiles_update_without_compiler(tmp_path):
    program = f"{TRAIN_SCRIPT}assert get_training_loop(agent.trainer).is_compiled"
    warning = get_compile_warning({"CXX": str(tmp_path / "missing")}, program)
    assert "no working C++ compiler, so numba compiles" in warning


@pytest.mark.system
def test_dynamo_falls_back_to_eager_without_compiler(tmp_path):
    env = {"CXX": str(tmp_path / "missing"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    assert "eagerly: no working C++ compiler" in get_compile_warning(env, DOUBLE_SCRIPT)


@posix_only
@pytest.mark.system
def test_broken_compiler(tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        '#!/bin/sh\ncase "$1" in --version|-v) echo "g++ (GCC) 12.2.0"; exit 0;; esac\n'
        'echo "fatal error: the headers are missing" >&2; exit 1\n'
    )
    compiler.chmod(0o755)
    env = {"CXX": str(compiler), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    assert "the headers are missing" in get_compile_warning(env, DOUBLE_SCRIPT)


class DataDependentDDPG(DDPG):
    def actor_loss(self, batch):
        loss = super().actor_loss(batch)  # after the critic's step, which must not be taken twice
        return loss if loss > -1e9 else -loss


def test_untraceable_code_is_logged_with_its_location(caplog):
    agent, batches = make_agent(DataDependentDDPG), make_random_batches()
    run_updates(agent, batches)
    assert_matches_reference(agent, batches)
    [line] = [record.getMessage() for record in caplog.records if record.name == "lit_rl"]
    assert "eagerly" in line and Path(__file__).name in line and "\n" not in line


class SubclassedDDPG(DDPG):
    def actor_loss(self, batch):
        return super().actor_loss(batch)


def test_failed_recompilation_falls_back_to_eager(caplog, skip_code_generation):
    agent, batches = make_agent(SubclassedDDPG), make_random_batches()
    batches[4:6] = [map_leaves(lambda field: field[:7], batch) for batch in batches[4:6]]
    with torch._dynamo.config.patch(error_on_recompile=True):
        run_updates(agent, batches)
    assert_matches_reference(agent, batches)
    assert caplog.text.count("runs eagerly") == 1

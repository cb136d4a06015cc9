"""Generated kernels against eager mode, for every algorithm, from the C++ compiler and from numba."""

import pytest
import torch

import lit_rl
from lit_rl.compilation import program_cache
from lit_rl.compilation.tracing import trace_call
from tests.helpers import TINY, load_weights

pytestmark = pytest.mark.system

CASES = {
    "ddpg": ["algorithm.critic.norm=batch", "algorithm.networks=separate", "algorithm.critics=3"],
    "td3": ["algorithm.target_noise=0", "datamodule.priority_exponent=0.6"],
    "d4pg": [],
    "ppo": [],
}


def fit_tennis(algorithm, *overrides):
    limits = ["datamodule.steps=256", "max_steps=1200"]
    if algorithm != "ppo":
        schedule = "datamodule.schedule={env_steps:10,updates:3,warmup_steps:40}"
        limits = [schedule, "datamodule.batch_size=16", "max_steps=200"]
    small = "algorithm.actor.hidden=[16,8]", "algorithm.critic.hidden=[16,8]", "env.courts=2"
    return lit_rl.fit("tennis.yaml", f"algorithm={algorithm}", *small, *limits, *overrides)


@pytest.fixture(params=["C++", "numba"])
def backend(request, monkeypatch):
    monkeypatch.setattr("torch._inductor.compile", None)  # so that dynamo cannot take over
    if request.param == "numba":
        monkeypatch.setattr(program_cache, "find_compiler", lambda: None)


@pytest.mark.parametrize(
    "algorithm", [pytest.param(name, marks=[pytest.mark.slow] * (name != "td3")) for name in CASES]
)
def test_compiled_run_matches_eager(algorithm, backend, caplog):
    compiled, eager = (fit_tennis(algorithm, *CASES[algorithm], f"compile={flag}") for flag in (True, False))
    assert compiled.summary["compiled"] and compiled.summary["updates"] >= 9 and "eagerly" not in caplog.text
    actual, expected = load_weights(compiled), load_weights(eager)
    # Ahead of batch norm, a bias has only rounding errors for a gradient, which Adam amplifies.
    keys = [key for key in expected if algorithm != "ddpg" or key.endswith(("weight", "running_var"))]
    torch.testing.assert_close(
        *({key: state[key] for key in keys} for state in (actual, expected)), atol=2e-4, rtol=1e-3
    )


@pytest.mark.slow
def test_compiled_sac_runs(backend, caplog):
    """Its random numbers differ from eager mode's."""
    assert fit_tennis("sac").summary["compiled"] and "eagerly" not in caplog.text


def test_results_do_not_depend_on_second_thread(monkeypatch):
    weights = []
    for has_spare_core in (True, False):
        monkeypatch.setattr("lit_rl.training.loop.has_spare_core", lambda _, result=has_spare_core: result)
        run = lit_rl.fit(
            "reacher.yaml", *TINY, "compile=true", "datamodule.schedule.updates=200", max_episodes=1
        )
        weights.append(load_weights(run))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_damaged_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "cache_dir", lambda: tmp_path)
    graph = trace_call(torch.exp, torch.ones(3)).graph
    program = program_cache.request_program(graph, 1).result()
    [entry] = (path for path in tmp_path.glob("lit_rl/*") if not path.suffix)
    entry.write_bytes(entry.read_bytes()[:50])
    assert program_cache.request_program(graph, 1).result() == program

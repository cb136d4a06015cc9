import gc
import os
import signal
import uuid

import pytest

import lit_rl

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # for the workers, each of which has one core
gc.set_threshold(50_000)  # as the CLI sets it
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it


@pytest.fixture(scope="session", autouse=True)
def limit_torch_threads():
    import torch  # imported lazily, so that the xdist controller does not load it

    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def session_trust_store(tmp_path_factory):
    """For fixtures of a wider scope than a test."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def reset_trust_store(tmp_path_factory, monkeypatch):
    """Gives each test an empty store. Calling it switches to a new one, as if to another user."""

    def reset_store():
        directory = tmp_path_factory.getbasetemp() / f"config-{uuid.uuid4().hex}"
        monkeypatch.setenv("XDG_CONFIG_HOME", str(directory))
        return directory

    reset_store()
    return reset_store


@pytest.fixture(autouse=True)
def use_empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """Three short episodes. Tests that modify it must use a copy."""
    from tests.helpers import TINY

    return lit_rl.fit("reacher.yaml", *TINY, max_episodes=3, run_dir=tmp_path_factory.mktemp("run"))


@pytest.fixture
def skip_code_generation(monkeypatch):
    """Runs compiled graphs with ATen's operations, and so with the eager RNG. Returns the graphs."""
    from tests.compilation.aten_programs import request_aten_program

    graphs = []

    def request_program(graph, threads):
        graphs.append(graph)
        return request_aten_program(graph)

    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graphs.append(graph) or graph)
    for module in ("traced_cycle", "policy_forward"):
        monkeypatch.setattr(f"lit_rl.compilation.{module}.request_program", request_program)
    return graphs


@pytest.fixture
def assert_no_live_players():
    from tests.fakes import list_live_players

    yield
    assert list_live_players() == []

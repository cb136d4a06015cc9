"""Several CPU ranks, over gloo and loopback."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.utilities import rank_zero_only

import lit_rl
from lit_rl import InputError, Run
from lit_rl.distributed import launcher
from lit_rl.distributed.process_group import ProcessGroupContext
from lit_rl.distributed.rendezvous import abort_rendezvous
from lit_rl.distributed.strategy import PreinitializedDDPStrategy
from lit_rl.distributed.topology import Topology, detect_topology
from lit_rl.errors import Interrupted, RankError
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.nested import map_leaves
from tests.fakes import find_free_port, make_build
from tests.helpers import SMALL, TINY, get_scores, posix_only, run_python, start_python
from tests.interruptions import RECIPES, STOP, assert_same_run
from tests.reference_algorithms import assert_matches_reference, make_agent, make_random_batches, run_updates

FIT = "-m", "lit_rl", "fit", "--config"


def mark_slow_except(*fast_names):
    return [pytest.param(name, marks=[] if name in fast_names else pytest.mark.slow) for name in RECIPES]


def train_on_half_batches(rank, compiled):
    agent, batches = make_agent(compile=compiled), make_random_batches()
    half_batches = [map_leaves(lambda field: field.chunk(2)[rank].clone(), batch) for batch in batches]
    compiled_flags = []
    probe = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: compiled_flags.append(get_training_loop(trainer).is_compiled)
    )
    with ProcessGroupContext(Topology(devices=2, local_rank=rank, store_file="store"), "cpu", lambda: None):
        run_updates(agent, half_batches, probe, devices=2, strategy=PreinitializedDDPStrategy())
    assert compiled_flags[-1] == compiled
    assert_matches_reference(agent, batches)
    torch.save(agent.state_dict(), f"rank{rank}.pt")


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.system
def test_two_ranks_on_half_batches_match_reference_ddpg(compiled):
    code = f"import {__name__} as module; module.{train_on_half_batches.__name__}"
    for process in [start_python("-c", f"{code}({rank}, {compiled})") for rank in (0, 1)]:
        assert process.wait(300) == 0, process.stderr.read()
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), atol=0, rtol=0)


class SaveEachRank(Callback):
    def on_updates_start(self, trainer, agent):
        self.initial_updates, self.calls = agent.progress.updates, []
        all_reduce = torch.distributed.all_reduce
        if not get_training_loop(trainer).is_compiled:
            self.restore = lambda: setattr(torch.distributed, "all_reduce", all_reduce)
            torch.distributed.all_reduce = lambda *arguments: self.calls.append(all_reduce(*arguments))

    def on_updates_end(self, trainer, agent):
        if not get_training_loop(trainer).is_compiled:
            self.restore()
        if updates := agent.progress.updates - self.initial_updates:
            SaveEachRank.calls_per_update = (len(self.calls) - 1) / updates  # one call merges statistics

    def on_train_end(self, trainer, agent):
        addresses = {
            socket.laddr.ip for socket in psutil.Process().net_connections() if socket.status == "LISTEN"
        }
        assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
        torch.save(agent.state_dict(), f"rank{trainer.global_rank}.pt")


SAVE = f"callbacks.save._target_={__name__}.SaveEachRank"


def fit_and_assert_equal_weights(*recipe, **settings):
    run = lit_rl.fit(*recipe, SAVE, "trainer.devices=2", **settings)
    first, second = (torch.load(f"rank{rank}.pt", "cpu") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    return run


@pytest.mark.parametrize("name", mark_slow_except("sac"))
@pytest.mark.system
def test_two_ranks_stay_in_sync_and_resume_exactly_after_signal(name, monkeypatch):
    recipe = *RECIPES[name], STOP, "max_episodes=4" if RECIPES[name][0] == "reacher.yaml" else "max_steps=1e4"
    uninterrupted = fit_and_assert_equal_weights(*recipe)
    if name != "td3":  # critic, then actor and temperature; PPO's two networks share one call
        assert SaveEachRank.calls_per_update == (1 if "ppo" in name else 2)
    monkeypatch.setenv("STOP", "SIGTERM 6 1")
    with pytest.raises(Interrupted):
        lit_rl.fit(*recipe, SAVE, "trainer.devices=2", resume="interrupted")
    assert_same_run(fit_and_assert_equal_weights(*recipe, resume="interrupted"), uninterrupted)
    assert not [child for child in psutil.Process().children() if launcher.__name__ in child.cmdline()]


TWO_RANKS = "reacher.yaml", *TINY, "max_episodes=4", "env.arms=20", SAVE


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    directory = tmp_path_factory.mktemp("two")
    (temp_directory := directory / "temp_directory").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        result = run_python(*FIT, *TWO_RANKS, "trainer.devices=2", env={"TMPDIR": str(temp_directory)})
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(temp_directory.glob("lit_rl*"))
    [run] = map(Run, (directory / "runs").iterdir())
    return run, result.stdout


@pytest.mark.system
def test_two_ranks_log_distinct_episodes_to_one_run(two_ranks):
    run, output = two_ranks
    assert output.count("Training on cpu (2 ranks)") == output.count("Saved in") == 1
    assert len(set(get_scores(run))) == 4
    assert run.episodes[-1].steps == 4 * 20_020


@pytest.mark.parametrize("launch_mode", ["manual", pytest.param("srun", marks=pytest.mark.slow)])
@pytest.mark.system
def test_two_nodes_match_two_devices(launch_mode, two_ranks):
    port = str(find_free_port())

    def get_variables(node):
        if launch_mode == "manual":
            return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "NODE_RANK": node}
        step = {"STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "2", "NTASKS": "2", "NODELIST": "localhost"}
        task = {"PROCID": node, "NODEID": node, "LOCALID": "0"}
        return {f"SLURM_{name}": value for name, value in (step | task).items()} | {"MASTER_PORT": port}

    nodes = [start_python(*FIT, *TWO_RANKS, "trainer.num_nodes=2", env=get_variables(node)) for node in "10"]
    output = [node.communicate(timeout=300) for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], output
    assert output[0] == ("", "")
    [run] = map(Run, Path("runs").iterdir())
    assert_same_run(run, two_ranks[0])


class CheckLightningRank(Callback):
    def __init__(self):
        assert rank_zero_only.rank == torch.distributed.get_rank()


@pytest.mark.system
def test_two_srun_tasks_match_two_devices(two_ranks):
    step = {"NTASKS": "2", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "1", "NODEID": "0"}
    variables = {f"SLURM_{name}": value for name, value in step.items()} | {
        "MASTER_PORT": str(find_free_port())
    }
    command = (
        *FIT,
        *TWO_RANKS,
        "trainer.devices=2",
        f"callbacks.check._target_={__name__}.CheckLightningRank",
    )
    tasks = [
        start_python(*command, env=variables | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "RANK": "3"})
        for rank in "01"
    ]
    output = [task.communicate(timeout=300) for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0], output
    [run] = map(Run, Path("runs").iterdir())
    assert_same_run(run, two_ranks[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second_override", "cause"),
    [("algorithm.actor_lr=0.5", "differ in algorithm.actor_lr"), ("seed=0", "cannot access")],
)
def test_nodes_require_equal_configs_and_shared_directory(second_override, cause):
    variables, nodes = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}, []
    for node, override in enumerate(["seed=0", second_override]):
        Path(f"node{node}").mkdir()
        with contextlib.chdir(f"node{node}"):
            command = *FIT, *TWO_RANKS, "trainer.num_nodes=2", override
            nodes.append(start_python(*command, env=variables | {"NODE_RANK": str(node)}))
    for node in nodes:
        assert cause in node.communicate(timeout=300)[1] and node.returncode == 2


@pytest.mark.system
def test_rank_0_startup_error_reaches_other_node(finished_run, monkeypatch):
    port = find_free_port()
    for name, value in {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "NODE_RANK": 0}.items():
        monkeypatch.setenv(name, str(value))
    with ThreadPoolExecutor() as threads:
        second = threads.submit(
            ProcessGroupContext(Topology(1, 2, 1, address=("127.0.0.1", port)), "cpu", lambda: None).__enter__
        )
        with pytest.raises(InputError, match="already contains a run"):
            lit_rl.fit("reacher.yaml", "trainer.num_nodes=2", run_dir=finished_run.path)
        with pytest.raises(RankError, match=r"Rank 0 failed to start: .* already contains a run"):
            second.result(10)


def test_other_node_startup_error_reaches_rank_0():
    address = "127.0.0.1", find_free_port()
    with ThreadPoolExecutor() as threads:
        threads.submit(abort_rendezvous, Topology(4, 2, 1, address=address), "no GPUs")
        with pytest.raises(RankError, match="Rank 4 failed to start: no GPUs"):
            ProcessGroupContext(Topology(4, 2, 0, address=address), "cpu", lambda: None).__enter__()


@pytest.mark.slow
def test_torchrun_matches_two_devices(two_ranks):
    launch = "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={find_free_port()}"
    result = run_python(*launch, "--master-addr=127.0.0.1", *FIT, *TWO_RANKS, "run_dir=run")
    assert result.returncode == 0, result.stderr
    assert_same_run(Run("run"), two_ranks[0])


def test_single_device_run_ignores_slurm_rank(finished_run, monkeypatch):
    for name, value in {"NTASKS": 4, "STEP_NUM_TASKS": 4, "PROCID": 3, "LOCALID": 3, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert_same_run(lit_rl.fit(finished_run.path / "config.yaml", run_dir="task"), finished_run)


TORCHRUN = {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "6", "LOCAL_WORLD_SIZE": "3", "GROUP_RANK": "1"}
SRUN = {"SLURM_STEP_NUM_NODES": "2", "SLURM_NODEID": "1", "SLURM_NODELIST": "n[3-4]", "MASTER_PORT": "99"}


@pytest.mark.parametrize(
    ("variables", "trainer", "expected"),
    [
        (TORCHRUN | {"LOCAL_RANK": "2"}, {}, Topology(3, 2, 1, 2, "torchrun")),
        (TORCHRUN, {"devices": 2}, "torchrun started 3"),
        (
            {"SLURM_NTASKS": "2", "SLURM_PROCID": "0"},
            {"devices": 2},
            Topology(2),
        ),  # a batch script, with no srun
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "8", "SLURM_LOCALID": "3"},
            {"devices": 4, "num_nodes": 2},
            Topology(4, 2, 1, 3, "srun", ("n3", 99)),
        ),
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"},
            {"devices": 4, "num_nodes": 2},
            Topology(4, 2, 1, 0, "self", ("n3", 99)),
        ),
        (  # srun -n2
            {f"SLURM_{name}": "2" for name in ("NTASKS", "STEP_NUM_TASKS")}
            | {f"SLURM_{name}": "1" for name in ("STEP_NUM_NODES", "LOCALID")}
            | {"SLURM_NODEID": "0", "SLURM_JOB_ID": "120034"},
            {"devices": 2},
            Topology(2, 1, 0, 1, "srun", ("127.0.0.1", 15_034)),
        ),
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "SLURM_STEP_NODELIST": "n[4-5]"},
            {"num_nodes": 2},
            Topology(1, 2, 1, 0, "srun", ("n4", 99)),
        ),
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "MASTER_ADDR": "head"},
            {"num_nodes": 2},
            Topology(1, 2, 1, 0, "srun", ("head", 99)),
        ),
        (
            SRUN | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "MASTER_PORT": "65536"},
            {"num_nodes": 2},
            "MASTER_PORT must be",
        ),
        ({"MASTER_ADDR": "a"}, {"num_nodes": 2}, "MASTER_PORT, NODE_RANK set"),
        ({"MASTER_ADDR": "a", "MASTER_PORT": "9", "NODE_RANK": "2"}, {"num_nodes": 2}, "NODE_RANK must be"),
    ],
)
def test_detect_topology(variables, trainer, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    if isinstance(expected, Topology):
        assert detect_topology(trainer) == expected and os.environ == variables
    else:
        with pytest.raises(InputError, match=expected):
            detect_topology(trainer)


@pytest.mark.parametrize(
    ("stop", "cause"),
    [
        ("SIGKILL 3 1", "Rank 1 was killed by SIGKILL"),
        pytest.param("crash 3 1", "Rank 1 failed:", marks=pytest.mark.slow),
        pytest.param("crash 3 0", "Crash: injected failure", marks=pytest.mark.slow),
        pytest.param("SIGSTOP 3 1", "Heartbeat failed", marks=pytest.mark.slow),
        pytest.param("SIGKILL 3 0", "", marks=pytest.mark.slow),
    ],
)
@posix_only
@pytest.mark.system
def test_rank_failure_stops_job_within_60_seconds_with_cause(stop, cause):
    # The pipes close only when every process that inherited them has exited.
    result = run_python(*FIT, *RECIPES["td3"], STOP, "trainer.devices=2", env={"STOP": stop})
    assert time.time() - Path("stopped").stat().st_mtime < 60
    assert result.returncode == (1 if cause else -signal.SIGKILL)
    assert cause in result.stderr and result.stderr.count("injected failure\n") == ("crash" in stop)


class FailOnRankOne(Callback):
    def __init__(self):
        if torch.distributed.get_rank():
            raise ValueError("no license")


@pytest.mark.system
def test_worker_startup_error_is_reported_and_creates_no_directory():
    failure = f"callbacks.failure._target_={__name__}.FailOnRankOne"
    with pytest.raises(InputError, match=r"On rank 1: .*no license"):
        lit_rl.fit("reacher.yaml", *TINY, failure, "trainer.devices=2", run_dir="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_two_ranks_train_on_unity_with_variable_episode_lengths(tmp_path, assert_no_live_players):
    build = make_build(tmp_path, "docking")
    run = fit_and_assert_equal_weights("unity.yaml", *SMALL, f"env.path={build}", max_steps=4000)
    assert len({row.length for row in run.episodes}) > 3 and run.summary["updates"] > 0


def test_class_defined_in_main_script_is_rejected_for_workers():
    with pytest.raises(InputError, match=r"Worker processes cannot import __main__\.Custom"):
        lit_rl.fit("reacher.yaml", *TINY, "callbacks.custom._target_=__main__.Custom", "trainer.devices=2")

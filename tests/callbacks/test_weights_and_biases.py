"""W&B, checked on what the real client writes offline or sends to a fake server, and other loggers."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import wandb
import yaml
from lightning.pytorch import Callback
from lightning.pytorch.utilities import rank_zero_only
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import lit_rl
from lit_rl import InputError, Run
from lit_rl.errors import Interrupted
from tests.fake_wandb import FakeWandB
from tests.fakes import find_free_port
from tests.helpers import ROOT, TINY, get_scores, posix_only, run_python
from tests.interruptions import STOP, Crash

RECIPE = "reacher.yaml", *TINY, "max_episodes=3", "callbacks.statistics.every_steps=2000"
BLOCK_SIZE = 32768


@pytest.fixture(autouse=True)
def isolate_wandb(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.getbasetemp() / "wandb home"
    for name in ("WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "NETRC"):
        monkeypatch.setenv(name, str(home / name))
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    yield
    wandb.teardown()


def read_records(run):
    """Parses LevelDB's log format: blocks of fragments, each with a checksum, length and type header."""
    records = []
    for file in sorted(run.path.glob("wandb/*run-*/*.wandb"), key=lambda file: file.stat().st_mtime):
        data, offset, payload = file.read_bytes(), 7, b""
        while offset + 7 <= len(data):
            length, kind = struct.unpack_from("<HB", data, offset + 4)
            payload, offset = payload + data[offset + 7 : offset + 7 + length], offset + 7 + length
            offset += -offset % BLOCK_SIZE if -offset % BLOCK_SIZE < 7 else 0
            if kind in (1, 4):
                records.append(Record.FromString(payload))
                payload = b""
    return records


def get_records(run, kind):
    return [getattr(record, kind) for record in read_records(run) if record.HasField(kind)]


def parse_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_history(run, name):
    rows = [parse_items(row.item) for row in get_records(run, "history")]
    return [(row["steps"], row[name]) for row in rows if name in row]


def test_tracking_is_disabled_by_default(finished_run):
    assert not (finished_run.path / "wandb").exists()


def test_offline_run_logs_config_metrics_summary_and_files(finished_run):
    run = lit_rl.fit(*RECIPE, "wandb.mode=offline", "wandb.group=007", "wandb.tags=[a,b]", run_dir="my_run")
    assert get_scores(run) == get_scores(finished_run)
    [run_record] = get_records(run, "run")[:1]
    assert (run_record.project, run_record.run_group, run_record.display_name) == ("lit_rl", "007", "my_run")
    assert parse_items(run_record.config.update)["algorithm"]["gamma"] == 0.92 and not run_record.git.commit
    assert ("*", "steps") in [(record.glob_name, record.step_metric) for record in get_records(run, "metric")]
    assert read_history(run, "rolling_mean") == [(row.steps, row.rolling_mean) for row in run.episodes]
    for name in (
        *("critic_loss", "actor_loss", "target_q", "grad_norm/actor", "grad_norm/critic"),
        *("noise_scale", "action_saturation", "speed/steps"),
    ):
        local = [(row.steps, row.value) for row in run.statistics if row.name == name]
        assert read_history(run, name) == local and len(local) >= 3
    summary = parse_items(item for record in get_records(run, "summary") for item in record.update)
    assert (summary["solved_episode"], summary["episodes"]) == (None, 3)
    assert {file.suffix for file in run.path.glob("wandb/offline*/files/media/*/*")} == {".png", ".gif"}
    entries = [entry for artifact in get_records(run, "artifact") for entry in artifact.manifest.contents]
    assert {"best.ckpt", "config.yaml"} <= {entry.path for entry in entries}
    for entry in entries:
        path = (run.path / entry.local_path).resolve()
        assert path.is_relative_to((run.path / "wandb").resolve()) and path.exists()


def test_resume_continues_same_wandb_run(monkeypatch):
    monkeypatch.setenv("STOP", "SIGINT 14 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*RECIPE, STOP, "wandb.mode=offline", resume="run")
    run = lit_rl.fit(*RECIPE, STOP, "wandb.mode=offline", resume="run")
    assert len(list(run.path.glob("wandb/offline*"))) == 2
    assert len({record.run_id for record in get_records(run, "run")}) == 1
    assert read_history(run, "episode") == [(2002, 1), (4004, 2), (6006, 3)]
    assert [record.exit_code for record in get_records(run, "exit")] == [0, 0]


@pytest.mark.parametrize(("stop", "error", "exit_code"), [("SIGTERM", Interrupted, 0), ("crash", Crash, 1)])
def test_checkpointed_run_is_marked_failed_only_on_error(stop, error, exit_code, monkeypatch):
    monkeypatch.setenv("STOP", f"{stop} 2 0")
    with pytest.raises(error):
        lit_rl.fit(*RECIPE, STOP, "wandb.mode=offline", "callbacks.graceful_stop=null", run_dir="run")
    assert [record.exit_code for record in get_records(Run("run"), "exit")] == [exit_code]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("callbacks.wandb=null", "wandb.mode=offline requires callbacks.wandb"),
        ("wandb.project=a/b", "wandb.project is invalid: .*cannot contain"),
        (f"wandb.tags=[{'a' * 65}]", "wandb.tags is invalid: .*64"),
    ],
)
def test_config_that_would_prevent_tracking_is_rejected(override, message):
    with pytest.raises(InputError, match=message):
        lit_rl.fit(*RECIPE, "wandb.mode=offline", override, run_dir="run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_only_rank_zero_logs():
    run = lit_rl.fit(*RECIPE, "wandb.mode=offline", "trainer.devices=2")
    assert len(list(run.path.glob("wandb/offline*"))) == 1 and len(read_history(run, "score")) == 3


@pytest.mark.system
def test_online_mode_without_api_key_is_rejected_before_writing():
    result = run_python("-m", "lit_rl", "fit", "--config", *RECIPE, "wandb.mode=online", "run_dir=run")
    assert result.returncode == 2 and "needs an API key" in result.stderr and not Path("run").exists()


def test_untrusted_run_cannot_enable_online_mode(finished_run):
    Path("untrusted").mkdir()
    text = (finished_run.path / "config.yaml").read_text()
    Path("untrusted/config.yaml").write_text(text.replace("disabled", "online"))
    with pytest.raises(InputError, match=r"allow=\['wandb'\]"):
        lit_rl.resume("untrusted")


@pytest.fixture
def server(monkeypatch):
    with FakeWandB() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        yield server


def run_sync_command(command):
    """As a user's shell would, with a separate W&B service."""
    variables = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0 and "No runs to sync" not in result.stderr, result.stderr


def get_documented_sync_commands(include_online):
    page = (ROOT / "docs/tracking.md").read_text(encoding="utf-8")
    commands = re.findall(r"^((?:cd RUN && )?wandb sync .*?) +#", page, re.MULTILINE)
    selected = [command for command in commands if ("--include-online" in command) == include_online]
    assert selected
    return selected


def assert_server_has_whole_run(server, run):
    [rows] = server.history.values()
    # Rows that an online run had already sent are sent again, with the same `_step`.
    scores_by_step = {row["_step"]: row["score"] for row in rows if "score" in row}
    assert list(scores_by_step.values()) == get_scores(run) and len(get_scores(run)) == 3
    assert server.exit_codes[-1] == 0
    assert server.artifact_files["best.ckpt"] == (run.path / "best.ckpt").read_bytes()
    assert len(server.committed_artifacts) == 1
    assert {".png", ".gif"} <= {Path(name).suffix for name in server.run_files}


@pytest.mark.parametrize("command", get_documented_sync_commands(include_online=False))
@posix_only
@pytest.mark.system
def test_documented_sync_commands_upload_resumed_run(command, server, monkeypatch):
    monkeypatch.setenv("STOP", "SIGUSR1 14 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*RECIPE, STOP, "wandb.mode=offline", resume="run")
    run = lit_rl.fit(*RECIPE, STOP, "wandb.mode=offline", resume="run")
    if command.startswith("cd "):
        run = Run(shutil.copytree("run", "moved"))
        shutil.rmtree("run")
    run_sync_command(command.replace("RUN", str(run)))
    assert_server_has_whole_run(server, run)
    assert server.exit_codes == [0, 0]


@pytest.mark.parametrize(
    ("outage", "command"),
    [
        ("on resume", "logged"),
        ("while training", "logged"),
        *(("while training", command) for command in get_documented_sync_commands(include_online=True)),
    ],
)
@posix_only
@pytest.mark.system
def test_sync_command_completes_upload_after_outage(outage, command, server, monkeypatch, caplog):
    monkeypatch.setattr("lit_rl.callbacks.weights_and_biases.INIT_TIMEOUT", 3)
    monkeypatch.setattr("lit_rl.callbacks.weights_and_biases.FINISH_TIMEOUT", 3)
    monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 2)
    monkeypatch.setenv("STOP", "SIGUSR1 14 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*RECIPE, STOP, "wandb.mode=online", resume="my run")
    if outage == "on resume":
        Path("down").touch()
    outage_callback = f"callbacks.outage._target_={__name__}.Outage"
    run = lit_rl.fit(*RECIPE, STOP, outage_callback, "wandb.mode=online", resume="my run")
    wandb.teardown()
    Path("down").unlink()
    logged_command = re.findall(r"To upload it: (.*)", caplog.text)[-1]
    run_sync_command(logged_command if command == "logged" else command.replace("RUN", "'my run'"))
    assert_server_has_whole_run(server, run)


@pytest.mark.system
def test_online_run_uploads_everything_and_restores_environment_variables(server, caplog):
    data_dir = os.environ["WANDB_DATA_DIR"]
    assert_server_has_whole_run(server, lit_rl.fit(*RECIPE, "wandb.mode=online"))
    assert os.environ["WANDB_DATA_DIR"] == data_dir and "wandb sync" not in caplog.text


class Outage(Callback):
    def __init__(self):
        from lit_rl.callbacks import weights_and_biases

        weights_and_biases.INIT_TIMEOUT = weights_and_biases.FINISH_TIMEOUT = 4

    def on_episode_end(self, *_):
        Path("down").touch()


@pytest.mark.parametrize("outage_at_start", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.system
def test_sweep_agent_command_trains_and_loses_no_data_in_outage(outage_at_start, server):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command, create_sweep_command_args

    sweep = yaml.safe_load((ROOT / "docs/examples/wandb_sweep.yaml").read_text())
    parameters = dict(zip(sweep["parameters"], (0.0123, 40, [64, 64]), strict=True))
    argv = create_sweep_command(sweep["command"])
    argv[-1:] = create_sweep_command_args(
        {"args": {key: {"value": value} for key, value in parameters.items()}}
    )["args_no_hyphens"]
    if outage_at_start:
        Path("down").touch()
    agent_env = {"WANDB_RUN_ID": "sweep_run"}
    agent_env |= {} if outage_at_start else {"WANDB_SWEEP_ID": "s"}
    tiny_overrides = [override for override in TINY if override.partition("=")[0] not in parameters]
    result = run_python(
        *argv[argv.index("-m") :],
        *(*tiny_overrides, "max_episodes=3", "run_dir=run", f"callbacks.outage._target_={__name__}.Outage"),
        env=agent_env | {"WANDB_HTTP_TIMEOUT": "2"},
    )
    assert result.returncode == 0, result.stderr
    assert ("tracked offline" in result.stderr) == outage_at_start, result.stderr
    run, config = Run("run"), yaml.safe_load(Path("run/config.yaml").read_text())
    assert (config["callbacks"]["soft_update"]["tau"], config["algorithm"]["actor"]["hidden"]) == (
        0.0123,
        [64, 64],
    )
    assert {record.run_id for record in get_records(run, "run")} == {"sweep_run"}
    assert [score for _, score in read_history(run, "score")] == get_scores(run) and len(get_scores(run)) == 3
    assert sweep["metric"]["name"] in parse_items(
        item for record in get_records(run, "summary") for item in record.update
    )


def test_loggers_get_all_rows_regardless_of_import_time_rank(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # as with SLURM_PROCID or RANK
    logger = "trainer.logger={_target_:lightning.pytorch.loggers.TensorBoardLogger,save_dir:boards}"
    run = lit_rl.fit(*RECIPE, logger, "wandb.mode=offline")
    assert rank_zero_only.rank == 3
    assert [score for _, score in read_history(run, "score")] == get_scores(run)
    board = EventAccumulator("boards/lightning_logs/version_0").Reload()
    assert [event.step for event in board.Scalars("score")] == [2002, 4004, 6006]
    assert [event.value for event in board.Scalars("score")] == pytest.approx(get_scores(run))
    assert len(board.Scalars("critic_loss")) >= 3


def test_grad_norm_estimate_matches_constant_gradient():
    from lit_rl.algorithms import Adam
    from lit_rl.optim.utils import estimate_grad_norm

    layer = torch.nn.Linear(1, 1)
    optimizer = Adam(layer.parameters())
    for _ in range(5):
        optimizer.apply_gradients([torch.tensor([[3.0]]), torch.tensor([-4.0])])
    assert estimate_grad_norm(layer, [optimizer]) == pytest.approx(5, rel=1e-4)

"""Finding, starting, restarting and stopping players."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import lit_rl
from lit_rl.cli import main
from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs.unity import Unity, process
from lit_rl.envs.unity.diagnostics import describe_bind_failure, describe_proxy
from lit_rl.envs.unity.executable import find_executable
from lit_rl.errors import InputError, PlayerError, SceneClosed
from lit_rl.runs.run_directory import create_directory
from tests.fakes import find_free_port, get_log_path, list_live_players, make_build, read_log
from tests.helpers import ROOT, SMALL, get_scores, load_weights, posix_only

pytestmark = pytest.mark.usefixtures("assert_no_live_players")


def write_executable(path, content=b"#!/bin/sh\n", mode=0o755):
    (path := Path(path).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return path


def zero_policy(obs):
    return np.zeros((len(obs), 2))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("build_path", ["{}/Game.x86_64", "{}/Game", "{}", "{}/", "~/{}"])
def test_finds_build_by_file_stem_or_directory(build_path, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    directory = "~my.apps [old] é*.exe"
    executable, _ = write_executable(f"{directory}/Game.x86_64"), write_executable(f"{directory}/Game.x86")
    assert find_executable(build_path.format(directory)) == executable


@pytest.mark.parametrize(
    ("files", "build_path", "message"),
    [
        ({"Game.x86_64": b""}, "Gaem", r"does not exist\. Its parent directory contains: Game\.x86_64"),
        ({"a/readme.txt": b""}, "a", r"contains no Unity build.*readme\.txt"),
        ({"a/A.x86_64": b"", "a/B.x86_64": b""}, "a", r"A\.x86_64, B\.x86_64\. Specify the file"),
        ({"G.x86_64": b"version https://git-lfs.github.com/spec/v1"}, "G", "git lfs pull"),
        ({"G.zip": b"PK\x03\x04"}, "G.zip", "Extract"),
        ({"a/G.exe": b"MZ", "a/UnityCrashHandler64.exe": b"MZ"}, "a", r"G\.exe is built for Windows"),
        (
            {"G-20.app/Contents/MacOS/G": b"\xcf\xfa\xed\xfe", "G-20.app/Contents/MacOS/.DS_Store": b""},
            "G-20",
            "MacOS/G is built for macOS",
        ),
        ({"G.x86_64": b"\x7fELF"}, "G", r"not executable\. Run: chmod \+x"),
    ],
)
def test_invalid_build_error_names_the_cause(files, build_path, message):
    for name, content in files.items():
        write_executable(name, content, mode=0o644)
    with pytest.raises(InputError, match=message):
        find_executable(build_path)


def test_detects_old_protocol_from_assembly():
    write_executable("G.x86_64")
    write_executable("G_Data/Managed/Assembly-CSharp.dll", b"\x0b" + "API-3".encode("utf-16-le") + b"\x01")
    with pytest.raises(InputError, match="protocol API-3"):
        find_executable("G")


@pytest.mark.parametrize(("flags", "blocked"), [("0083", True), ("00c3", False)])
def test_macos_quarantine(flags, blocked, monkeypatch):
    executable = write_executable("G.app/Contents/MacOS/G", b"\xcf\xfa\xed\xfe")
    write_executable("bin/xattr", f"#!/bin/sh\necho '{flags};5f;Safari;'".encode())
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    if blocked:
        with pytest.raises(InputError, match=r"xattr -dr com\.apple\.quarantine .*G\.app$"):
            find_executable("G")
    else:
        assert find_executable("G") == executable


def test_missing_rosetta(monkeypatch):
    def raise_bad_cpu_type(*_, **__):
        raise OSError(86, "Bad CPU type in executable")

    monkeypatch.setattr("subprocess.Popen", raise_bad_cpu_type)
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(InputError, match="softwareupdate --install-rosetta"):
        process.Process(Path("G"), [])


@pytest.mark.parametrize(
    ("script", "code", "message"),
    [
        (
            "#!/bin/sh\necho no GPU found; exit 7",
            1,
            "exited with code 7 before it connected. Its log ends:\n  no GPU",
        ),
        ("#!/bin/sh\nsleep 99", 1, "never connected in 0.3 s (env.timeout)"),
        ("not a program", 2, "Exec format error"),
    ],
)
def test_connection_failure_reports_cause_and_exit_code(script, code, message, capsys):
    assert main(["inspect", str(write_executable("G.x86_64", script.encode())), "env.timeout=0.3"]) == code
    assert message in capsys.readouterr().err


def test_long_wait_logs_its_reason(monkeypatch, caplog):
    monkeypatch.setattr("lit_rl.envs.unity.connection.STALL_WARNING_SECONDS", 0.1)
    monkeypatch.setattr("lit_rl.envs.unity.worker.STALL_WARNING_SECONDS", 0)
    Unity(path=make_build(".", settings={"behaviors": ["Echo", "Late"]}), behavior="Late").close()
    assert "has not connected yet. Waiting up to 60 s (env.timeout)" in caplog.text
    assert caplog.text.count("for an agent of Late. Seen so far: Echo.") == 1


def test_close_kills_children_of_wrapper_script():
    wrapper = f'#!/bin/sh\n{make_build("inner", log_path=get_log_path(), fault="ignore_stop")} "$@" &\nwait'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process, "QUIT_TIMEOUT", 0.1)
        Unity(path=write_executable("G.x86_64", wrapper.encode())).close()
    wait_until(lambda: not list_live_players())
    assert not Path(read_log("directory")[0]).exists()


def test_server_listens_on_loopback_only_and_player_bypasses_proxy(monkeypatch):
    with socket.socket() as proxy:  # bound and never listening
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        with closing(Unity(path=make_build(".", log_path=get_log_path()))):
            port = int((args := read_log("args")[0])[args.index("--port") + 1])
            listening = [conn.laddr for conn in psutil.Process().net_connections() if conn.status == "LISTEN"]
    assert {address.ip.removeprefix("::ffff:") for address in listening if address.port == port} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize(
    ("protocol", "fault", "message"),
    [
        ("API-4", "crash", "NullReferenceException"),
        ("1.5.0", "freeze", "unresponsive"),
        ("1.5.0", "disconnect", "quit"),
    ],
)
@pytest.mark.system
def test_failed_player_restarts_and_drops_active_episodes(protocol, fault, message, caplog):
    build = make_build(
        ".", protocol=protocol, fault=fault, fault_at=8, fault_marker=str(Path("fault_marker").absolute())
    )
    with closing(Unity(path=build, players=2, run_dir="run")) as env:
        env._launch_config.timeout_seconds = 4 if fault == "freeze" else 60
        fragment = EnvRunner(env, zero_policy, seed=0).collect(20)
    assert fragment.error is None and message in caplog.text and caplog.text.count("Restart 1 of 3") == 1
    [log] = Path("run").absolute().iterdir()
    assert str(log) in caplog.text and log.read_text().startswith("Loading")
    assert {(episode.score, episode.length) for episode in fragment.episodes} == {(6, 3), (10, 4)}
    transitions, age_column, seed_column = fragment.transitions, 1, 4
    non_terminal = ~transitions.terminated
    assert (
        transitions.next_obs[non_terminal][:, [age_column, seed_column]]
        == transitions.obs[non_terminal][:, [age_column, seed_column]] + [1, 0]
    ).all()
    assert len({*transitions.obs[:, seed_column]}) == 3 and fragment.transition_counts.count(3) == 1


def fail_at_startup(**settings):
    build = write_executable("G.x86_64", b"#!/bin/sh\nseq 5000; exit 7")
    with pytest.raises(PlayerError, match="exited with code 7") as failure:
        Unity(path=build, **settings)
    return str(failure.value)


@posix_only
def test_saved_log_is_complete_and_overwrites_no_file_or_symlink():
    Path("run").mkdir()
    for file in ("run/player-1.log", "target"):
        Path(file).write_text("unchanged")
    Path("run/player-2.log").symlink_to("../target")
    Path("run/player-3.log").symlink_to("../missing")
    assert fail_at_startup(run_dir="run").endswith(str(Path("run/player-4.log").absolute()))
    assert Path("run/player-4.log").read_text().split() == [
        str(signal_number) for signal_number in range(1, 5001)
    ]
    assert Path("run/player-1.log").read_text() == Path("target").read_text() == "unchanged"
    assert not Path("missing").exists()


def test_run_directory_may_contain_player_logs():
    fail_at_startup(run_dir="runs/new")
    with create_directory(Path("runs/new"), "seed: 0"):
        assert Path("runs/new/player-1.log").exists()


def test_unwritable_run_directory_does_not_mask_player_error():
    Path("file").touch()
    assert "Failed to save the player's log" in fail_at_startup(run_dir="file/run")


def test_interrupting_a_stalled_player_saves_its_log(monkeypatch):
    with closing(Unity(path=make_build(".", fault="freeze", fault_at=3), run_dir="run")) as env:
        monkeypatch.setattr("lit_rl.envs.unity.connection.STALL_WARNING_SECONDS", 0.1)
        env.interrupt()
        assert "player-1.log" in str(EnvRunner(env, zero_policy, seed=0).collect(1).error)
    assert Path("run/player-1.log").read_text().startswith("Loading")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a DISPLAY variable")
def test_error_mentions_display_only_if_it_is_the_cause(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    build = make_build(".", fault="display")
    with pytest.raises(PlayerError, match=r"env\.watch=true opens a window, but there is no display"):
        Unity(path=build, watch=True)
    Unity(
        path=write_executable("wrapper", f'#!/bin/sh\nDISPLAY=:99 exec {build} "$@"'.encode()), watch=True
    ).close()
    assert "DISPLAY" not in fail_at_startup(watch=False)
    monkeypatch.setenv("DISPLAY", ":99")
    assert "DISPLAY" not in fail_at_startup(watch=True)


@posix_only
@pytest.mark.parametrize("free_count", [0, 1, 4])
def test_error_reports_exhausted_file_descriptors(free_count):
    import resource

    build, port, limits = make_build("."), find_free_port(), resource.getrlimit(resource.RLIMIT_NOFILE)
    with socket.socket() as probe:
        lowest_free = probe.fileno()
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + free_count, limits[1]))
    try:
        for path in (None, build):
            with pytest.raises(InputError, match=r"file descriptors.*ulimit -n"):
                Unity(path=path, editor_port=port, timeout=0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_bind_failure_reports_errno(monkeypatch):
    def deny_permission(address):
        raise OSError(errno.EACCES, "")

    monkeypatch.setattr("socket.create_server", deny_permission)
    assert describe_bind_failure("127.0.0.1", 80) == "Cannot listen on 127.0.0.1:80: Permission denied."


@pytest.mark.parametrize("fault", ["quit", "disconnect"])
def test_closing_player_window_stops_normally(fault):
    with closing(Unity(path=make_build(".", fault=fault, fault_at=5), watch=True)) as env:
        assert isinstance(EnvRunner(env, zero_policy, seed=0).collect(9).error, SceneClosed)


def test_exceeding_restart_limit_saves_run_and_fails(capsys):
    build = make_build(".", fault="crash", fault_at=150)
    assert (
        main(["fit", "--config", "unity.yaml", f"env.path={build}", "env.restarts=1", "run_dir=run", *SMALL])
        == 1
    )
    error = capsys.readouterr().err
    assert "exited with code 3" in error and "restart limit was reached" in error and "saved in run" in error
    assert str(Path("run/player-2.log").absolute()) in error and Path("run/player-1.log").exists()
    run = lit_rl.Run("run")
    assert run.summary["steps"] == 2 * 147 * 3 and run.summary["updates"] > 0
    assert len(run.episodes) == 2 * (49 + 49 + 36) and load_weights(run) and load_weights(run, "best.ckpt")


def test_parallel_players_are_deterministic_regardless_of_step_time():
    runs = [
        lit_rl.fit("unity.yaml", *SMALL, env={"path": build, "players": 2}, max_steps=1500)
        for build in (make_build(name, "docking", delay=delay) for name, delay in (("a", 0), ("b", 0.002)))
    ]
    assert (
        get_scores(runs[0]) == get_scores(runs[1])
        and len({episode.length for episode in runs[0].episodes}) > 1
    )
    assert all(
        first.equal(second)
        for first, second in zip(*(load_weights(run).values() for run in runs), strict=True)
    )
    assert {row.name for row in runs[0].statistics} == {
        *("scene/docked", "action_saturation", "speed/steps", "speed/updates", "speed/startup_seconds"),
        *("critic_loss", "actor_loss", "target_q", "alpha", "entropy", "grad_norm/actor", "grad_norm/critic"),
    }


@contextmanager
def run_fake_editor(port, **options):
    """A fake Editor, which connects as soon as `port` is listening."""
    wait_script = (
        f"import socket, time\nwhile socket.socket().connect_ex(('127.0.0.1', {port})): time.sleep(0.05)"
    )
    command = ["sh", "-c", '"$0" -c "$1" && exec "$2" --mlagents-port "$3"', sys.executable, wait_script]
    with subprocess.Popen([*command, make_build(".", **options), str(port)]) as child:
        try:
            yield
        finally:
            child.kill()


def test_leaving_play_mode_stops_normally(caplog):
    with run_fake_editor(port := find_free_port(), fault="disconnect", fault_at=153):
        assert main(["fit", "--config", "unity.yaml", f"env.editor_port={port}", "run_dir=run", *SMALL]) == 0
    assert "Press Play" in caplog.text and "left Play mode" in caplog.text
    assert lit_rl.Run("run").summary["steps"] == 450 and load_weights(lit_rl.Run("run"))
    assert lit_rl.Run("run").summary["best"]["monitor"] == "score"  # the Editor has no second instance


def test_second_player_evaluates_best_policy_candidates():
    build = make_build(".", "docking", log_path=get_log_path())
    budget_override = "callbacks.best_checkpoint.evaluation_budget=2"
    best = lit_rl.fit("unity.yaml", *SMALL, budget_override, env={"path": build}, max_steps=900).summary[
        "best"
    ]
    assert best["monitor"] == "evaluation" and best["score"] >= best["last_score"]
    assert len(read_log("pid")) == 2


def test_paused_editor_does_not_time_out_and_port_stays_bound():
    with (
        run_fake_editor(port := find_free_port(), fault="pause", fault_at=5),
        closing(Unity(editor_port=port)) as env,
    ):
        env._launch_config.timeout_seconds = 0.2
        assert EnvRunner(env, zero_policy, seed=0).collect(6).transition_counts == [3] * 6
        with pytest.raises(InputError, match=f"Port {port} is in use"):
            Unity(editor_port=port)


def test_editor_connection_times_out():
    with pytest.raises(PlayerError, match="Editor never connected"):
        Unity(editor_port=find_free_port(), timeout=0.1)


def test_editor_timeout_reports_proxy_that_applies_to_localhost(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    assert describe_proxy() is None
    monkeypatch.setenv("https_proxy", f"http://user:secret@127.0.0.1:{find_free_port()}")
    with pytest.raises(PlayerError, match=r"https_proxy is set.*localhost in no_proxy") as failure:
        Unity(editor_port=find_free_port(), timeout=0.1)
    assert "secret" not in str(failure.value)
    monkeypatch.setenv("no_proxy", "example.test, localhost")
    assert describe_proxy() is None
    monkeypatch.setenv("no_grpc_proxy", "example.test")
    assert "localhost in no_grpc_proxy" in describe_proxy()


@contextmanager
def run_python(*args):
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT)}, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *map(str, args)], **options) as child:
        try:
            yield child
        finally:
            child.kill()


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_does_not_orphan_player(name):
    signal_number = getattr(signal, name)
    build = make_build(".", fault="freeze", log_path=get_log_path())
    with run_python("-m", "lit_rl", "inspect", build) as child:
        wait_until(lambda: read_log("pid"))
        child.send_signal(signal_number)
        assert child.wait(30) == (-signal_number if name == "SIGKILL" else 128 + signal_number)
        assert "Traceback" not in child.stderr.read()
    wait_until(lambda: not list_live_players())


@pytest.mark.system
def test_sigint_saves_without_waiting_for_stalled_player():
    build = make_build(".", fault="freeze", fault_at=250, log_path=get_log_path())
    settings = f"env.path={build}", "env.timeout=500", "run_dir=run", *SMALL
    with run_python("-m", "lit_rl", "fit", "--config", "unity.yaml", *settings) as child:
        wait_until(lambda: Path("run/episodes.csv").exists() and len(lit_rl.Run("run").episodes) > 150)
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130
    assert load_weights(lit_rl.Run("run")) and lit_rl.Run("run").summary["steps"] >= 600


def test_interpreter_exits_without_env_close():
    build = make_build(".", log_path=get_log_path())
    with run_python(
        "-c", f"from lit_rl.envs.unity import Unity; env = Unity(path='{build}'); 1 / 0"
    ) as child:
        assert child.wait(60) == 1
    wait_until(lambda: not list_live_players())

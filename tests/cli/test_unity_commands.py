"""The CLI commands that take a Unity build."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import lit_rl
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.overrides import format_override_value
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, to_yaml
from lit_rl.errors import NotAllowedError
from lit_rl.evaluation.inspection import measure_fidelity
from tests.fakes import get_log_path, make_build, read_log
from tests.helpers import SMALL

pytestmark = pytest.mark.usefixtures("assert_no_live_players")


def parse_printed_command(text):
    return shlex.split(text.partition(" -m lit_rl ")[2].splitlines()[0])


def test_inspect_prints_working_fit_command(capsys):
    behaviors = ["A?team=0", "A?team=1", "Camera", "Discrete", "Late"]
    build = make_build("größe (1), a=b?", settings={"behaviors": behaviors, "length": 10**9})
    assert main(["inspect", str(build.parent)]) == 0
    out = capsys.readouterr().out
    for expected in (
        "communicator 1.5.0",
        "Behavior: Late\n  Agents: 3",
        "camera or grid",
        "branches [3, 2]",
    ):
        assert expected in out
    assert out.endswith("all teams of A with one policy, set env.behavior=A\n")
    assert main([*parse_printed_command(out), *SMALL, "max_steps=600", "run_dir=run"]) == 0
    assert "Max Step" in capsys.readouterr().out and Path("run/best.ckpt").exists()


@pytest.mark.parametrize(
    ("recipe", "expected"), [("reacher", ("all", "mean", 30, 1)), ("tennis_maddpg", (2, "max", 0.5, 2))]
)
def test_unity_env_inherits_score_rule_of_replaced_env(recipe, expected):
    env_overrides = ["env=unity", "env.path=007"]
    Path("config.yaml").write_text(to_yaml(compose_config(BUILTIN_CONFIG_DIRECTORY / f"{recipe}.yaml")))
    Path("custom.yaml").write_text(f"defaults: [{recipe}, _self_]")
    env = compose_config(BUILTIN_CONFIG_DIRECTORY / f"{recipe}.yaml", env_overrides)["env"]
    assert (env["agents_per_episode"], env["combine"], env["solved_score"], env["arena_size"]) == expected
    for config in (
        load_run_config(Path("config.yaml"), env_overrides),
        *(compose_config(Path(name), env_overrides) for name in ("config.yaml", "custom.yaml")),
    ):
        assert config["env"] == env


def test_evaluates_simulator_policy_on_unity_build(finished_run, capsys):
    build = make_build(".", "reacher", "API-4", settings={"arms": 3})
    argv = ["evaluate", str(finished_run), "env=unity", f"env.path={build}", "env.parameters.goal_size=99"]
    assert main([*argv, "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx([40.04])


def test_run_executable_starts_only_when_allowed(capsys, reset_trust_store):
    build = make_build(".", log_path=get_log_path())
    run = lit_rl.fit("unity.yaml", *SMALL, "env.path=Game.x86_64", max_steps=30)
    reset_trust_store()
    assert lit_rl.load_policy(run) and main(["evaluate", str(run)]) == 2 and len(read_log("pid")) == 1
    retry_argv = parse_printed_command(capsys.readouterr().err)
    assert retry_argv[-2:] == ["--allow", str(build)] and main(retry_argv) == 0
    assert lit_rl.evaluate(run, env={"path": build}).mean == lit_rl.evaluate(run, allow=["Game.x86_64"]).mean

    reset_trust_store()
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    config["env"]["args"] = ["-logFile", "/a/file/of/yours"]
    (shutil.copytree(run, Path("untrusted")) / "config.yaml").write_text(yaml.safe_dump(config))
    for overrides in ([], ["env=unity"], [f"env.path={build}"], ["env.args=[]"]):
        with pytest.raises(NotAllowedError):
            lit_rl.evaluate("untrusted", *overrides)


def test_fidelity_prints_negligible_errors_for_matching_build(capsys):
    assert main(["fidelity", str(make_build(".", "tennis", "API-4")), "--steps", "400"]) == 0
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines()[4:]]
    assert len(rows) == 5 and all(int(row[1]) > 700 and float(row[5]) < 1e-4 for row in rows)


def test_fidelity_detects_one_percent_torque_difference():
    errors = measure_fidelity(str(make_build(".", "reacher", settings={"torque": 0.99})), 20)
    assert errors["angular velocities"].mean() > 1e-3 and errors["goal"].max() < 1e-5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--level 007 #2", ["--level", "007", "#2"]),
        ("[--scale,1.10,true,a é]", ["--scale", "1.10", "true", "a é"]),
        ("[]", []),
        ("[--level=3, 'a, b']", ["--level=3", "a, b"]),
        (r"-logFile 'C:\my logs\a,b.txt'", ["-logFile", r"C:\my logs\a,b.txt"]),
        (format_override_value(["-logFile", r"C:\my logs\a.txt"]), ["-logFile", r"C:\my logs\a.txt"]),
    ],
)
def test_env_args_are_parsed_verbatim(text, expected):
    assert (
        compose_config(BUILTIN_CONFIG_DIRECTORY / "unity.yaml", [f"env.args={text}"])["env"]["args"]
        == expected
    )


def test_training_continues_after_evaluation_player_crashes(caplog):
    build = make_build(".", fault="crash", fault_at=150)  # only the evaluation player takes this many steps
    evaluation_overrides = "callbacks.evaluation.every_steps=300", "callbacks.evaluation.episodes=500"
    run = lit_rl.fit(
        "unity.yaml", *SMALL, *evaluation_overrides, env={"path": build, "restarts": 0}, max_steps=390
    )
    assert "without evaluations" in caplog.text and run.summary["steps"] == 390 and lit_rl.load_policy(run)

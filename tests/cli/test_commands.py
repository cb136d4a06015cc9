import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import lit_rl
from lit_rl.cli import main
from tests.helpers import ROOT, TINY, run_python

FIT = ["fit", "--config", "reacher.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fitt"], "Did you mean 'fit'?"),
        (["fit", "--config", "reachr.yaml"], "Did you mean 'reacher.yaml'?"),
        ([*FIT, "sead=1"], "Did you mean 'seed'?"),
        ([*FIT, "algorithm.gama=0.9"], "Did you mean 'algorithm.gamma'?"),
        ([*FIT, "tau=0.1"], "Did you mean 'callbacks.soft_update.tau'?"),
        ([*FIT, "callbacks.soft_updat.tau=0.1"], "Did you mean 'soft_update'?"),
        ([*FIT, "algorithm=dpg"], "Did you mean 'ddpg'?"),
        ([*FIT, "seed"], "key=value"),
        ([*FIT, "seed=abc"], "seed must be a valid integer, got 'abc'"),
        ([*FIT, "seed=1,2"], "several values"),
        ([*FIT, "compile=3"], "compile must be a valid boolean, got 3"),
        ([*FIT, "max_steps=-5"], "max_steps must be greater than or equal to 1, got -5"),
        ([*FIT, "max_episodes=1.5"], "max_episodes must be a valid integer, got 1.5"),
        ([*FIT, "algorithm.gamma=1.5"], "algorithm.gamma must be less than or equal to 1, got 1.5"),
        ([*FIT, "algorithm.actor_lr=nan"], "algorithm.actor_lr must be a finite number, got nan"),
        ([*FIT, "precision=16-mixed"], "precision must be 'auto', '32-true' or 'bf16-mixed'"),
        ([*FIT, "trainer.gradient_clip_val=1"], "algorithm.critic_max_grad_norm"),
        ([*FIT, "datamodule.capacity=10"], "capacity (10) must be at least batch_size"),
        ([*FIT, "datamodule.batch_size=1e5", "datamodule.schedule.updates=1e5"], "memory"),
        ([*FIT, "callbacks.mine._target_=nowhere.Mine"], "Cannot import nowhere.Mine"),
        ([*FIT, "callbacks.soft_update._target_=lightning.Callback"], "~callbacks.soft_update.tau"),
        (["evaluate", "nowhere"], "nowhere is not a run directory"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(arguments, message, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert message in err and err.count("\n") == 1
    assert not out and not list(Path().iterdir())


@pytest.mark.parametrize(
    "content",
    [b"", b"# nothing\n", b"a: [1,", b"- 1\n", b"words", b"a: 1\na: 2", b"a:\n\tb: 1", b"\xff\xfe\x00"],
)
def test_malformed_or_empty_yaml_error_names_the_file(content, capsys):
    Path("custom.yaml").write_bytes(content)
    assert main(["fit", "--config", "custom.yaml"]) == 2
    assert "custom.yaml" in capsys.readouterr().err


def test_existing_run_is_reported_and_not_modified(finished_run, capsys):
    def snapshot_files():
        files = filter(Path.is_file, finished_run.path.rglob("*"))
        return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}

    before = snapshot_files()
    assert main([*FIT, f"run_dir={finished_run}"]) == 2
    assert f"{finished_run} already contains a run" in capsys.readouterr().err
    assert snapshot_files() == before


def test_config_errors_precede_heavy_imports(finished_run):
    commands = [
        [*FIT, "sead=1"],
        [*FIT, f"run_dir={finished_run}"],
        ["evaluate", str(finished_run), "--episodes=0"],
    ]
    process = run_python(
        "-c",
        f"import sys; from lit_rl.cli import main; print([main(argv) for argv in {commands}]);"
        "print({'torch', 'lightning', 'numba', 'matplotlib'} & sys.modules.keys())",
    )
    assert process.stdout.splitlines() == ["[2, 2, 2]", "set()"]


@pytest.mark.skipif(os.name == "nt", reason="pastes into a POSIX shell")
@pytest.mark.system
def test_compiled_run_prints_only_expected_lines_and_a_shell_quoted_command():
    run_dir = "it's a $(run) é"
    overrides = [*TINY, "compile=true", "precision=auto", "max_episodes=2", f"run_dir={run_dir}"]
    process = run_python("-m", "lit_rl", *FIT, *overrides)
    assert (process.returncode, process.stderr) == (0, "")
    compile_notice, first, *progress, result, best, saved, next_command = process.stdout.splitlines()
    assert compile_notice == "Compiling the update, which can take a minute the first time"
    assert first == f"Training on cpu, {lit_rl.Run(run_dir).summary['precision']}, compiled, into {run_dir}"
    assert all(line.startswith("episode ") for line in progress)
    assert re.fullmatch(r"episode 2  score [\d.]+  mean [\d.]+  [\d,]+ steps/s", progress[-1])
    assert result.startswith("Not solved in 2 episodes") and saved == f"Saved in {run_dir}"
    assert best.startswith("best.ckpt holds the last policy, by monitor=")
    pasted = subprocess.run(
        next_command.removeprefix("Next: "),
        shell=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (pasted.returncode, pasted.stderr) == (0, "")
    assert pasted.stdout.endswith(f"over 10 episodes, from {run_dir}/best.ckpt\n")


def test_evaluate_as_json(finished_run, capsys):
    assert (
        main(["evaluate", str(finished_run), "--episodes", "3", "env.arms=5", "--checkpoint=last", "--json"])
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert (
        report["scores"]
        == lit_rl.evaluate(finished_run, episodes=3, checkpoint="last", env={"arms": 5}).scores
    )
    assert report["mean"] == pytest.approx(sum(report["scores"]) / 3)
    assert report["checkpoint"] == str(finished_run.path / "last.ckpt")

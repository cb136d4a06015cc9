"""Most of these tests replace training with a known score."""

import csv
from pathlib import Path

import pytest
from optuna.trial import TrialState

import lit_rl
from lit_rl import InputError
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config
from lit_rl.errors import ExperimentError
from lit_rl.experiments import sweep
from lit_rl.experiments.run_pool import RunPool
from lit_rl.experiments.study import Study
from lit_rl.experiments.sweep import MIN_VALIDATION_SEEDS
from lit_rl.experiments.sweep_config import SWEEP_CONFIG_DIRECTORY, read_sweep_config
from tests.helpers import TINY, make_fake_run

GAMMAS = "algorithm.gamma=0.5,0.6,0.7,0.8,0.9,0.2,0.1"


@pytest.fixture
def trained(finished_run, monkeypatch):
    """A run scores highest at γ = 0.7, and fails at 0.1."""
    calls = []

    def train(pool, name, config, run):
        calls.append((gamma := config["algorithm"]["gamma"], seed := config["seed"]))
        if Path(f"interrupt at {gamma} {seed}").exists():
            raise KeyboardInterrupt
        if gamma == 0.1 and not Path("fixed").exists():
            return "diverged"
        if not run.path.exists():
            make_fake_run(finished_run, run.path, seed, [10 - 10 * abs(gamma - 0.7) + seed / 100])

    monkeypatch.setattr(RunPool, "train", train)
    monkeypatch.setattr(sweep, "MIN_VALIDATION_SEEDS", 3)  # to save time
    return calls


def read_trials(path):
    with Path(path, "trials.csv").open(encoding="utf-8-sig") as file:
        return {row["algorithm.gamma"]: row for row in csv.DictReader(file)}


def test_grid_search_prunes_and_validates_best_trial_on_held_out_seeds(trained, monkeypatch):
    monkeypatch.setattr(sweep, "MIN_VALIDATION_SEEDS", MIN_VALIDATION_SEEDS)
    result = lit_rl.sweep("reacher.yaml", GAMMAS, "env.arms=3", jobs=1)
    assert (result.best, result.task_differences) == (["algorithm.gamma=0.7"], [])
    rows = read_trials(result.output_directory)
    assert [row["state"] for row in rows.values()] == [*["complete"] * 4, "pruned", "pruned", "fail"]
    assert (rows["0.2"]["seeds"], rows["0.1"]["failure"]) == ("1", "diverged")
    assert float(rows["0.7"]["score"]) == pytest.approx(10.01)
    assert trained[-20:] == [(gamma, seed) for seed in range(3, 13) for gamma in (0.7, 0.92)]
    assert result.validation.improvement_probabilities["trial 2"]["recipe"] == 1
    best = compose_config(result.output_directory / "best.yaml")
    assert (best["algorithm"]["gamma"], best["env"]["arms"], best["stop_when_solved"]) == (0.7, 3, True)


@pytest.mark.system
def test_trials_on_different_tasks_are_flagged_and_never_pruned(trained, capsys):
    overrides = ["env.goal_height=0,1", "algorithm.gamma=0.7,0.6,0.2"]
    assert main(["sweep", "--config=reacher.yaml", *overrides, "--seeds=2", "--jobs=1", "--output=out"]) == 0
    assert "pruned" not in Path("out/trials.csv").read_text()
    output = capsys.readouterr().out
    assert (
        "TASKS DIFFER between trials, in env.goal_height," in output
        and "probability of improvement" not in output
    )


@pytest.mark.system
def test_interval_search_finds_optimum_and_most_important_parameter(trained):
    overrides = "algorithm.gamma=interval(0.2,1)", "datamodule.batch_size=int(tag(log,interval(8,512)))"
    result = lit_rl.sweep("reacher.yaml", *overrides, trials=25, seeds=1, jobs=2)
    assert len(read_trials(result.output_directory)) == 25
    assert float(result.best[0].partition("=")[2]) == pytest.approx(0.7, abs=0.1)
    assert result.importance["algorithm.gamma"] > 0.5 and (result.output_directory / "sweep.png").exists()


@pytest.mark.system
def test_interrupted_sweep_resumes_running_trial_and_skips_finished_trials(trained):
    (stop := Path("interrupt at 0.6 1")).touch()
    with pytest.raises(KeyboardInterrupt):
        lit_rl.sweep("reacher.yaml", GAMMAS, jobs=1)
    stop.unlink()
    trained.clear()
    result = lit_rl.sweep("reacher.yaml", GAMMAS, jobs=1)
    assert (
        trained[0] == (0.6, 1) and len(read_trials(result.output_directory)) == 7 and (0.5, 0) not in trained
    )
    with pytest.raises(InputError, match="different search space"):
        lit_rl.sweep("reacher.yaml", "algorithm.gamma=0.5,0.6", output=result.output_directory)


@pytest.mark.system
def test_failed_trial_is_retried_and_partial_grid_has_no_duplicates(trained):
    result = lit_rl.sweep("reacher.yaml", "algorithm.gamma=0.1,0.5", seeds=1)
    Path("fixed").touch()
    lit_rl.sweep("reacher.yaml", "algorithm.gamma=0.1,0.5", seeds=1)
    assert read_trials(result.output_directory)["0.1"]["state"] == "complete"
    assert len(read_trials(lit_rl.sweep("reacher.yaml", GAMMAS, trials=6, seeds=1).output_directory)) == 6


def test_recipe_edit_is_ignored_by_comparison_and_aborts_sweep(trained, monkeypatch):
    def edit_recipe_and_train(*arguments):
        Path("custom.yaml").write_text(f"{recipe}algorithm: {{gamma: 0.3}}")
        return train(*arguments)

    recipe, train = "defaults: [reacher, _self_]\n", RunPool.train
    monkeypatch.setattr(RunPool, "train", edit_recipe_and_train)
    Path("custom.yaml").write_text(recipe)
    lit_rl.compare("custom.yaml", seeds=2, jobs=1)
    assert trained == [(0.92, 0), (0.92, 1)]
    Path("custom.yaml").write_text(recipe)
    with pytest.raises(ExperimentError, match="has been edited"):
        lit_rl.sweep("custom.yaml", "env.arms=1,2", jobs=1)


def test_workers_lock_trials_and_reclaim_orphaned_trials():
    first, second = (Study(Path(), {"x": ["a", "b"]}, 2, {}) for _ in range(2))
    with first.next_trial() as orphaned, second.next_trial() as completed, second.next_trial() as exhausted:
        assert (orphaned.params, completed.params, exhausted) == ({"x": "a"}, {"x": "b"}, None)
        second.finish_trial(completed, TrialState.COMPLETE, 1.0)
    with second.next_trial() as reclaimed:
        assert (reclaimed.number, reclaimed.params) == (0, {"x": "a"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config reacher.yaml", "several values"),
        ("--config reacher.yaml algorithm.gama=0.5,0.6", "Did you mean 'algorithm.gamma'"),
        ("--config reacher.yaml algorithm.gamma=interval(0.5,2)", "must be less than or equal to 1, got 2"),
        ("--config reacher.yaml algorithm.gamma=tag(log,interval(0,1))", "low > 0"),
        ("--config reacher.yaml max_steps=range(1,200) max_episodes=range(1,200)", "from 1 to 10,000"),
        ("--plan reacher.yaml", "Did you mean 'reacher_gaussian.yaml'"),
    ],
)
def test_invalid_arguments_fail_before_training(arguments, message, capsys):
    assert main(["sweep", *arguments.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_builtin_sweep_config_runs_and_parses_with_bom_and_crlf(trained, capsys):
    text = (SWEEP_CONFIG_DIRECTORY / "reacher_gaussian.yaml").read_text(encoding="utf-8")
    Path("custom.yml").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    assert read_sweep_config("custom.yml") == read_sweep_config("reacher_gaussian.yaml")
    assert main(["sweep", "--plan", "reacher_gaussian.yaml", "--trials", "2"]) == 0
    assert "Best: callbacks.soft_update.tau=" in capsys.readouterr().out


@pytest.mark.slow
def test_two_worker_processes_share_a_sweep_and_best_config_trains():
    from tests.helpers import start_python

    command = (
        "-m",
        "lit_rl",
        "sweep",
        "--config",
        "reacher.yaml",
        *TINY,
        "max_episodes=1",
        "--jobs=1",
        "--seeds=1",
    )
    workers = [start_python(*command, "algorithm.gamma=0.5,0.6,0.7", "--output=out") for _ in range(2)]
    outputs = [worker.communicate(timeout=600) for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    assert all("\ntrial " in out for out, _ in outputs) and len(read_trials("out")) == 3
    assert lit_rl.fit("out/best.yaml").summary["episodes"] == 1

import csv
import json
import math
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from lightning.pytorch import Callback
from scipy import stats

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY
from lit_rl.experiments import run_pool
from lit_rl.experiments.comparison_table import Comparison
from lit_rl.experiments.plots import resample_curves
from lit_rl.experiments.run_results import load_run_result
from lit_rl.experiments.statistics import (
    compute_confidence_interval,
    compute_interquartile_mean,
    compute_probability_of_improvement,
)
from lit_rl.experiments.sweep import MIN_VALIDATION_SEEDS
from lit_rl.experiments.variants import Interval, split_sweep_overrides
from lit_rl.training.loop import get_training_loop
from tests.helpers import TINY, get_scores, make_fake_run, posix_only, start_python


@pytest.mark.parametrize("count", [3, 4, 5, 9, 20])
def test_statistics_match_scipy(count):
    scores, baseline_scores = np.random.default_rng(count).integers(0, 12, (2, count)).astype(float)
    assert compute_interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))
    assert compute_probability_of_improvement(scores, baseline_scores) == pytest.approx(
        stats.mannwhitneyu(scores, baseline_scores).statistic / count**2
    )
    untrimmed = stats.ttest_1samp(scores, 0).confidence_interval()
    low, high = compute_confidence_interval(scores)
    assert low <= untrimmed.low + 1e-4 and untrimmed.high - 1e-4 <= high
    assert low < compute_interquartile_mean(scores) < high
    if count == 3:  # nothing is trimmed
        assert (low, high) == pytest.approx(untrimmed, rel=1e-5)


def simulate_coverage(sample_scores, seed_count):
    rng = np.random.default_rng(seed_count)
    population_value = stats.trim_mean(sample_scores(rng, 100_000), 0.25)
    intervals = map(compute_confidence_interval, sample_scores(rng, (1500, seed_count)))
    return np.mean([low <= population_value <= high for low, high in intervals])


@pytest.mark.parametrize("distribution", ["normal", "exponential", "lognormal"])
def test_intervals_cover_the_interquartile_mean(distribution):
    def sample_scores(rng, size):
        return getattr(rng, distribution)(size=size)

    coverage = {count: simulate_coverage(sample_scores, count) for count in (3, 4, 5, 6, 8, 10, 20)}
    assert coverage.pop(3) > 0.915
    assert min(coverage.values()) > 0.95 and max(coverage.values()) < 0.995


@pytest.mark.parametrize("failure_probability", [0.1, 0.3, 0.5])
def test_sweep_validation_has_enough_seeds_if_some_fail_to_learn(failure_probability):
    def sample_scores(rng, size):
        return rng.normal(size=size) + 30 * (rng.random(size) > failure_probability)

    assert simulate_coverage(sample_scores, MIN_VALIDATION_SEEDS) > 0.925


def test_overrides_split_into_fixed_values_and_search_space():
    fixed = ["algorithm.actor.hidden=[8,8]", "env.path=a,b", "wandb.name='x,y'", "~exploration"]
    swept = ["algorithm=ddpg,td3", "a=range(1,6,2)", "b=[1,2],[3]", "c=tag(log,interval(1e-3,1))"]
    assert split_sweep_overrides([*fixed, *swept]) == (
        fixed,
        {
            "algorithm": ["ddpg", "td3"],
            "a": ["1", "3", "5"],
            "b": ["[1,2]", "[3]"],
            "c": Interval(1e-3, 1, True),
        },
    )


def test_finished_runs_yield_expected_statistics(finished_run):
    steady = [([10, 31, 32, 33], 2), ([10, 20, 30, 26], 3), ([5, 6, 7, 8], None), ([1, 35, 30, 34], 2)]
    runs = [make_fake_run(finished_run, f"a{seed}", seed, *spec) for seed, spec in enumerate(steady)]
    slow = [([1, 2, 30], 3), ([1, 2, 3], None), ([1, 2, 9], None), ([1], None)]
    runs += [
        make_fake_run(finished_run, f"b{n}", n, *spec, "algorithm.gamma=0.5") for n, spec in enumerate(slow)
    ]
    Path("b3/summary.json").unlink()
    comparison = lit_rl.compare_runs([*runs, "./a0"], "out")
    a, b = comparison.rows
    assert (a.variant, a.runs, a.failed, a.solved_share) == ("algorithm.gamma=0.92", 4, 0, 0.75)
    assert (a.episodes_to_solve, a.seconds_to_solve, a.final_score, a.worst_dip) == (2.5, 25, 29.5, 5)
    assert (b.runs, b.failed, b.solved_share, b.episodes_to_solve) == (4, 1, 0.25, math.inf)
    assert (b.final_score, b.worst_dip) == (14, None)
    assert (
        comparison.improvement_probabilities[a.variant][b.variant] == (4 + 3 + 2 + 4) / 16
    )  # by episodes to solve, then by score
    for text in (str(comparison), Path("out/comparison.md").read_text()):
        assert "4, 1 FAILED" in text and "FAILED b3: not finished" in text and "not reached" in text
    with Path("out/comparison.csv").open(encoding="utf-8-sig") as file:
        assert [row["final_score"] for row in csv.DictReader(file)] == ["29.5", "14.0"]
    assert b"/CIDFontType2" in Path("out/comparison.pdf").read_bytes()


def test_evaluations_are_used_only_if_all_runs_have_them_and_two_seeds_have_no_interval(finished_run):
    runs = [make_fake_run(finished_run, f"run{seed}", seed, [1, 2]) for seed in range(2)]
    Path("run0/evaluations.csv").write_text("steps,updates,mean,std,seconds\n0,0,1,0,0\n6006,9,7,0,9\n")
    assert lit_rl.compare_runs(runs).rows[0].final_score == 2
    shutil.copy("run0/evaluations.csv", "run1")
    [row] = (comparison := lit_rl.compare_runs(runs)).rows
    assert (row.final_score, row.final_score_low) == (7, None) and "may be due to chance" in str(comparison)


def test_runs_rank_by_episodes_to_solve_and_different_tasks_are_not_compared(finished_run):
    fast = [make_fake_run(finished_run, f"a{n}", n, [30], 1) for n in range(3)]
    slow = [make_fake_run(finished_run, f"b{n}", n, [1, 31], 2, "max_episodes=9") for n in range(3)]
    assert (
        lit_rl.compare_runs([*fast, *slow]).improvement_probabilities["max_episodes=3"]["max_episodes=9"] == 1
    )
    other = [make_fake_run(finished_run, f"c{n}", n, [1], None, "env=tennis") for n in range(3)]
    mixed = lit_rl.compare_runs([*fast, *other])
    assert "TASKS DIFFER" in str(mixed) and "probability of improvement" not in str(mixed)


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        ({"goal_height": -1}, {"goal_height": 0}, "env.goal_height"),
        ({"kwargs": {}}, {"kwargs": {"g": 5}}, "env.kwargs.g"),
        ({"wrappers": []}, {"wrappers": ["shaping.Bonus"]}, "env.wrappers"),
        ({"parameters": {"size": 1}}, {"parameters": {"size": 2}}, "env.parameters.size"),
        ({"arms": 1, "kwargs": {"a": 1, "b": 2}}, {"arms": 20, "kwargs": {"b": 2, "a": 1.0}}, None),
    ],
)
def test_any_task_setting_marks_the_tasks_as_different(finished_run, first, second, key):
    config = load_run_config(finished_run.path / "config.yaml")
    results = {  # `layout` varies like an interpolated ${seed}, which is not a difference between variants
        label: [load_run_result(finished_run, config | {"env": env | {"layout": seed}}) for seed in range(3)]
        for label, env in (("a", first), ("b", second))
    }
    comparison = Comparison(results, Path())
    assert comparison.improvement_probabilities["a"]["b"] == (None if key else 0.5)
    assert key in str(comparison) if key else "TASKS DIFFER" not in str(comparison)


def create_timed_run(finished_run, seed, startup_seconds, is_recorded):
    """Solves at its third episode. Each takes 10 s."""
    run = make_fake_run(finished_run, f"run{seed}", seed, [1, 2, 30], 3)
    rows = [f"{n},{n},{n},1,{100 * n},{n},{startup_seconds + 10 * n}\n" for n in (1, 2, 3)]
    header = "episode,score,rolling_mean,length,steps,updates,seconds\n"
    (run.path / "episodes.csv").write_text("".join([header, *rows]))
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"solved_seconds": startup_seconds + 30}))
    if is_recorded:
        (run.path / "statistics.csv").write_text(
            f"steps,name,value\n100,speed/startup_seconds,{startup_seconds + 1}\n"
        )
    return run


@pytest.mark.parametrize(("is_recorded", "expected"), [(True, [9, 19, 29]), (False, [10, 20, 30])])
def test_seconds_exclude_compilation_time(finished_run, is_recorded, expected):
    runs = [create_timed_run(finished_run, *pair, is_recorded) for pair in enumerate((60, 5))]
    comparison = lit_rl.compare_runs(runs)
    [results] = comparison.results.values()
    assert [result.training[:, 1].tolist() for result in results] == [expected] * 2
    assert comparison.rows[0].seconds_to_solve == expected[-1]


@pytest.mark.parametrize("column", [0, 1])
def test_curves_start_at_the_first_point_of_each_run(column):
    early, late = np.array([[1.0, 1, 0], [5, 5, 4]]), np.array([[8.0, 8, 7], [9, 9, 7]])
    x, scores = resample_curves([early, late], column)
    assert (x[0], x[-1], scores[0, 0], scores[0, -1]) == (1, 9, 0, 4)
    assert np.array_equal(np.isnan(scores[1]), x < 8)


def test_compare_accepts_unexpanded_globs_and_comparison_directories(finished_run):
    for seed in range(2):
        make_fake_run(finished_run, f"run{seed}", seed, [1, 2])
    make_fake_run(finished_run, "earlier/ddpg/seed-2", 2, [1, 2])
    assert main(["compare", "run*", "earlier", "--output", "out"]) == 0
    assert Path("out/comparison.csv").read_text("utf-8-sig").splitlines()[1].split(",")[1] == "3"


def test_duplicate_run_is_rejected(finished_run):
    with pytest.raises(InputError, match="one sample"):
        lit_rl.compare_runs([finished_run, shutil.copytree(finished_run, "copy")])


def test_labels_are_escaped_in_markdown_csv_and_plots(finished_run):
    name = "=1+1 | <b>$\\broken{$</b> [x](http://y) _z_"
    Comparison(
        {name: [load_run_result(finished_run, load_run_config(finished_run.path / "config.yaml"))]}, Path()
    ).write()
    assert Path("comparison.csv").read_text("utf-8-sig").splitlines()[1].startswith("'=1+1")
    assert name in cells_of(Path("comparison.md").read_text())


def cells_of(markdown):
    """The text of each paragraph, heading and cell that a Markdown parser reads as plain text."""
    from markdown_it import MarkdownIt

    inlines = [token.children for token in MarkdownIt().enable("table").parse(markdown) if token.children]
    return [
        "".join(token.content for token in tokens)
        for tokens in inlines
        if {token.type for token in tokens} == {"text"}
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config reacher.yaml algorithm=ddpg,td4", "Did you mean 'td3'"),
        ("--config reacher.yaml algorithm.gamma=0.9,2", "gamma must be less than or equal to 1, got 2"),
        ("--config reacher.yaml algorithm.gamma=interval(0,1)", "only a sweep"),
        ("--config reacher.yaml max_steps=range(0,1,0)", "Cannot list"),
        ("--config reacher.yaml seed=1,2", "--seeds"),
        ("--config reacher.yaml max_steps=range(1,1000000000)", "10,000 values"),
        ("--config reacher.yaml max_episodes=null", "no limit"),
        ("--config reacher.yaml --seeds 0", "from 1 to"),
        ("algorithm=ddpg,td3", "--config RECIPE"),
        ("nowhere", "not a run directory"),
    ],
)
def test_invalid_arguments_fail_before_training(arguments, message, capsys):
    assert main(["compare", *arguments.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_jobs_get_disjoint_gpus(monkeypatch):
    monkeypatch.setattr(run_pool, "_list_gpus", lambda _: ["4", "5", "6", "7", "8"])
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr(run_pool, "BYTES_PER_PROCESS", 1)
    pool = run_pool.RunPool(
        compose_config(BUILTIN_CONFIG_DIRECTORY / "reacher.yaml", ["trainer.devices=2"]), "group"
    )
    assert [pool._free_devices.get()["CUDA_VISIBLE_DEVICES"] for _ in range(pool.jobs)] == ["4,5", "6,7"]


class FaultInjector(Callback):
    """ "fail" raises. "wait" makes the first launch block in its second episode until it gets a signal."""

    def __init__(self, kind):
        self.kind = kind

    def on_train_batch_end(self, trainer, agent, *_):
        if self.kind == "fail":
            raise RuntimeError("injected failure")
        if agent.progress.episodes == 1 and not Path("waiting").exists():
            Path("waiting").touch()
            while get_training_loop(trainer).stop_signal is None:
                time.sleep(0.01)


@posix_only
@pytest.mark.system
def test_interrupted_comparison_resumes_and_reports_failed_run(finished_run, capsys):
    fault = f"callbacks.fault._target_={__name__}.FaultInjector", "callbacks.fault.kind=fail,wait"
    command = ["compare", "--config", "reacher.yaml", *TINY, "max_episodes=3", *fault, "--seeds", "1"]
    process = start_python("-m", "lit_rl", *command)
    while not Path("waiting").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130 and "Repeat the command to resume" in process.stderr.read()

    assert main(command) == 1
    [output_directory] = Path("runs").iterdir()
    run = Run(output_directory / "callbacks.fault.kind-wait/seed-0")
    assert get_scores(run) == get_scores(finished_run) and "Resuming" in Path(f"{run}.log").read_text()
    assert f"group: {output_directory.name}" in (run.path / "config.yaml").read_text()
    assert "FAILED" in (out := capsys.readouterr().out) and "RuntimeError: injected failure" in out
    assert re.search("0 reused, [12] resumed", out)  # the failed run may have saved too
    assert main([*command, "algorithm.critic_lr=0.5", "--output", str(output_directory)]) == 2
    assert "different algorithm.critic_lr" in capsys.readouterr().err

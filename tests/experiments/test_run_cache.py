"""Reuse of runs by `compare` and `sweep`. A fake run's score is the number in `constants.py`."""

import functools
import time
from pathlib import Path

import pytest

import lit_rl
from lit_rl import InputError, Run
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY
from lit_rl.errors import ExperimentError
from lit_rl.experiments import plots, run_pool, variants
from lit_rl.experiments.run_cache import RunCache
from lit_rl.experiments.run_pool import RunPool
from tests.helpers import SMALL, make_fake_run

CUSTOM = "callbacks.custom._target_"


def set_score(score):
    Path("constants.py").write_text(f"SCORE = {score}\n")


def get_scores(comparison):
    return [row.final_score for row in comparison.rows]


@functools.cache
def resolve_config_once(recipe, overrides, resolve_config=variants.resolve_config):
    return resolve_config(recipe, overrides)


@pytest.fixture
def trained(finished_run, monkeypatch):
    """The name of each run that is started."""
    names = []

    def train(pool, name, config, run):
        names.append(name)
        if not run.path.exists():
            make_fake_run(finished_run, run.path, config["seed"], [int(Path("constants.py").read_text()[8:])])

    def touch_files(*arguments):
        for path in arguments:
            if isinstance(path, Path):
                path.touch()

    Path("custom.py").write_text("def get_score():\n    from constants import SCORE\n")
    set_score(1)
    monkeypatch.setattr(RunPool, "train", train)
    # Only to save time.
    monkeypatch.setattr(
        variants,
        "resolve_config",
        lambda recipe, overrides, allow: resolve_config_once(recipe, (*overrides,)),
    )
    monkeypatch.setattr("lit_rl.experiments.sweep.MIN_VALIDATION_SEEDS", 1)
    monkeypatch.setattr(plots, "plot_curves", touch_files)
    monkeypatch.setattr(plots, "plot_sweep", touch_files)
    return names


def compare(seeds=1, output="out", **settings):
    return lit_rl.compare(
        "reacher.yaml", f"{CUSTOM}=custom.A", seeds=seeds, jobs=1, output=output, **settings
    )


def sweep(*overrides):
    overrides = overrides or (f"{CUSTOM}=custom.A", "env.arms=1,2")
    return lit_rl.sweep("reacher.yaml", *overrides, seeds=1, jobs=1, output="out")


@pytest.mark.parametrize("output", [None, "out"])
def test_a_comparison_reuses_runs_until_their_code_changes(trained, capsys, output):
    compare(2, output)
    directory = compare(3, output).output_directory
    assert len(trained) == 3 and "2 reused, 0 resumed, 1 trained" in capsys.readouterr().out
    old_table = (directory / "comparison.md").read_text()

    set_score(22)
    assert get_scores(compare(2, output)) == [22]
    printed = capsys.readouterr().out
    assert "0 reused, 0 resumed, 2 trained" in printed and "constants changed" in printed
    archive = directory / "superseded/1"
    assert (archive / "comparison.md").read_text() == old_table
    for paths, expected in [([directory], [(2, 22)]), ([archive, directory], [(3, 1), (2, 22)])]:
        assert [(row.runs, row.final_score) for row in lit_rl.compare_runs(paths).rows] == expected


def test_only_the_variant_whose_code_changed_is_retrained(trained):
    arguments = "reacher.yaml", f"{CUSTOM}=custom.A,lit_rl.callbacks.GracefulStop"
    lit_rl.compare(*arguments, seeds=1)
    set_score(22)
    assert get_scores(lit_rl.compare(*arguments, seeds=1)) == [22, 1]


def test_finished_variants_of_different_code_are_labeled(trained):
    compare(output="old")
    set_score(22)
    compare(output="new", max_episodes=9)
    labels = [row.variant for row in lit_rl.compare_runs(["old", "new"]).rows]
    assert len({label.partition(" code=")[2] for label in labels}) == 2


def test_a_higher_limit_resumes_a_finished_run(trained, capsys):
    compare()
    compare(max_episodes=100_000)
    assert len(trained) == 2 and "0 reused, 1 resumed, 0 trained" in capsys.readouterr().out


@pytest.mark.parametrize("run_experiment", [compare, sweep])
def test_runs_without_a_record_are_archived(trained, run_experiment):
    run_experiment()
    run_count = len(trained)
    for record in list(Path("out").rglob("*fingerprint.json")):
        record.unlink()
    run_experiment()
    assert len(trained) == 2 * run_count
    assert len(list(Path("out/superseded").rglob("episodes.csv"))) == run_count


@pytest.mark.parametrize("run_experiment", [functools.partial(compare, 3), sweep])
def test_an_edit_invalidates_the_active_run_even_if_it_is_reverted(trained, monkeypatch, run_experiment):
    def train_during_edit(*arguments):
        if len(trained) == 1:
            set_score(22)
        train(*arguments)

    train = RunPool.train
    monkeypatch.setattr(RunPool, "train", train_during_edit)
    with pytest.raises(ExperimentError, match="constants changed while"):
        run_experiment()
    assert len(trained) == 2
    set_score(1)
    run_experiment()
    assert trained[2] == trained[1] and trained.count(trained[0]) == 1
    assert {Run(path).episodes[0].score for path in Path("out").glob("*/seed-*/")} == {1}


def test_an_edit_stops_the_active_runs_before_they_end(trained, monkeypatch):
    def train_until_stopped(self, *_):
        set_score(22)
        deadline = time.monotonic() + 10
        while not self._stopped and time.monotonic() < deadline:
            time.sleep(0.01)
        set_score(1)

    monkeypatch.setattr(RunPool, "train", train_until_stopped)
    monkeypatch.setattr(run_pool, "MONITOR_INTERVAL_SECONDS", 0)
    with pytest.raises(ExperimentError, match="constants changed while"):
        compare()
    assert not list(Path("out").rglob("*fingerprint.json"))


@pytest.mark.parametrize("overrides", [(), (f"{CUSTOM}=custom.A,custom.B",)], ids=["fixed", "searched"])
def test_a_sweep_is_reused_until_its_code_changes(trained, capsys, overrides):
    sweep(*overrides)
    sweep(*overrides)
    assert len(trained) == 4 and "trials: 2 reused, 0 resumed, 0 trained" in capsys.readouterr().out
    old_trials = Path("out/trials.csv").read_text()
    set_score(22)
    assert get_scores(sweep(*overrides).validation) == [22, 22]
    assert Path("out/trials.csv").read_text().count("complete,22.0") == 2
    assert Path("out/superseded/1/trials.csv").read_text() == old_trials


@pytest.mark.system
def test_a_sweep_restarts_if_a_config_group_that_it_searches_is_edited(trained, monkeypatch):
    monkeypatch.setattr(variants, "resolve_config", lit_rl.training.fit.resolve_config)
    Path("env").mkdir()
    for arms in (1, 2):
        Path("env/custom.yaml").write_text(f"_target_: lit_rl.envs.reacher.Reacher\narms: {arms}\n")
        sweep("env=reacher,custom")
    assert len(trained) == 8


def test_a_worker_with_different_code_cannot_join_an_active_sweep(trained, monkeypatch):
    def join_with_different_code(*arguments):
        if not trained:
            set_score(22)
            with pytest.raises(InputError, match="with different code"):
                sweep()
            set_score(1)
        train(*arguments)

    train = RunPool.train
    monkeypatch.setattr(RunPool, "train", join_with_different_code)
    assert get_scores(sweep().validation) == [1, 1] and not Path("out/superseded").exists()


def test_runs_in_the_unity_editor_are_never_reused():
    config = compose_config(BUILTIN_CONFIG_DIRECTORY / "unity.yaml", ["env.path=null"])
    first, second = (RunCache(Path(), RunPool(config, "group")) for _ in range(2))
    first.create_record(config).write(Path("record.json"))
    assert not first.find_changes(Path("record.json")) and second.find_changes(Path("record.json"))


ENVIRONMENT = """
import gymnasium
import numpy as np

class Constant(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        from constants import SCORE

        return np.zeros(1, np.float32), SCORE, True, False, {}
"""


@pytest.mark.system
def test_real_comparison_retrains_after_environment_edit():
    Path("custom.py").write_text(ENVIRONMENT)
    overrides = *SMALL, "env.id=custom.Constant", "max_steps=300"
    for score in (1, 22):
        set_score(score)
        assert get_scores(lit_rl.compare("pendulum.yaml", *overrides, seeds=1)) == [score]

"""Selection of `best.ckpt`. A callback sets the actor's constant action, so its true score is known."""

import math

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import lit_rl
from lit_rl import InputError, Run
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import find_recipe
from lit_rl.envs.tennis import Tennis
from lit_rl.errors import Interrupted
from lit_rl.evaluation.candidates import MAX_CANDIDATES, CandidatePool, get_iteration
from lit_rl.evaluation.scoring import run_limited_episodes
from tests.fault_injection import LinearRewardEnv
from tests.helpers import SMALL, TINY, load_weights
from tests.interruptions import STOP, assert_same_run
from tests.toy_envs import DynamicAgentsEnv, EchoEnv

PERIODIC, AT_THE_END = "callbacks.evaluation.every_steps=200", "callbacks.evaluation.every_steps=null"
NO_SECOND_ENV = "callbacks.best_checkpoint.monitor=score"
MODES = {"periodic": [PERIODIC], "at the end": [AT_THE_END], "by score": [AT_THE_END, NO_SECOND_ENV]}


class SetAction(Callback):
    """`actions` lists pairs of a step and the action from that step on."""

    def __init__(self, actions):
        self.actions = actions

    def on_fit_start(self, trainer, agent):
        self.on_updates_end(trainer, agent)

    @torch.no_grad()
    def on_updates_end(self, trainer, agent):
        *_, action = (action for step, action in self.actions if agent.progress.steps >= step)
        agent.actor.head.weight.zero_()
        agent.actor.head.bias.fill_(math.atanh(action))


def get_arguments(env, actions, *overrides, max_steps=2000):
    return [
        *("pendulum.yaml", *SMALL, "algorithm=ddpg", "exploration=null", "algorithm.actor_lr=1e-9"),
        *("datamodule.schedule={env_steps:50,updates:1}", f"env.id=tests.fault_injection.{env}"),
        f"callbacks.set={{_target_:{__name__}.SetAction,actions:{actions}}}".replace(" ", ""),
        *(f"max_steps={max_steps}", "run_dir=run", *overrides),
    ]


def get_action(checkpoint="best"):
    return pytest.approx(
        math.tanh(load_weights(Run("run"), f"{checkpoint}.ckpt")["actor.head.bias"]), abs=1e-3
    )


COLLAPSE = [[0, 0.0], [400, 0.9], [1200, -0.5]]


@pytest.mark.parametrize("mode", MODES)
def test_peak_policy_is_saved_after_collapse(mode, capsys):
    assert main(["fit", "--config", *get_arguments("LinearRewardEnv", COLLAPSE, *MODES[mode])]) == 0
    assert (get_action(), get_action("last")) == (0.9, -0.5)
    assert math.tanh(torch.load("run/checkpoint_actor.pth")["head.bias"]) == get_action()
    best = Run("run").summary["best"]
    assert best["score"] == pytest.approx(4.5, abs=0.5)
    monitor = "score" if mode == "by score" else "evaluation"
    assert f"policy of step {best['steps']:,}, by monitor={monitor}: mean" in capsys.readouterr().out


@pytest.mark.parametrize("mode", MODES)
def test_policy_with_nonterminating_episodes_is_saved(mode):
    lit_rl.fit(
        *get_arguments(
            "SurvivalEnv",
            [[0, 0.0], [300, 0.9]],
            *MODES[mode],
            "callbacks.evaluation.episodes=1",
            max_steps=450,
        )
    )
    assert get_action() == 0.9


def test_collapse_is_detected_in_continuing_task():
    arguments = get_arguments(
        "LinearRewardEnv", [[0, 0.9], [8000, -0.5]], *MODES["by score"], max_steps=14_000
    )
    assert lit_rl.fit(*arguments, "env.kwargs.length=0", "datamodule.schedule.env_steps=500").episodes == []
    assert get_action() == 0.9


def test_evaluation_finds_peak_hidden_by_exploration_noise():
    hidden_by_noise = (
        "exploration={_target_:lit_rl.data.noise.GaussianNoise,scale:1e3}",
        "callbacks.noise_decay=null",
    )
    arguments = [
        argument
        for argument in get_arguments("LinearRewardEnv", COLLAPSE, AT_THE_END)
        if argument != "exploration=null"
    ]
    lit_rl.fit(*arguments, *hidden_by_noise, "callbacks.best_checkpoint.evaluation_budget=5")
    assert get_action() == 0.9


def test_candidates_that_cannot_win_are_pruned(monkeypatch):
    monkeypatch.setattr(LinearRewardEnv, "step_count", 0)
    lit_rl.fit(
        *get_arguments(
            "LinearRewardEnv", COLLAPSE, AT_THE_END, "callbacks.best_checkpoint.evaluation_budget=9"
        )
    )
    good_count, bad_count, full_cost = 16, 25, 32 * 5  # one snapshot for every 50 steps
    assert (
        good_count * full_cost * 0.9
        < LinearRewardEnv.step_count - 2000
        < (good_count + bad_count / 3) * full_cost
    )
    assert get_action() == 0.9


@pytest.mark.parametrize("mode", ["at the end", "by score"])
def test_tie_selects_last_policy_within_evaluation_budget(mode, monkeypatch):
    monkeypatch.setattr(LinearRewardEnv, "step_count", 0)
    run = lit_rl.fit(*get_arguments("LinearRewardEnv", [[0, 0.3]], *MODES[mode]))
    assert run.summary["best"]["steps"] == 2000
    assert (LinearRewardEnv.step_count > 2000) == (
        mode == "at the end"
    ) and LinearRewardEnv.step_count <= 2100


def test_selection_does_not_affect_training_and_resumes_bit_exact(monkeypatch):
    recipe = "tennis.yaml", *SMALL, "max_steps=3000", STOP
    reference, without_selection = lit_rl.fit(*recipe), lit_rl.fit(*recipe, "callbacks.best_checkpoint=null")
    assert reference.summary["best"]["monitor"] == "evaluation"
    torch.testing.assert_close(load_weights(reference), load_weights(without_selection), atol=0, rtol=0)
    monkeypatch.setenv("STOP", "SIGINT 9 0")
    with pytest.raises(Interrupted):
        lit_rl.fit(*recipe, run_dir="resumed")
    monkeypatch.delenv("STOP")
    assert_same_run(lit_rl.resume("resumed", allow=[STOP.partition("=")[2]]), reference)


ALLOW = ["tests.fault_injection.LinearRewardEnv", f"{__name__}.SetAction"]


def test_disabling_periodic_evaluation_keeps_best_policy():
    lit_rl.fit(*get_arguments("LinearRewardEnv", COLLAPSE, PERIODIC))
    lit_rl.resume("run", AT_THE_END, max_steps=2500, allow=ALLOW)
    assert get_action() == 0.9


def test_changing_monitor_archives_previous_best():
    steps = lit_rl.fit(*get_arguments("LinearRewardEnv", COLLAPSE, PERIODIC)).summary["best"]["steps"]
    lit_rl.resume("run", "callbacks.best_checkpoint.monitor=rolling_mean", max_steps=2500, allow=ALLOW)
    assert get_action(f"best-evaluation-{steps}") == 0.9


def test_interrupted_resume_replaces_outdated_best(monkeypatch):
    lit_rl.fit(*get_arguments("LinearRewardEnv", [[0, 0.0], [2100, 0.9]], AT_THE_END, STOP))
    monkeypatch.setenv("STOP", "SIGINT 55 0")
    with pytest.raises(Interrupted):
        lit_rl.resume("run", max_steps=9000, allow=[*ALLOW, STOP.partition("=")[2]])
    assert get_action() == 0.9


@pytest.mark.parametrize("monitor", ["auto", "rolling_mean"])
def test_changing_task_resets_best_score(monitor):
    monitor = f"callbacks.best_checkpoint.monitor={monitor}"
    run = lit_rl.fit("reacher.yaml", *TINY, monitor, "env.goal_size=99", max_episodes=1)
    assert run.summary["best"]["score"] == pytest.approx(40.04)
    lit_rl.resume(run, "env.goal_size=0.01", max_episodes=2)
    assert (
        run.summary["best"]["score"] == run.summary["best_rolling_mean"] == run.episodes[1].rolling_mean == 0
    )
    assert len(list(run.path.glob("best-*-2002.ckpt"))) == 1


def test_only_reference_recipes_monitor_rolling_mean():
    for name in ("reacher_gaussian", "reacher_batchnorm", "tennis_maddpg", "reacher", "tennis", "pendulum"):
        monitor = compose_config(find_recipe(name))["callbacks"]["best_checkpoint"]["monitor"]
        assert monitor == ("rolling_mean" if "_" in name else "auto")


@pytest.mark.parametrize(("recipe", "monitor"), [("tennis_competitive", "evaluation"), ("tennis", "elo")])
def test_unsupported_monitor_is_rejected(recipe, monitor):
    with pytest.raises(InputError, match=f"monitor={monitor} needs"):
        lit_rl.fit(recipe, *SMALL, f"callbacks.best_checkpoint.monitor={monitor}")


def test_time_limit_truncates_episodes_at_exact_length():
    results = run_limited_episodes(EchoEnv(slots=2, length=10**6), lambda obs: obs, 3, 0, time_limit=7)
    assert list(results) == [(7, True)] * 3
    results = list(run_limited_episodes(DynamicAgentsEnv(), lambda obs: 0 * obs[:, :1], 40, 0, time_limit=3))
    assert len(results) == 40 and 0 < sum(is_truncated for _, is_truncated in results) < 40


def fill_pool(scores):
    """One episode in each iteration."""
    pool = CandidatePool(1)
    for iteration, score in enumerate(scores):
        snapshot = {"state_dict": {"weight": np.zeros(1)}, "lit_rl": {"progress": {"iterations": iteration}}}
        pool.add_snapshot_if_due(iteration, snapshot.copy)
        pool.add_episode(float(score), 10)
    return pool


@pytest.mark.parametrize("count", [40, 1000])
def test_pool_detects_score_drop_with_few_false_positives(count):
    rng, false_positives = np.random.default_rng(0), 0
    for _ in range(10):
        for scores in (rng.normal(size=count), rng.exponential(size=count), rng.random(count) < 0.5):
            false_positives += fill_pool(scores).find_better_than_last() is not None
        drop = int(rng.integers(count // 3, count - 10))
        pool = fill_pool(rng.normal(size=count) + 5 * (np.arange(count) < drop))
        assert get_iteration(pool.find_better_than_last().checkpoint) < drop
        assert min(count, MAX_CANDIDATES / 2) <= len(pool.get_candidates()) <= MAX_CANDIDATES
    assert false_positives <= 1


def test_last_policy_is_kept_after_recovery():
    scores = np.random.default_rng(0).normal(size=300) + np.repeat([9, 0, 9], [200, 92, 8])
    assert fill_pool(scores).find_better_than_last() is None
    assert fill_pool(scores[:-8]).find_better_than_last() is not None


def test_half_of_tennis_selection_episodes_follow_another_episode():
    """A policy can score 2.6 from a serve, and 0.2 in the episodes that follow a time limit."""
    env = Tennis().make_parallel(32)
    receive, has_ended = env.receive, np.zeros(env.slots, bool)

    def reward_later_episodes():
        step = receive()
        reward = has_ended & step.terminated
        has_ended[step.terminated] = True
        return step._replace(reward=reward)

    env.receive = reward_later_episodes
    scores = run_limited_episodes(env, lambda obs: np.zeros((len(obs), 2)), 32, 0, 2000)
    assert sorted(score for score, _ in scores) == [0] * 16 + [1] * 16

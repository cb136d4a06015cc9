import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from lit_rl.envs.reacher import Reacher
from lit_rl.evaluation.scoring import run_episodes
from tests import reference_reacher
from tests.unity_data import UNITY, load_real_actors, load_real_policy, needs_unity_data

ENV_ID = "lit_rl:LitRL/Reacher-v0"


@needs_unity_data
def test_one_step_predictions_match_unity_recording():
    recording = np.load(UNITY / "recordings" / "reacher.npz")
    obs, non_terminal = recording["obs"], ~recording["done"].astype(bool)
    env = gymnasium.make_vec(ENV_ID, num_envs=int(non_terminal.sum()))
    env.reset(options={"observation": obs[:-1][non_terminal]})
    next_obs, reward, *_ = env.step(recording["act"][non_terminal])
    assert np.percentile(np.abs(next_obs - obs[1:][non_terminal]).max(1), 99) < 1e-4
    np.testing.assert_allclose(reward, recording["rew"][non_terminal], atol=1e-6)
    assert reward.any()


@needs_unity_data
def test_reset_matches_udacity_build():
    expected = json.loads((UNITY / "recordings" / "first_observations.json").read_text())["reacher"][
        "observation"
    ]
    expected, obs = np.ravel(expected), Reacher().reset(0).obs[0]
    fixed_columns = np.delete(np.arange(33), [26, 28, 32])
    np.testing.assert_allclose(obs[fixed_columns], expected[fixed_columns], atol=1e-5)
    assert np.hypot(obs[26], obs[28]) == pytest.approx(np.hypot(expected[26], expected[28]))


@needs_unity_data
@pytest.mark.parametrize("index", range(3))
def test_actors_trained_on_real_build_reproduce_their_scores(index):
    actor = load_real_actors("reacher")[index]
    [score] = run_episodes(Reacher(arms=100), load_real_policy(actor), 1, seed=0)
    assert score == pytest.approx(actor["prototype_score"], abs=0.5)


def test_episode_truncates_after_1001_steps_with_final_obs():
    env, actions = gymnasium.make_vec(ENV_ID, num_envs=3), np.full((3, 4), 0.3, np.float32)
    first, _ = env.reset(seed=0)
    for _ in range(1000):
        before, _, terminated, truncated, _ = env.step(actions)
        assert not (terminated | truncated).any()
    obs, _, terminated, truncated, info = env.step(actions)
    assert truncated.all() and not terminated.any()
    np.testing.assert_array_equal(obs[:, :26], first[:, :26])
    env.reset(options={"observation": before})
    np.testing.assert_allclose(info["final_obs"], env.step(actions)[0], atol=1e-3)


def test_goal_rotates_four_times_goal_speed_degrees_per_step():
    env = gymnasium.make_vec(ENV_ID, num_envs=50)
    obs, _ = env.reset(seed=0)
    after = env.step(np.zeros((50, 4)))[0]
    angle = np.angle((after[:, 28] + 1j * after[:, 26]) / (obs[:, 28] + 1j * obs[:, 26]), deg=True)
    np.testing.assert_allclose(angle, 4 * obs[:, 32], atol=1e-3)


def test_arm_dynamics_are_independent_of_batch_size():
    batched, single, rng = Reacher(arms=37), Reacher(arms=1), np.random.default_rng(0)
    single.restore(batched.restore(batched.reset(0).obs).obs[35])
    for actions in rng.uniform(-1, 1, (20, 37, 4)):
        batched.send(actions)
        single.send(actions[35:36])
        np.testing.assert_allclose(batched.receive().obs[35:36], single.receive().obs, atol=1e-5)


def test_actions_are_clipped():
    first, second = Reacher(), Reacher()
    for env, torque in ((first, 1), (second, 50)):
        env.reset(0)
        env.send(np.full((20, 4), torque))
    np.testing.assert_array_equal(first.receive().obs, second.receive().obs)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_single_arm_passes_check_env():
    check_env(gymnasium.make(ENV_ID).unwrapped)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation": np.zeros((3, 33))}, r"\(2, 33\)"),
        ({"observation": np.full((2, 33), np.nan)}, "finite"),
        ({"obs": 0}, "'observation'"),
    ],
)
def test_rejects_invalid_reset_options(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make_vec(ENV_ID, num_envs=2).reset(options=options)


def test_vectorized_solver_matches_reference_implementation():
    env, rng = Reacher(arms=5), np.random.default_rng(0)
    env.reset(0)
    for _ in range(60):
        env.send(rng.uniform(-1, 1, (5, 4)))
    arms, actions = env.state_dict()["arms"].copy(), rng.uniform(-1, 1, (5, 4)).astype(np.float32)
    rewards = reference_reacher.step_arms(arms, actions.astype(float), goal_radius=12.5)
    env.goal_size = 25.0
    env.send(actions)
    assert 0 < np.count_nonzero(rewards) < 5
    np.testing.assert_allclose(env.receive().reward, rewards, rtol=1e-6)
    np.testing.assert_allclose(env.state_dict()["arms"], arms, atol=1e-9)

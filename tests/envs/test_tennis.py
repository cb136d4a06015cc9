import json

import gymnasium
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.envs import tennis_v0
from lit_rl.envs.tennis import Tennis, rules
from lit_rl.envs.tennis.physics import BALL, LEFT, RIGHT
from lit_rl.envs.tennis_match import TennisMatch
from lit_rl.evaluation.scoring import run_episodes
from tests.unity_data import UNITY, load_real_actors, load_real_policy, needs_unity_data

ENV_ID = "lit_rl:LitRL/Tennis-v0"
RESTING_Y = -1.852162
ZERO_ACTIONS = np.zeros((2, 2))


def set_up_court(ball, hitter=rules.NO_RACKET, left=(-10, RESTING_Y), right=(10, RESTING_Y), env=None):
    env = env or Tennis()
    env.reset(0)
    env.courts["bodies"] = [(*left, 0, 0), (*right, 0, 0), ball]
    env.courts["credited"] = env.courts["hitter"] = hitter
    return env


def step_env(env, actions=ZERO_ACTIONS):
    env.send(actions)
    return env.receive()


def run_until_terminated(env, actions=ZERO_ACTIONS):
    steps = [step_env(env, actions)]
    while not steps[-1].terminated.any():
        steps.append(step_env(env, actions))
    return sum(step.reward for step in steps).tolist()


def replay_recording():
    """Returns the racket errors, the ball errors, the simulator's rewards and Unity's rewards.

    The recording has one racket, and the ball's velocity where Udacity's build repeats the racket's.
    """
    recording = np.load(UNITY / "recordings" / "tennis.npz")
    non_terminal, frames = ~recording["done"].astype(bool), recording["obs"][:, 16:].astype(float)
    before, after = frames[:-1][non_terminal], frames[1:][non_terminal]
    env = Tennis(courts=len(before))
    courts, bodies, x, vx = env.courts, env.courts["bodies"], before[:, 4], before[:, 6]
    bodies[:, LEFT], bodies[:, RIGHT], bodies[:, BALL] = before[:, :4], (10, 100, 0, 0), before[:, 4:]
    courts["credited"] = np.where(vx < 0, RIGHT, LEFT)
    courts["in_trigger"] = (abs(x - 0.02 * vx) < 0.5) & (abs(x) < 0.52)
    actions = np.zeros((len(before), 2, 2))
    actions[:, LEFT] = recording["act"][non_terminal]
    result = step_env(env, actions.reshape(-1, 2))
    obs = result.obs if result.final_obs is None else result.final_obs
    ball = np.hstack([obs[LEFT::2, 20:22], bodies[:, BALL, 2:].clip(-9, 9)])
    on_left_half = (x < 0) | (after[:, 4] < 0)
    racket_errors = abs(obs[LEFT::2, 16:20] - after[:, :4]).max(1)
    return (
        racket_errors,
        abs(ball - after[:, 4:]).max(1)[on_left_half],
        result.reward[LEFT::2],
        recording["rew"][non_terminal],
    )


@needs_unity_data
def test_one_step_predictions_match_unity_recording():
    racket_errors, ball_errors, rewards, expected_rewards = replay_recording()
    assert (len(racket_errors), len(ball_errors)) == (7743, 4083)
    assert racket_errors.max() < 1e-4 and ball_errors.max() < 1e-4
    np.testing.assert_allclose(rewards, expected_rewards, atol=1e-6)
    assert rewards.any()


def test_transition_matches_udacity_build():
    env = set_up_court(
        (6.83172083, 5.99607611, 0, -0.1962), left=(-7.38993645, -1.5), right=(6.70024681, -1.5)
    )
    expected = [
        [-4.38993692, -1.55886006, 30, -0.981, 6.83172083, 5.91759634, 30, -0.981],
        [-9.57725811, -1.55886006, -28.77009964, -0.981, -6.83172083, 5.91759634, -28.77009964, -0.981],
    ]
    obs = step_env(env, [[1.738, -0.251], [-0.95900332, -1.417]]).obs
    np.testing.assert_allclose(obs[:, 16:], expected, atol=1e-5)


@needs_unity_data
def test_reset_matches_udacity_build():
    expected = json.loads((UNITY / "recordings" / "first_observations.json").read_text())["tennis"][
        "observation"
    ]
    expected, obs = np.reshape(expected, (-1, 24))[0], Tennis(courts=500).reset(0).obs
    fixed_columns = np.delete(np.arange(24), [16, 20])
    np.testing.assert_allclose(obs[:, fixed_columns] - expected[fixed_columns], 0, atol=0.06)
    for distances in (-obs[:, 16], abs(obs[:, 20])):
        assert (distances.min(), distances.mean(), distances.max()) == pytest.approx((6, 7, 8), abs=0.08)
    assert np.mean(obs[::2, 20] > 0) == pytest.approx(0.5, abs=0.07)


@needs_unity_data
@pytest.mark.parametrize("index", range(4))
@pytest.mark.system
def test_actors_trained_on_real_build_match_reference_simulator_scores(index):
    actor = load_real_actors("tennis")[index]
    scores = list(run_episodes(Tennis(courts=100), load_real_policy(actor), 300, seed=0))
    standard_error = actor["prototype_std"] * (2 / 300) ** 0.5
    assert np.mean(scores) == pytest.approx(actor["prototype_score"], abs=3 * standard_error)


def test_random_policy_score_matches_real_build():
    rng = np.random.default_rng(0)
    runner = EnvRunner(Tennis(courts=20), lambda obs: rng.uniform(-1, 1, (len(obs), 2)), seed=0)
    episodes = runner.collect(5000).episodes
    assert np.mean([episode.score for episode in episodes]) == pytest.approx(0.018, abs=0.003)
    assert np.mean([episode.length for episode in episodes]) == pytest.approx(18.4, abs=0.6)


def test_frame_stack_is_oldest_first_and_zeroed_on_reset():
    env = Tennis()
    observations = [env.reset(0).obs]
    while not (last_step := step_env(env, [[-1, 1], [-1, 0]])).terminated.any():
        observations.append(last_step.obs)
    assert len(observations) == 15  # an untouched serve falls for 72 substeps
    for before, after in zip(observations, [*observations[1:], last_step.final_obs], strict=True):
        np.testing.assert_array_equal(after[:, :16], before[:, 8:])
        np.testing.assert_array_equal(after[:, 22:], after[:, 18:20])
    assert last_step.terminated.all() and not last_step.obs[:, :16].any()
    assert last_step.obs[:, 21] == pytest.approx(5.9765, abs=1e-4)  # served three substeps ago


@pytest.mark.parametrize(
    ("ball", "hitter", "returns", "loser"),
    [
        pytest.param((-5, 0, 0, 0), rules.NO_RACKET, [-0.01, 0], LEFT, id="a dropped serve"),
        pytest.param((-2, 3, 5, 0), LEFT, [0.1, -0.01], RIGHT, id="left wins"),
        pytest.param((2, 3, -5, 0), RIGHT, [-0.01, 0.1], LEFT, id="right wins"),
        pytest.param((-2, -1.5, 9, 0), LEFT, [-0.01, 0], LEFT, id="left into the net"),
        pytest.param((2, -1.5, -9, 0), RIGHT, [0, -0.01], RIGHT, id="right into the net"),
        pytest.param((-1, 5, 9, 5), LEFT, [0.09, 0], LEFT, id="left hits long"),
        pytest.param((1, 5, -9, 5), RIGHT, [-0.01, 0.1], RIGHT, id="right hits long, and left is penalized"),
        pytest.param((9, 5, 9, 0), RIGHT, [0, -0.01], RIGHT, id="right into its own wall"),
    ],
)
def test_rewards_penalties_and_point_loser(ball, hitter, returns, loser):
    assert run_until_terminated(set_up_court(ball, hitter)) == pytest.approx(returns)
    match = TennisMatch(courts=1)
    match.opponent = lambda obs: np.zeros((len(obs), 2))
    match.reset(0)
    set_up_court(ball, hitter, env=match.scene)
    assert run_until_terminated(match, ZERO_ACTIONS[:1]) == [1 if loser == RIGHT else -1]


@pytest.mark.parametrize(("x", "reward"), [(-5, -1), (5, 1)])
def test_stalling_racket_loses_the_point(x, reward):
    match = TennisMatch(courts=1)
    match.opponent = lambda obs: np.zeros((len(obs), 2))
    match.reset(0)
    steps = []
    while not (steps and steps[-1].terminated):
        match.scene.courts["bodies"][:, BALL] = x, 2, 0, 0
        steps.append(step_env(match, ZERO_ACTIONS[:1]))
    assert len(steps) in (50, 51) and sum(step.reward for step in steps) == reward
    assert steps[-1].obs[0, 21] == 6 and not steps[-1].obs[0, :16].any()


def test_truncation_resets_rackets_but_not_ball():
    env = set_up_court((-5, 5, 3, 0))
    env.courts["length"] = 999
    assert not step_env(env).truncated.any()
    last_step = step_env(env)
    assert last_step.truncated.all() and not last_step.terminated.any()
    np.testing.assert_array_equal(last_step.obs[:, 20:22], last_step.final_obs[:, 20:22])
    assert last_step.final_obs[:, 16].tolist() == [-10, -10] and (last_step.obs[:, 16] >= -8).all()


def test_vector_env_courts_are_independent_and_seeded():
    def collect_rollout(seed):
        env, rng = gymnasium.make_vec(ENV_ID, num_envs=6), np.random.default_rng(0)
        env.reset(seed=seed)
        obs, _, terminated, *_ = zip(*(env.step(rng.uniform(-1, 1, (6, 2))) for _ in range(200)), strict=True)
        return np.array(obs), np.array(terminated)

    obs, terminated = collect_rollout(0)
    np.testing.assert_array_equal(terminated[:, ::2], terminated[:, 1::2])
    np.testing.assert_array_equal(obs[:, ::2, 20], -obs[:, 1::2, 20])
    assert (terminated[:, 0] != terminated[:, 2]).any()
    assert (collect_rollout(0)[0] == obs).all() and (collect_rollout(1)[0] != obs).any()


def test_rejects_odd_num_envs_and_wrong_action_shape():
    with pytest.raises(ValueError, match=r"positive and even .*, got 3"):
        gymnasium.make_vec(ENV_ID, num_envs=3)
    with pytest.raises(ValueError, match=r"\(4, 2\), got \(2, 2\)"):
        gymnasium.make_vec(ENV_ID, num_envs=4).step(ZERO_ACTIONS)


@pytest.mark.filterwarnings("error")
def test_passes_pettingzoo_api_and_seed_tests():
    parallel_api_test(tennis_v0.parallel_env(), num_cycles=1000)
    parallel_seed_test(tennis_v0.parallel_env)

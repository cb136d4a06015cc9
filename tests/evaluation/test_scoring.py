import numpy as np

from lit_rl.envs.reacher import Reacher
from lit_rl.evaluation import scoring


def test_batched_reacher_episodes_have_the_scores_of_consecutive_ones(monkeypatch):
    def policy(obs):
        row_counts.add(len(obs))
        return np.sin(obs[:, 25:29])

    monkeypatch.setattr(scoring, "MAX_BATCHED_ARMS", 7)
    env, row_counts = Reacher(arms=2, goal_size=16, goal_speed=2, goal_height=-3), set()
    scores = list(scoring.run_episodes(env, policy, 4, seed=1))
    assert row_counts == {6, 2} and len(set(scores)) == 4
    assert scores == [score for score, _ in scoring.run_limited_episodes(env, policy, 4, 1, 2000)]

"""Runs Reacher's consecutive episodes in parallel, since a step of a few arms is mostly Python overhead."""

import numpy as np

from lit_rl.envs.base import Step
from lit_rl.envs.reacher import Reacher


class ReacherBatch(Reacher):
    """Each reset starts the next `episodes` episodes of `env`, so that a seed selects the same ones."""

    def __init__(self, env: Reacher, episodes: int) -> None:
        super().__init__(arms=episodes * env.slots, goal_size=env.goal_size)
        self.score_rule, self._env, self._episodes = env.score_rule, env, episodes

    def reset(self, seed: int | None = None) -> Step:
        initial_states = []
        for index in range(self._episodes):
            self._env.reset(None if index else seed)
            initial_states.append(self._env.state_dict()["arms"].copy())  # an observation is only float32
        super().reset()
        return self.restore(np.concatenate(initial_states))

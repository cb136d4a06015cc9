"""Udacity's Reacher scene, reimplemented: two-link arms that keep a hand inside an orbiting goal."""

import numpy as np

from lit_rl.envs.base import Environment, ScoreRule, Step
from lit_rl.envs.reacher import physics

EPISODE_LENGTH = 1001  # Unity's limit of 1,000 ends an episode one step late


class Reacher(Environment):
    """Any number of independent arms, whose episodes all end together.

    Args:
        arms: Udacity's two builds have 20 and 1.
        goal_size: The goal's diameter.
        goal_speed: The maximum angular speed of a goal, in degrees per substep, in either direction.
        goal_height: -1 in Udacity's build, 0 in Unity's later version of the scene.
    """

    obs_size = physics.OBS_SIZE
    action_size = 4
    frames_per_second = 25.0  # twice real time
    about = (
        "Each two-link arm is rewarded while its hand is inside a goal that orbits it, and applies two "
        "torques at each joint. An episode has 1,001 steps, and its score is the arms' mean return, at most "
        "40.04. The environment is lit_rl's reimplementation of Udacity's Unity build."
    )
    state_attributes = ("_rng", "_arms", "_length")

    def __init__(
        self, *, arms: int = 20, goal_size: float = 5.0, goal_speed: float = 1.0, goal_height: float = -1.0
    ) -> None:
        if arms < 1:
            raise ValueError(f"arms must be at least 1, got {arms}.")
        self.slots = arms
        self.score_rule = ScoreRule(slots_per_episode=arms, combine=np.mean, solved_score=30.0)
        self.goal_size, self.goal_speed, self.goal_height = goal_size, goal_speed, goal_height
        self._rng = np.random.default_rng()
        self._start_episode()

    def reset(self, seed: int | None = None) -> Step:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._start_episode()
        return Step.first(self._get_obs())

    def restore(self, obs: np.ndarray) -> Step:
        """Sets the state of each arm and its goal from an observation. A single observation is broadcast."""
        obs = np.asarray(obs, np.float64)
        if obs.shape not in (self._arms.shape, (self.obs_size,)):
            raise ValueError(f"Expected observations of shape {self._arms.shape}, got {obs.shape}.")
        if not np.isfinite(obs).all():
            raise ValueError("Observations must be finite.")
        self._arms[:] = obs
        return Step.first(self._get_obs())

    def send(self, actions: np.ndarray) -> None:
        self._reward = physics.step_arms(self._arms, self.checked_actions(actions), self.goal_size / 2)
        self._length += 1

    def receive(self) -> Step:
        obs, all_false = self._get_obs(), np.zeros(self.slots, bool)
        if self._length < EPISODE_LENGTH:
            return Step(obs, self._reward, all_false, np.zeros(self.slots, bool))
        self._start_episode()
        return Step(self._get_obs(), self._reward, terminated=all_false, truncated=~all_false, final_obs=obs)

    def make_parallel(self, episodes: int) -> "Reacher | None":
        if type(self) is not Reacher:  # a subclass may define a different task
            return None
        env = Reacher(
            arms=episodes, goal_size=self.goal_size, goal_speed=self.goal_speed, goal_height=self.goal_height
        )
        env.score_rule = ScoreRule()  # one episode per arm, which does not change the mean
        return env

    def render(self) -> np.ndarray:
        from lit_rl.envs.reacher.rendering import render_frame

        return render_frame(self._arms, self.goal_size)

    def _get_obs(self) -> np.ndarray:
        return self._arms.astype(np.float32)

    def _start_episode(self) -> None:
        self._length = 0
        self._arms = arms = np.zeros((self.slots, self.obs_size))
        for link, height in ((physics.UPPER, -4.0), (physics.LOWER, -10.0)):
            arms[:, link * physics.LINK_SIZE + physics.ORIGIN + 1] = height
            arms[:, link * physics.LINK_SIZE + physics.ROTATION] = 1.0  # 180° about x: hanging down
        angle = np.radians(self._rng.integers(360, size=self.slots))
        arms[:, physics.GOAL] = physics.GOAL_ORBIT_RADIUS * np.sin(angle)
        arms[:, physics.GOAL + 1] = self.goal_height
        arms[:, physics.GOAL + 2] = physics.GOAL_ORBIT_RADIUS * np.cos(angle)
        arms[:, physics.HAND_OFFSET + 1] = 1.0
        arms[:, physics.GOAL_SPEED] = self.goal_speed * self._rng.uniform(-1, 1, self.slots)

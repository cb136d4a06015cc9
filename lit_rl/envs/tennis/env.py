"""Udacity's Tennis scene, reimplemented: two rackets that are rewarded for keeping a ball in play."""

from collections import deque

import numpy as np

from lit_rl.envs.base import Environment, ScoreRule, Step
from lit_rl.envs.tennis import rules
from lit_rl.envs.tennis.physics import BALL, SIDE, X, Y

START_DISTANCE = (6.0, 8.0)  # from the net, of a serve and of a racket
START_HEIGHT = -1.5


class Tennis(Environment):
    """Any number of courts, with independent episodes. Court k has slots 2k (left) and 2k + 1 (right)."""

    obs_size = rules.FRAMES * rules.FRAME_SIZE
    action_size = 2
    arena_size = 2
    score_rule = ScoreRule(slots_per_episode=2, combine=np.max, solved_score=0.5)
    frames_per_second = 20.0  # twice real time
    about = (
        "Two rackets, which can run and jump, keep a ball in play. One gets 0.1 for hitting it over the net, "
        "and -0.01 for a fault. An episode's score is the higher of their returns. The environment is "
        "lit_rl's reimplementation of Udacity's Unity build."
    )
    state_attributes = ("_rng", "courts", "_obs")

    def __init__(self, *, courts: int = 1) -> None:
        if courts < 1:
            raise ValueError(f"courts must be at least 1, got {courts}.")
        self.slots = 2 * courts
        self._rng = np.random.default_rng()
        self._trail: deque[np.ndarray] = deque(maxlen=6)  # ball positions in the most recent frames
        self.reset()

    def reset(self, seed: int | None = None) -> Step:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.courts = np.zeros(self.slots // 2, rules.COURT)
        self.courts["next_serve"] = self._sample_serves(len(self.courts))
        rules.serve_all(self.courts)
        self._obs = np.zeros((self.slots, self.obs_size), np.float32)
        self._start_episodes(np.ones(self.slots, bool))
        return Step.first(self._obs.copy())

    def send(self, actions: np.ndarray) -> None:
        self._actions = self.checked_actions(actions)

    def receive(self) -> Step:
        reward = np.empty(self.slots, np.float32)
        terminated, truncated, final_obs = np.empty(self.slots, bool), np.empty(self.slots, bool), None
        any_done = rules.step_courts(self.courts, self._actions, reward, terminated, truncated)
        rules.push_frames(self.courts, self._obs)
        if any_done:
            final_obs = self._obs.copy()
            self._start_episodes(terminated | truncated)
        return Step(self._obs.copy(), reward, terminated, truncated, final_obs)

    def make_parallel(self, episodes: int) -> "Tennis | None":
        """Two episodes per court, since one that follows a truncation has no serve, and is often harder."""
        return Tennis(courts=(episodes + 1) // 2) if type(self) is Tennis else None  # a subclass may differ

    def render(self) -> np.ndarray:
        """Renders the first court."""
        from lit_rl.envs.tennis.rendering import render_frame

        bodies = self.courts["bodies"][0]
        if self.courts["length"][0] == 0:
            self._trail.clear()
        frame = render_frame(bodies, self._trail)
        self._trail.append(bodies[BALL, [X, Y]])
        return frame

    def reset_courts(self, court_mask: np.ndarray) -> np.ndarray:
        """Starts a new episode, with a serve, on the masked courts. Returns every slot's observation."""
        selected = self.courts[court_mask]
        rules.serve_all(selected)
        self.courts[court_mask] = selected
        self._start_episodes(court_mask.repeat(2))
        return self._obs.copy()

    def _start_episodes(self, slot_mask: np.ndarray) -> None:
        """Resets the rackets only: the ball is already served, or stays in flight after a truncation."""
        courts = self.courts[slot_mask[::2]]
        rackets = courts["bodies"][:, :BALL]
        rackets[:] = 0
        rackets[..., X] = -self._rng.uniform(*START_DISTANCE, (len(courts), 2)) * SIDE
        rackets[..., Y] = START_HEIGHT
        courts["length"], courts["next_serve"] = 0, self._sample_serves(len(courts))
        obs = np.zeros((2 * len(courts), self.obs_size), np.float32)
        rules.push_frames(courts, obs)
        self.courts[slot_mask[::2]], self._obs[slot_mask] = courts, obs

    def _sample_serves(self, count: int) -> np.ndarray:
        return np.copysign(self._rng.uniform(*START_DISTANCE, count), self._rng.random(count) - 0.5)

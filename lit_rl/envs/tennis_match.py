"""Competitive Tennis, against a fixed opponent."""

import numpy as np

from lit_rl.envs.base import Match, ScoreRule, Step
from lit_rl.envs.tennis import Tennis
from lit_rl.envs.tennis.physics import BALL, LEFT, RIGHT, X
from lit_rl.errors import InputError

MAX_STEPS_ON_HALF = 50  # 5 s; a serve takes under 3 s


def _compute_win_score(returns: np.ndarray) -> float:
    return (returns[0] + 1) / 2


class TennisMatch(Match):
    """One slot for each court's left racket. An episode is a point, with reward 1 if won and -1 if lost.

    A ball on the floor is lost by that half's racket. One in the net or a back wall is lost by its hitter.
    To prevent stalling for a draw, a racket also loses if the ball stays on its half too long.
    """

    obs_size, action_size = Tennis.obs_size, Tennis.action_size
    score_rule = ScoreRule(combine=_compute_win_score, window=1000, name="win rate")
    frames_per_second = Tennis.frames_per_second
    about = "Competitive Tennis against an opponent. An episode is a point: 1 if won, 0.5 if drawn, else 0."
    state_attributes = ("scene", "_obs", "_half", "_steps_there")

    def __init__(self, *, courts: int = 32) -> None:
        self.scene, self.slots = Tennis(courts=courts), courts

    def reset(self, seed: int | None = None) -> Step:
        self._obs = self.scene.reset(seed).obs
        self._half, self._steps_there = self._get_ball_half(), np.zeros(self.slots, int)
        return Step.first(self._obs[LEFT::2])

    def send(self, actions: np.ndarray) -> None:
        if self.opponent is None:
            raise InputError("TennisMatch needs an opponent. tennis_competitive.yaml sets one by self-play.")
        joint_actions = self.opponent(self._obs)  # per-agent actors require both rackets' observations
        joint_actions[LEFT::2] = self.checked_actions(actions)
        self.scene.send(joint_actions)

    def receive(self) -> Step:
        step = self.scene.receive()
        self._obs, final_obs = step.obs, step.final_obs
        terminated, truncated, half = step.terminated[LEFT::2], step.truncated[LEFT::2], self._get_ball_half()
        self._steps_there = np.where(
            (half == self._half) & ~terminated & ~truncated, self._steps_there + 1, 0
        )
        timed_out = self._steps_there >= MAX_STEPS_ON_HALF
        reward = np.where(np.where(timed_out, half, self.scene.courts["loser"]) == RIGHT, 1.0, -1.0) * (
            terminated | timed_out
        )
        if timed_out.any():
            final_obs = step.obs if final_obs is None else final_obs
            self._obs, self._steps_there[timed_out] = self.scene.reset_courts(timed_out), 0
        self._half = self._get_ball_half()
        left_final_obs = None if final_obs is None else final_obs[LEFT::2]
        return Step(self._obs[LEFT::2], reward, terminated | timed_out, truncated, left_final_obs)

    def render(self) -> np.ndarray:
        return self.scene.render()

    def _get_ball_half(self) -> np.ndarray:
        return np.where(self.scene.courts["bodies"][:, BALL, X] < 0, LEFT, RIGHT)

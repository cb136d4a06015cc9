"""Measures the error of the built-in simulators against a real Unity build.

Open-loop trajectories diverge however accurate a simulator is, so each step starts from the build's state.
"""

from collections import defaultdict

import numpy as np

from lit_rl.envs.base import Environment
from lit_rl.envs.reacher import Reacher, physics
from lit_rl.envs.tennis import Tennis, rules
from lit_rl.envs.tennis import physics as tennis
from lit_rl.errors import InputError

LINK_OFFSETS = np.array([[0], [physics.LINK_SIZE]])
CURRENT_FRAME = rules.FRAME_SIZE * (rules.FRAMES - 1)


class ReacherReference:
    COLUMNS = (
        ("link positions", LINK_OFFSETS + np.arange(0, 3)),
        ("link rotations", LINK_OFFSETS + np.arange(3, 7)),
        ("angular velocities", LINK_OFFSETS + np.arange(7, 10)),
        ("velocities", LINK_OFFSETS + np.arange(10, 13)),
        ("goal", np.arange(26, 33)),
    )

    def __init__(self, num_agents: int, goal_size: float) -> None:
        self.env = Reacher(arms=num_agents, goal_size=goal_size)

    def sync_state(self, obs: np.ndarray, episode_start: np.ndarray) -> None:
        self.env.reset()  # resets the step counter, so that the simulator never truncates
        self.env.restore(obs)


class TennisReference:
    """Udacity's build does not expose the ball's velocity or last hitter, so the simulator keeps its own."""

    COLUMNS = (
        ("racket position", CURRENT_FRAME + np.arange(0, 2)),
        ("racket velocity", CURRENT_FRAME + np.array([2, 3, 6, 7])),
        ("ball position", CURRENT_FRAME + np.arange(4, 6)),
    )

    def __init__(self, num_agents: int) -> None:
        self.env = Tennis(courts=num_agents // 2)

    def sync_state(self, obs: np.ndarray, episode_start: np.ndarray) -> None:
        courts, frames = self.env.courts, obs[:, CURRENT_FRAME:].reshape(-1, 2, rules.FRAME_SIZE)
        bodies, mirror = courts["bodies"], np.array([[side, 1, side, 1] for side in tennis.SIDE])
        bodies[:, : tennis.BALL] = frames[..., :4] * mirror
        bodies[:, tennis.BALL, :2] = frames[:, tennis.LEFT, 4:6]
        courts["length"] = 0
        # A served ball has fallen g dt² n (n + 1) / 2 in n substeps, which determines its velocity.
        fall_distance = (rules.SERVE_HEIGHT - bodies[:, tennis.BALL, tennis.Y]) / (
            tennis.GRAVITY * tennis.DT**2
        )
        substeps = np.round((np.sqrt(1 + 8 * fall_distance.clip(0)) - 1) / 2)
        served = episode_start[::2] & (np.abs(fall_distance - substeps * (substeps + 1) / 2) < 0.01)
        bodies[served, tennis.BALL, tennis.VX] = 0
        bodies[served, tennis.BALL, tennis.VY] = -tennis.GRAVITY * tennis.DT * substeps[served]
        courts["credited"][served] = rules.NO_RACKET


def compute_one_step_errors(build: Environment, steps: int, goal_size: float) -> dict[str, np.ndarray]:
    """Takes random actions. Returns each quantity's maximum absolute error, per agent and step."""
    step, rng = build.reset(), np.random.default_rng(0)
    num_agents = build.slots if step.deciding is None else int(step.deciding.sum())
    sizes = build.obs_size, build.action_size
    reference: ReacherReference | TennisReference
    if sizes == (Reacher.obs_size, Reacher.action_size):
        reference = ReacherReference(num_agents, goal_size)
    elif sizes == (Tennis.obs_size, Tennis.action_size) and num_agents % 2 == 0:
        reference = TennisReference(num_agents)
    else:
        raise InputError(
            f"The build is neither Reacher nor Tennis: obs_size={sizes[0]}, action_size={sizes[1]}."
        )
    errors, episode_start = defaultdict(list), np.ones(num_agents, bool)
    actions = np.zeros((build.slots, build.action_size), np.float32)
    for _ in range(steps):
        # A communicator 1.x build may send terminal steps separately, with no decision requests.
        decision_mask = (
            np.ones(num_agents, bool) if step.deciding is None else step.deciding[:num_agents].copy()
        )
        reference.sync_state(step.obs[:num_agents], episode_start)
        actions[:num_agents] = rng.uniform(-1, 1, (num_agents, build.action_size))
        for env in (build, reference.env):
            env.send(actions[: env.slots])
        step, reference_step = build.receive(), reference.env.receive()
        terminated, truncated = step.terminated[:num_agents], step.truncated[:num_agents]
        episode_start = terminated | truncated | ~decision_mask
        continuing = (
            ~episode_start
            & ~reference_step.terminated
            & (True if step.deciding is None else step.deciding[:num_agents])
        )
        for name, columns in reference.COLUMNS:
            errors[name].append(
                np.abs(step.obs[:num_agents] - reference_step.obs)[continuing][:, columns.ravel()].max(1)
            )
        comparable = continuing | (decision_mask & ~truncated & (terminated | reference_step.terminated))
        errors["reward"].append(np.abs(step.reward[:num_agents] - reference_step.reward)[comparable])
        errors["episode ends"].append((terminated != reference_step.terminated)[comparable].astype(float))
    return {name: np.concatenate(arrays) for name, arrays in errors.items()}

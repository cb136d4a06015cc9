"""Tennis as a PettingZoo parallel environment, following PettingZoo's module naming convention."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from lit_rl.envs.adapters import build_spaces
from lit_rl.envs.tennis import Tennis

AgentDict = dict[str, Any]


class ParallelTennis(ParallelEnv):
    """One court, with the agents `racket_0` on the left and `racket_1` on the right."""

    def __init__(self, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}.")
        self._env, self.render_mode = Tennis(), render_mode
        self.metadata = {
            "name": "tennis_v0",
            "render_modes": ["rgb_array"],
            "render_fps": self._env.frames_per_second,
        }
        self.possible_agents = ["racket_0", "racket_1"]
        self.agents: list[str] = []
        self._spaces = {agent: build_spaces(self._env) for agent in self.possible_agents}

    def observation_space(self, agent: str) -> Box:
        return self._spaces[agent][0]

    def action_space(self, agent: str) -> Box:
        return self._spaces[agent][1]

    def reset(self, seed: int | None = None, options: AgentDict | None = None) -> tuple[AgentDict, AgentDict]:
        self.agents = self.possible_agents.copy()
        return self._to_agent_dict(self._env.reset(seed).obs), self._to_agent_dict([{}, {}])

    def step(self, actions: AgentDict) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        if not self.agents:
            raise RuntimeError("No episode is in progress. Call reset() first.")
        if actions.keys() != set(self.agents):
            raise ValueError(f"Expected actions for {self.agents}, got them for {list(actions)}.")
        self._env.send(np.array([actions[agent] for agent in self.agents]))
        step = self._env.receive()
        if step.final_obs is not None:
            self.agents = []
        return (
            self._to_agent_dict(step.obs if step.final_obs is None else step.final_obs),
            self._to_agent_dict(step.reward.tolist()),
            self._to_agent_dict(step.terminated.tolist()),
            self._to_agent_dict(step.truncated.tolist()),
            self._to_agent_dict([{}, {}]),
        )

    def render(self) -> np.ndarray | None:
        return self._env.render() if self.render_mode else None

    def _to_agent_dict(self, values: Any) -> AgentDict:
        return dict(zip(self.possible_agents, values, strict=True))


parallel_env = ParallelTennis

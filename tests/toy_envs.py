"""Small environments with known optimal policies or outputs."""

import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

from lit_rl.envs import Environment, ScoreRule, Step


class EchoEnv(Environment):
    """The reward is 1 minus the distance between the action and the observation."""

    obs_size = action_size = 1

    def __init__(self, slots=4, length=10, delays=()):
        self.slots, self.length, self.delays = slots, length, iter(delays)
        self.score_rule = ScoreRule(slots_per_episode=slots, solved_score=0.9 * length, window=5)
        self.closed = False

    def reset(self, seed=None):
        self.rng, self.clock = np.random.default_rng(seed), 0
        return Step.first(self._sample_obs())

    def send(self, actions):
        self.reward = 1 - np.abs(actions - self.obs)[:, 0]

    def receive(self):
        time.sleep(next(self.delays, 0))
        self.clock += 1
        truncated = np.full(self.slots, self.clock % self.length == 0)
        return Step(self._sample_obs(), self.reward, np.zeros(self.slots, bool), truncated, self.obs)

    def close(self):
        self.closed = True

    def _sample_obs(self):
        self.obs = self.rng.uniform(-0.8, 0.8, (self.slots, 1)).astype(np.float32)
        return self.obs


class ConstantObsEnv(EchoEnv):
    """The observation is constant, so only the flags mark episode boundaries."""

    def _sample_obs(self):
        self.obs = np.zeros((self.slots, 1), np.float32)
        return self.obs


class ScriptedScoreEnv(EchoEnv):
    """One-step episodes with the given scores."""

    def __init__(self, scores, **rule):
        super().__init__(slots=1, length=1)
        self.scores, self.score_rule = iter(scores), ScoreRule(**rule)

    def send(self, actions):
        self.reward = np.array([next(self.scores)], np.float32)


class DynamicAgentsEnv(Environment):
    """Agents spawn, request decisions at random times, and end between decisions.

    Records the expected `transitions` and `episodes`. An observation is (agent, clock). The rows of slots
    that return no step hold invalid values.
    """

    obs_size, action_size = 2, 1

    def __init__(self, slots=5):
        self.slots = slots

    def reset(self, seed=None):
        self.rng, self.clock, self.spawn_count = np.random.default_rng(seed), 0, 0
        self.agents, self.transitions, self.episodes = {}, [], []
        return self.receive()

    def send(self, actions):
        for slot in np.flatnonzero(self.deciding):
            self.agents[slot]["action"] = float(actions[slot, 0])

    def receive(self):
        self.clock += 1
        obs, final_obs = np.full((2, self.slots, 2), np.nan, np.float32)
        reward = np.full(self.slots, 999, np.float32)
        terminated, truncated, self.deciding = np.zeros((3, self.slots), bool)
        for slot in range(self.slots):
            if (agent := self.agents.get(slot)) is not None:
                agent["rewards"][-1] += int(self.rng.integers(4))
                event = self.rng.choice(["wait", "decide", "terminate", "truncate"], p=[0.4, 0.4, 0.1, 0.1])
                if event == "wait":
                    continue
                next_obs, reward[slot] = (agent["obs"][0], self.clock), agent["rewards"][-1]
                terminated[slot], truncated[slot] = event == "terminate", event == "truncate"
                self.transitions.append(
                    (
                        *agent["obs"],
                        agent["action"],
                        reward[slot],
                        *next_obs,
                        terminated[slot],
                        truncated[slot],
                        slot,
                    )
                )
                if event == "decide":
                    obs[slot] = agent["obs"] = next_obs
                    agent["rewards"].append(0)
                    self.deciding[slot] = True
                    continue
                final_obs[slot] = next_obs
                self.episodes.append((sum(agent["rewards"]), len(agent["rewards"])))
                del self.agents[slot]
            if self.rng.random() < 0.4:
                self.spawn_count += 1
                self.agents[slot] = {"obs": (self.spawn_count, self.clock), "rewards": [0]}
                obs[slot], self.deciding[slot] = (self.spawn_count, self.clock), True
        return Step(obs, reward, terminated, truncated, final_obs, self.deciding)


class HeterogeneousAgentsEnv(ParallelEnv):
    """Agents of different sizes, of which one leaves early and one joins late.

    Each observes (episode, clock, ...), and is rewarded for keeping its first action at its target.
    """

    possible_agents = ("stays", "leaves", "joins")
    TARGETS = (4.0, -0.5, 15.0)
    OBS_SIZES = (2, 4, 3)
    ACTIONS = (Box(0, 5, (1,)), Box(-1, 1, (2,)), Box(10, 30, (1, 1), np.float64))

    def __init__(self, discrete=False, unbounded=False):
        self.unsupported_space = Discrete(3) if discrete else Box(-np.inf, np.inf) if unbounded else None

    def observation_space(self, agent):
        size = self.OBS_SIZES[self.possible_agents.index(agent)] - 1
        return Dict(episode=Box(0, 1, (1,)), rest=Box(0, 9, (size,)))

    def action_space(self, agent):
        return self.unsupported_space or self.ACTIONS[self.possible_agents.index(agent)]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.episode, self.clock, self.agents = self.rng.uniform(0.1, 1), 0, ["stays", "leaves"]
        return self._observe(self.agents), {}

    def step(self, actions):
        assert [*actions] == self.agents
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        rewards = {}
        for agent, action in actions.items():
            index = self.possible_agents.index(agent)
            span = (self.ACTIONS[index].high - self.ACTIONS[index].low).flat[0]
            rewards[agent] = 1 - 2 * abs(action.flat[0] - self.TARGETS[index]) / span
        self.clock += 1
        terminations = {agent: agent == "leaves" and self.clock == 3 for agent in actions}
        truncations = dict.fromkeys(actions, self.clock == 6)
        self.agents = [agent for agent in actions if not (terminations[agent] or truncations[agent])]
        self.agents += ["joins"] * (self.clock == 2)
        return self._observe({*actions, *self.agents}), rewards, terminations, truncations, {}

    def _observe(self, agents):
        return {
            agent: {
                "episode": [self.episode],
                "rest": np.full(self.observation_space(agent)["rest"].shape, self.clock),
            }
            for agent in agents
        }


class SequentialAgentsEnv(ParallelEnv):
    """The first agent gets reward 1 per step until step 3, when the second joins and gets 10 until step 6."""

    possible_agents = ("first", "second")

    def __init__(self, unit=1.0, observe=lambda: 0):
        self.unit, self.observe = unit, observe

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.clock, self.agents = 0, ["first"]
        return self._observe(), {}

    def step(self, actions):
        [agent], self.clock = actions, self.clock + 1
        self.agents = ["first"] if self.clock < 3 else ["second"] if self.clock < 6 else []
        reward = self.unit * (1 if agent == "first" else 10)
        return self._observe(), {agent: reward}, {agent: agent not in self.agents}, {agent: False}, {}

    def _observe(self):
        return {agent: [self.observe()] for agent in self.possible_agents}


class TargetActionEnv(gymnasium.Env):
    """Observes a target in [-1, 1]. The reward is 1 - |(action - 3) / 2 - target|."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(1, 5, (1,))

    def __init__(self, length=5):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._sample_obs(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.clock = 1 - abs((action[0] - 3) / 2 - self.target[0]), self.clock + 1
        return self._sample_obs(), float(reward), False, self.clock == self.length, {}

    def _sample_obs(self):
        self.target = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.target


class StepCounterEnv(gymnasium.Env):
    """Observes its clock and last action. Every second episode terminates at step 2; the others never do.

    Like some user environments, it reuses its arrays, returns an array reward, and varies its `info` shape.
    """

    observation_space = Dict(action=Box(-9, 99, (2, 1), np.float64), clock=Box(0, 99, (1,)))
    action_space = Box(np.array([[0.0], [-4.0]]), np.array([[10.0], [-2.0]]), dtype=np.float64)

    def __init__(self):
        self.episode, self.obs = 0, {"action": np.zeros((2, 1)), "clock": np.zeros(1, np.float32)}

    def reset(self, seed=None, options=None):
        self.clock, self.episode = 0, self.episode + 1
        self.obs["action"][:] = self.obs["clock"][:] = 0
        return self.obs, {}

    def step(self, action):
        self.clock += 1
        self.obs["action"][:], self.obs["clock"][:] = action, self.clock
        info = {"contacts": np.zeros(np.random.randint(9))}
        return self.obs, np.ones(1), self.clock == 2 and self.episode % 2 == 0, False, info

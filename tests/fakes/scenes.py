"""The fake players' scenes. `reset` and `step` return an `AgentStep` per decision or episode end."""

from itertools import count
from typing import NamedTuple

import numpy as np


class AgentStep(NamedTuple):
    behavior: str
    id: int
    obs: list  # an array for each sensor
    reward: float = 0.0
    done: bool = False
    max_step_reached: bool = False
    group_reward: float = 0.0
    group_id: int = 0


class Scene:
    """`action_specs` gives each behavior's continuous size and discrete branches."""

    default_parameters = ()  # (name, value) of each environment parameter
    stack_size = 1

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.parameters, self.statistics = dict(self.default_parameters), []


class BuiltInScene(Scene):
    """A built-in simulator. As in Unity, agent ids are neither sorted nor all positive."""

    def reset(self):
        self.env = self.make_env()
        self.ids = [(-1) ** slot * (9000 - 2 * slot) for slot in range(self.env.slots)]
        obs = self.env.reset(int(self.rng.integers(2**32))).obs
        return [
            AgentStep(self.name, agent, [agent_obs]) for agent, agent_obs in zip(self.ids, obs, strict=True)
        ]

    def step(self, actions):
        self.env.send(np.array([actions[agent] for agent in self.ids]))
        step, agent_steps = self.env.receive(), []
        for slot, agent in enumerate(self.ids):
            reward = step.reward[slot]
            if step.terminated[slot] or step.truncated[slot]:
                agent_steps.append(
                    AgentStep(self.name, agent, [step.final_obs[slot]], reward, True, step.truncated[slot])
                )
                reward = 0.0
            agent_steps.append(AgentStep(self.name, agent, [step.obs[slot]], reward))
        return agent_steps


class Reacher(BuiltInScene):
    name, default_parameters = "ReacherBrain", (("goal_size", 5.0), ("goal_speed", 1.0))

    def __init__(self, seed, arms=20, torque=1.0):
        super().__init__(seed)
        self.arms, self.torque, self.action_specs = arms, torque, {self.name: (4, ())}

    def make_env(self):
        from lit_rl.envs.reacher import Reacher

        return Reacher(arms=self.arms, **self.parameters)

    def step(self, actions):
        return super().step({agent: self.torque * action for agent, action in actions.items()})


class Tennis(BuiltInScene):
    name, stack_size = "TennisBrain", 3

    def __init__(self, seed):
        super().__init__(seed)
        self.action_specs = {self.name: (2, ())}

    def make_env(self):
        from lit_rl.envs.tennis import Tennis

        return Tennis()


class Echo(Scene):
    """An agent observes (id, age, its last action (2 values), seed, `gain`), and its reward is its age.

    Agents with negative ids are truncated at `length`, and the others terminate one step sooner.
    """

    default_parameters = (("gain", 1.0),)

    def __init__(self, seed, ids=(7, -3, 5), length=4, padding=0, behaviors=("Echo",), nan_at=None):
        super().__init__(seed)
        self.length, self.padding, self.nan_at = length, padding, nan_at
        self.agents = {agent + 100 * n: name for n, name in enumerate(behaviors) for agent in ids}
        self.action_specs = {name: (0, (3, 2)) if "Discrete" in name else (2, ()) for name in behaviors}

    def reset(self):
        self.ages, self.step_count = dict.fromkeys(self.agents, 0), 0
        return [self.build_step(agent, (0, 0)) for agent in self.list_active_agents()]

    def step(self, actions):
        self.step_count, agent_steps = self.step_count + 1, []
        self.statistics += [
            ("=clock", self.step_count, 1),
            ("steps", 1, 2),
            ("parity", self.step_count % 2, 0),
        ]
        for agent in self.list_active_agents():
            self.ages[agent] += agent in actions
            agent_step = self.build_step(agent, actions.get(agent, (0, 0)))
            if self.ages[agent] == self.length - (agent > 0):
                agent_steps.append(agent_step._replace(done=True, max_step_reached=agent < 0))
                self.ages[agent] = 0
                agent_step = self.build_step(agent, (0, 0))
            agent_steps.append(agent_step)
        return agent_steps

    def list_active_agents(self):
        return [agent for agent, name in self.agents.items() if "Late" not in name or self.step_count >= 5]

    def build_step(self, agent, action):
        name, age = self.agents[agent], self.ages[agent]
        obs = [agent, age, *[*action, 0][:2], self.seed % 1000, self.parameters["gain"], *[0] * self.padding]
        if self.step_count == self.nan_at:
            obs[1] = np.nan
        camera = [np.zeros((3, 4, 4))] * ("Camera" in name)
        return AgentStep(name, agent, [np.array(obs), *camera], age)


class Docking(Scene):
    """Spacecraft spawn, steer to a beacon, and dock (+1), go out of bounds (-1) or time out. Unlike Reacher:

    Each has its own decision period, can end between decisions, and then either restarts or is destroyed.
    Docking gives only a group reward. The sensors are rays to the walls, and a vector with a large scale.
    """

    name = "Docking?team=0"

    def __init__(self, seed, max_agents=8):
        super().__init__(seed)
        self.max_agents, self.action_specs, self.spawn_count = max_agents, {self.name: (2, ())}, 0

    def reset(self):
        self.craft = {}
        return [self.start_episode(self.allocate_id()) for _ in range(2)]

    def step(self, actions):
        for agent, action in actions.items():
            self.craft[agent]["thrust"] = action
        agent_steps = []
        while not agent_steps:
            for agent in self.rng.permutation(list(self.craft)).tolist():
                agent_steps += self.move_craft(agent)
            if len(self.craft) < self.max_agents and self.rng.random() < 0.3:
                agent_steps.append(self.start_episode(self.allocate_id()))
        return agent_steps

    def allocate_id(self):
        self.spawn_count += 1
        return self.spawn_count

    def start_episode(self, agent):
        position, beacon = self.rng.uniform(-0.7, 0.7, (2, 2))
        decision_period = int(self.rng.integers(2, 4))
        self.craft[agent] = {
            "position": position,
            "beacon": beacon,
            "velocity": np.zeros(2),
            "decision_period": decision_period,
            "ticks": 0,
        }
        return self.build_step(agent)

    def move_craft(self, agent):
        craft = self.craft[agent]
        craft["velocity"] = 0.8 * craft["velocity"] + 0.01 * craft["thrust"]
        craft["position"], craft["ticks"] = craft["position"] + craft["velocity"], craft["ticks"] + 1
        docked = np.hypot(*craft["position"] - craft["beacon"]) < 0.12
        out_of_bounds = np.abs(craft["position"]).max() > 1
        if not (docked or out_of_bounds or craft["ticks"] == 121):
            return [self.build_step(agent)] if craft["ticks"] % craft["decision_period"] == 0 else []
        final_step = self.build_step(agent)._replace(
            done=True, max_step_reached=not (docked or out_of_bounds)
        )
        agent_steps = [final_step._replace(reward=-float(out_of_bounds), group_reward=float(docked))]
        self.statistics.append(("docked", float(docked), 0))
        del self.craft[agent]
        return agent_steps + ([self.start_episode(agent)] if self.rng.random() < 0.5 else [])

    def build_step(self, agent):
        craft = self.craft[agent]
        rays = np.concatenate([1 - craft["position"], 1 + craft["position"]]) / 2
        return AgentStep(
            self.name,
            agent,
            [rays, 500 * np.concatenate([craft["beacon"] - craft["position"], craft["velocity"]])],
        )


class Courts(Scene):
    """Two teams with one agent each per court. An agent observes (court, team) and gets reward court + 1.

    Every third step, each court's agent of team 1 is destroyed; its replacement appears a step later, with a
    new id, and courts respawn in reverse order. Every seventh step, all episodes end.

    Args:
        groups: A `SimpleMultiAgentGroup` per "court", per "team" of each court, or None.
    """

    def __init__(self, seed, courts=3, groups="court"):
        super().__init__(seed)
        self.courts, self.groups, self.ids = courts, groups, count()
        self.action_specs = {f"Racket?team={team}": (2, ()) for team in range(2)}

    def reset(self):
        self.step_count, self.agents = 0, {}
        return [self.spawn_agent(court, team) for court in range(self.courts) for team in range(2)]

    def step(self, actions):
        self.step_count, agent_steps = self.step_count + 1, []
        for key, initial_step in list(self.agents.items()):
            court, team = key
            agent_step = initial_step._replace(reward=court + 1.0)
            if team == 1 and self.step_count % 3 == 0:
                agent_steps.append(agent_step._replace(done=True))
                del self.agents[key]
            else:
                agent_steps += (
                    [agent_step._replace(done=True), initial_step]
                    if self.step_count % 7 == 0
                    else [agent_step]
                )
        if self.step_count % 3 == 1:
            vacant = [court for court in range(self.courts) if (court, 1) not in self.agents]
            agent_steps += [self.spawn_agent(court, 1) for court in reversed(vacant)]
        return agent_steps

    def spawn_agent(self, court, team):
        group_id = {"court": 1 + court, "team": 1 + 2 * court + team, None: 0}[self.groups]
        agent_step = AgentStep(
            f"Racket?team={team}", next(self.ids), [np.array([court, team])], group_id=group_id
        )
        self.agents[court, team] = agent_step
        return agent_step


SCENES = {"reacher": Reacher, "tennis": Tennis, "echo": Echo, "docking": Docking, "courts": Courts}

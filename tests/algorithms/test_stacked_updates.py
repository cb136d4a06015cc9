"""Updates, policy steps and checkpoints of agents whose networks are stacked."""

import copy
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import lit_rl
from lit_rl.algorithms import D4PG, DDPG, MADDPG, MAPPO, PPO, SAC, TD3
from lit_rl.algorithms.migrations import stack_optimizer_state
from lit_rl.callbacks import SoftUpdate
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.compilation.policy_forward import CompiledPolicyForward
from lit_rl.data.batch import Batch, RolloutBatch
from lit_rl.networks import Actor, Critic, Ensemble, GaussianActor, PerSeat, Value
from lit_rl.runs.checkpoints import read_checkpoint
from lit_rl.specs import EnvSpec
from tests.algorithms.test_maddpg import CompileRecorder
from tests.helpers import SMALL
from tests.reference_algorithms import ACTIONS, OBS, SETTINGS, make_random_batches, run_updates
from tests.reference_networks import LoopedEnsemble, LoopedPerSeat, OperationRecorder


class CustomActor(nn.Sequential):
    def __init__(self, obs_size, action_size, **_):
        super().__init__(nn.Linear(obs_size, 8), nn.GELU(), nn.Linear(8, action_size), nn.Tanh())


class FirstCriticDDPG(DDPG):
    def q(self, batch, action):
        return self.critic[0](batch.obs, action)[None]


def make_agent(
    cls, agent_count, critic_count, is_looped=False, actor_class=Actor, norm="layer", compile=False
):
    ensemble, per_agent = (LoopedEnsemble, LoopedPerSeat) if is_looped else (Ensemble, PerSeat)
    actor_class = GaussianActor if cls.action_distribution else actor_class
    critic_sizes = [size * (agent_count if cls.has_centralized_critic else 1) for size in (OBS, ACTIONS)]
    critic_settings = {"hidden": [8, 8], "input_norm": norm} | ({"atoms": D4PG.atoms} if cls is D4PG else {})

    def build_group(network_class, *sizes, **settings):
        networks = [network_class(*sizes, **settings) for _ in range(agent_count)]
        return per_agent(networks) if agent_count > 1 else networks[0]

    torch.manual_seed(0)
    actor = build_group(actor_class, OBS, ACTIONS, hidden=[8, 8], input_norm=norm)
    critic_class = Value if cls is MAPPO else Critic
    critics = [build_group(critic_class, *critic_sizes, **critic_settings) for _ in range(critic_count)]
    settings = {"compile": compile} | ({} if cls is MAPPO else SETTINGS)
    settings |= {"arena_size": agent_count} if cls.has_centralized_critic else {}
    return cls(actor, ensemble(critics) if critic_count > 1 else critics[0], **settings)


def make_batch(cls, row_count):
    obs, action, column = torch.randn(row_count, OBS), torch.rand(row_count, ACTIONS), torch.rand(row_count)
    if cls.is_on_policy:
        return RolloutBatch(obs, action, -column, column, column, column)
    return Batch(obs, action, column, column, obs, column)


def assert_updates_match_loop(cls, agent_count, critic_count, compile=False, **settings):
    agent = make_agent(cls, agent_count, critic_count, compile=compile, **settings)
    reference = make_agent(cls, agent_count, critic_count, is_looped=True, **settings)
    batches = [make_batch(cls, 32) for _ in range(6)] if cls.is_on_policy else make_random_batches(6)
    for learner in (reference, agent):
        torch.manual_seed(1)
        run_updates(learner, batches, recorder := CompileRecorder())
    assert recorder.compiled == compile
    for name in ("actor", "critic")[agent_count == 1 :]:
        assert len([*getattr(agent, name).parameters()]) < len([*getattr(reference, name).parameters()])
    torch.testing.assert_close(agent.state_dict(), reference.state_dict(), atol=2e-5, rtol=0)
    return agent


@pytest.mark.parametrize(
    ("cls", "agent_count", "critic_count", "settings"),
    [
        (TD3, 1, 5, {}),
        (FirstCriticDDPG, 1, 3, {}),
        (SAC, 4, 2, {}),
        (D4PG, 4, 3, {}),
        (DDPG, 4, 1, {"actor_class": CustomActor}),
        (MADDPG, 4, 3, {"norm": "batch"}),
        (MAPPO, 4, 1, {}),
    ],
)
def test_updates_match_loop(cls, agent_count, critic_count, settings):
    assert_updates_match_loop(cls, agent_count, critic_count, **settings)


@pytest.mark.system
def test_compiled_updates_and_policy_match_loop(caplog):
    agent = assert_updates_match_loop(MADDPG, 4, 3, compile=True, norm="batch")
    policy, obs = InferencePolicy(agent.actor, OBS), torch.randn(8, OBS).numpy()
    expected = policy(obs)
    policy.compile(CompiledPolicyForward, agent.env_spec, len(obs))
    np.testing.assert_allclose(policy(obs), expected, atol=1e-6)
    assert "Could not compile" not in caplog.text


@pytest.mark.parametrize(
    ("cls", "counted", "settings"),
    [
        (TD3, "critics", {}),
        (DDPG, "agents", {"actor_class": CustomActor}),
        (SAC, "both", {"norm": "batch"}),
        (MADDPG, "agents", {}),
        (MAPPO, "agents", {}),
    ],
)
def test_operation_count_is_equal_for_4_and_64_members(cls, counted, settings):
    def record_operations(count):
        agent_count = 1 if counted == "critics" else count
        critic_count = {"critics": count, "agents": 1, "both": 3 + count // 64}[counted]
        agent, batch = make_agent(cls, agent_count, critic_count, **settings), make_batch(cls, 128)
        agent.bind_env_spec(EnvSpec.from_sizes(OBS, ACTIONS, agent_count))
        agent.configure_optimizers()
        policy = InferencePolicy(agent.build_deterministic_network(), OBS)
        with OperationRecorder() as recorder:
            agent.update(batch)
            with torch.no_grad():
                SoftUpdate().on_update(agent)
            policy(batch.obs.numpy())
        return recorder.operations

    operations = record_operations(4)
    assert operations == record_operations(64) and ("bmm", torch.float32) in operations


def test_parameters_that_actor_and_critic_share_stay_tied():
    actors = [CustomActor(OBS, ACTIONS) for _ in range(4)]
    critics = [nn.Sequential(actor[0], nn.Linear(8, 1)) for actor in actors]
    agent = PPO(PerSeat(actors), PerSeat(critics))
    agent.bind_env_spec(EnvSpec.from_sizes(OBS, ACTIONS, 4))
    assert agent.actor[3][0].weight is agent.critic[3][0].weight


@pytest.mark.parametrize("critic_count", [2, 3])
def test_state_of_a_torch_optimizer_is_stacked(critic_count):
    def build_optimizer(agent):
        return torch.optim.AdamW([*agent.critic.parameters(), agent.log_alpha, *agent.actor.parameters()])

    def step_optimizer(agent, optimizer):
        for param in agent.parameters():
            param.grad = param.detach().sin()
        optimizer.step()

    agent, reference = (make_agent(SAC, 4, critic_count, is_looped) for is_looped in (False, True))
    optimizer, reference_optimizer = build_optimizer(agent), build_optimizer(reference)
    step_optimizer(reference, reference_optimizer)
    agent.load_state_dict(reference.state_dict())
    stack_optimizer_state(state := copy.deepcopy(reference_optimizer.state_dict()), optimizer, agent)
    optimizer.load_state_dict(state)
    step_optimizer(agent, optimizer), step_optimizer(reference, reference_optimizer)
    torch.testing.assert_close(agent.state_dict(), reference.state_dict(), atol=1e-7, rtol=0)


def test_run_with_per_member_optimizer_state_resumes(monkeypatch):
    env_id = "tests.toy_envs.HeterogeneousAgentsEnv"
    settings = f"env.id={env_id}", *SMALL, "algorithm.critics=3", "callbacks.evaluation=null"
    with monkeypatch.context() as patch:
        patch.setattr("lit_rl.networks.network_list.MIN_STACKED_COUNT", 99)
        lit_rl.fit("pettingzoo.yaml", *settings, max_steps=600, run_dir="looped")
        shutil.copytree("looped", "stacked")
        expected = read_checkpoint(lit_rl.resume("looped", max_steps=1200).path / "last.ckpt")
    checkpoint = read_checkpoint(lit_rl.resume("stacked", max_steps=1200).path / "last.ckpt")
    state_counts = [len(saved["optimizer_states"][1]["state"]) for saved in (checkpoint, expected)]
    assert 3 * 3 * state_counts[0] == state_counts[1]
    torch.testing.assert_close(checkpoint["state_dict"], expected["state_dict"], atol=2e-5, rtol=1e-5)
    resumed = read_checkpoint(lit_rl.resume("stacked", max_steps=1800).path / "last.ckpt")
    assert resumed["global_step"] > checkpoint["global_step"]

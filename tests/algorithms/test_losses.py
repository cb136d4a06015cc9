"""Each algorithm's losses, against torch.distributions and plain loops."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from lit_rl.algorithms import D4PG, DDPG, MAPPO, PPO, SAC, TD3, RolloutBatch
from lit_rl.algorithms.d4pg import project_distribution
from lit_rl.networks import Actor, Critic, Ensemble, GaussianActor, Value
from tests.reference_algorithms import ACTIONS, OBS, ROWS, make_random_batches, run_updates

BATCH = make_random_batches(1)[0]._replace(weight=torch.linspace(0.5, 1.5, ROWS))


def randomize_head(network):
    """Output layers are initialized near zero, which would hide errors."""
    nn.init.normal_(network.head.weight, std=0.3)
    return network


def make_agent(cls, critics=2, actor=Actor, atoms=1, **settings):
    torch.manual_seed(0)
    members = [randomize_head(Critic(OBS, ACTIONS, hidden=[8, 8], atoms=atoms)) for _ in range(critics)]
    settings |= {"atoms": atoms} if atoms > 1 else {}
    agent = cls(randomize_head(actor(OBS, ACTIONS, hidden=[8])), Ensemble(members), compile=False, **settings)
    for _, target in agent.get_target_pairs():
        for weight in target.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return agent


def peek_noise():
    """Returns the next `randn_like` sample for a batch's actions, without advancing the RNG."""
    with torch.random.fork_rng():
        return torch.randn(ROWS, ACTIONS)


def test_td3_target_uses_smoothed_action_and_min_q():
    agent = make_agent(TD3, target_noise=0.6, target_noise_clip=0.7)
    action = (agent.actor_target(BATCH.next_obs) + (0.6 * peek_noise()).clip(-0.7, 0.7)).clip(-1, 1)
    first, second = (critic(BATCH.next_obs, action) for critic in agent.critic_target)
    assert (first < second).any() and (second < first).any() and (action.abs() == 1).any()
    torch.testing.assert_close(agent.target_q(BATCH), BATCH.reward + BATCH.discount * first.minimum(second))


@pytest.mark.parametrize(("updates", "actor_steps"), [(2, 0), (4, 1), (6, 2)])
def test_td3_delays_actor_and_target_updates(updates, actor_steps):
    agent = make_agent(TD3, policy_delay=3)
    before = agent.critic_target[0].head.weight.clone()
    run_updates(agent, make_random_batches(updates))
    steps = [
        optimizer.param_groups[0]["bias_corrections"][0]
        for optimizer in (agent.actor_optimizer, agent.critic_optimizer)
    ]
    assert steps == pytest.approx([1 - 0.9**actor_steps, 1 - 0.9**updates])
    assert agent.critic_target[0].head.weight.equal(before) == (actor_steps == 0)


def test_sac_losses():
    agent, alpha = (
        make_agent(SAC, actor=GaussianActor, initial_alpha=0.3, entropy_per_action=-1),
        torch.tensor(0.3),
    )

    def sample(obs):
        mean, log_std = agent.actor(obs).double().chunk(2, 1)
        action = (mean + log_std.exp() * peek_noise()).tanh()
        log_prob = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action)
        return action.float(), log_prob.sum(1).float()

    action, log_prob = sample(BATCH.next_obs)
    soft_value = torch.minimum(*(q(BATCH.next_obs, action) for q in agent.critic_target)) - 0.3 * log_prob
    torch.testing.assert_close(y := agent.target_q(BATCH, alpha), BATCH.reward + BATCH.discount * soft_value)
    losses = [(BATCH.weight * (q(BATCH.obs, BATCH.action) - y) ** 2).mean() for q in agent.critic]
    torch.testing.assert_close(agent.critic_loss(BATCH, y), sum(losses) / 2)

    action, log_prob = sample(BATCH.obs)
    expected = BATCH.weight * (0.3 * log_prob - torch.minimum(*(q(BATCH.obs, action) for q in agent.critic)))
    torch.testing.assert_close(agent.actor_loss(BATCH, *agent.sample(BATCH.obs), alpha), expected.mean())
    # With an entropy of -5, below the target of -2, a gradient step increases the temperature.
    [grad] = torch.autograd.grad(agent.alpha_loss(BATCH, torch.full([ROWS], 5.0)), agent.log_alpha)
    assert grad == pytest.approx(-3)


def test_sac_excludes_padded_actions_from_policy_and_target_entropy():
    agent = make_agent(SAC, actor=GaussianActor, entropy_per_action=-1)
    action_mask = torch.tensor([[True, True], [True, False]]).repeat(ROWS // 2, 1)
    mean, log_std = agent.actor(BATCH.obs).double().chunk(2, 1)
    action = (mean + log_std.exp() * peek_noise()).tanh()
    log_prob = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action)
    expected = (action_mask * action).float(), (action_mask * log_prob).sum(1).float()
    torch.testing.assert_close(agent.sample(BATCH.obs, action_mask), expected)
    for agent_index, target_entropy in enumerate([-2, -1]):
        batch = BATCH._replace(weight=2.0 * (torch.arange(ROWS) % 2 == agent_index), action_mask=action_mask)
        [grad] = torch.autograd.grad(agent.alpha_loss(batch, torch.zeros(ROWS)), agent.log_alpha)
        assert grad == -target_entropy


def compute_reference_projection(returns, probabilities, low, high):
    """Algorithm 1 of Bellemare et al., 2017."""
    result = np.zeros(len(returns))
    for value, probability in zip(returns, probabilities, strict=True):
        position = (min(max(value, low), high) - low) / (high - low) * (len(returns) - 1)
        below, above = math.floor(position), math.ceil(position)
        result[below] += probability * (above - position if above > below else 1)
        result[above] += probability * (position - below)
    return result


@pytest.mark.parametrize(
    ("reward", "discount"), [(0, 1), (1, 1), (0.3, 0.9), (0.5, 0), (2, 0), (-9, 0.9), (9, 0.5)]
)
def test_projection_on_between_and_beyond_atoms(reward, discount):
    support, probabilities = torch.linspace(-2, 2, 5), torch.tensor([0.1, 0.2, 0.3, 0.15, 0.25])
    returns = reward + discount * support
    expected = compute_reference_projection(returns.tolist(), probabilities.tolist(), -2, 2)
    np.testing.assert_allclose(
        project_distribution(returns[None], probabilities[None], support)[0], expected, atol=1e-6
    )


@pytest.mark.parametrize("combine", ["min", "mean"])
@torch.no_grad()
def test_d4pg_losses(combine):
    agent, support = (
        make_agent(D4PG, atoms=7, value_range=[-3, 3], combine_critics=combine),
        torch.arange(-3.0, 4),
    )
    target, next_action = agent.target_distribution(BATCH), agent.actor_target(BATCH.next_obs)
    for row in range(ROWS):
        distributions = [
            critic(BATCH.next_obs, next_action)[row].softmax(0) for critic in agent.critic_target
        ]
        next_z = min(distributions, key=support.dot) if combine == "min" else sum(distributions) / 2
        returns = BATCH.reward[row] + BATCH.discount[row] * support
        np.testing.assert_allclose(
            target[row], compute_reference_projection(returns.tolist(), next_z.tolist(), -3, 3), atol=1e-5
        )
    losses = [
        nn.functional.cross_entropy(q(BATCH.obs, BATCH.action), target, reduction="none")
        for q in agent.critic
    ]
    torch.testing.assert_close(agent.critic_loss(BATCH, target), (BATCH.weight * sum(losses) / 2).mean())
    means = [q(BATCH.obs, agent.actor(BATCH.obs)).softmax(1) @ support for q in agent.critic]
    torch.testing.assert_close(agent.actor_loss(BATCH), -(BATCH.weight * sum(means) / 2).mean())


def test_d4pg_support_expands_to_cover_possible_returns():
    agent, ones = make_agent(D4PG, atoms=7), torch.ones(ROWS)
    rewards = [(2, 0.9), (-5, 0), (1, 0.9), (0, 0.9)]
    run_updates(
        agent,
        [BATCH._replace(reward=reward * ones, discount=discount * ones) for reward, discount in rewards],
    )
    assert agent.limits.tolist() == pytest.approx([-5, 20])


def test_buffer_sync_takes_union_of_d4pg_ranges_and_averages_others(monkeypatch):
    agent = make_agent(D4PG, atoms=7)
    agent.limits.copy_(torch.tensor([-5, 2]))
    agent.actor.register_buffer("statistic", torch.tensor(4.0))
    monkeypatch.setattr(
        "lit_rl.distributed.collectives.all_gather_object", lambda local, _: [local, [-1.0, 20.0]]
    )
    monkeypatch.setattr(
        "lit_rl.distributed.collectives.all_reduce_mean", lambda tensors, _: [local / 2 for local in tensors]
    )
    agent.synchronize_buffers()
    assert agent.limits.tolist() == [-5, 20] and agent.actor.statistic == 2


def test_five_critics_train_on_distinct_halves_and_average_targets():
    agent = make_agent(DDPG, critics=5, combine_critics="mean")
    values = sum(q(BATCH.next_obs, agent.actor_target(BATCH.next_obs)) for q in agent.critic_target) / 5
    torch.testing.assert_close(agent.target_q(BATCH), BATCH.reward + BATCH.discount * values)
    loss = torch.ones(5, ROWS, requires_grad=True)
    [weights] = torch.autograd.grad(
        agent.mean_over_samples(BATCH._replace(weight=torch.ones(ROWS)), loss, loss), loss
    )
    sample_mask = weights > 0
    assert (
        sample_mask.sum(1).tolist() == [ROWS // 2] * 5
        and len(sample_mask.unique(dim=0)) == 5
        and sample_mask.any(0).all()
    )
    assert weights.sum() == pytest.approx(1)


def test_ppo_losses():
    torch.manual_seed(0)
    actor = randomize_head(GaussianActor(OBS, ACTIONS, hidden=[8], std=0.5, std_by_state=False))
    agent = PPO(actor, randomize_head(Value(OBS, hidden=[8])), entropy_bonus=0.1)
    policy = Normal(actor(BATCH.obs)[:, :ACTIONS], 0.5)
    # Each ratio has a positive and a negative advantage. Clipping applies only if it lowers the surrogate.
    ratios, advantages = (
        torch.tensor([0.5, 0.5, 1.1, 1.1, 2, 2, 1, 1]).repeat(4),
        torch.tensor([1.0, -2]).repeat(16),
    )
    surrogates = torch.tensor([0.5, -1.6, 1.1, -2.2, 1.2, -4, 1, -2])
    old_log_prob = policy.log_prob(BATCH.action).sum(1).detach() - ratios.log()
    batch = RolloutBatch(BATCH.obs, BATCH.action, old_log_prob, advantages, BATCH.reward, torch.ones(ROWS))
    loss, metrics = agent.actor_loss(batch)
    torch.testing.assert_close(loss, -surrogates.mean() - 0.1 * policy.entropy().sum(1).mean())
    assert metrics["clipped_share"] == 0.5
    torch.testing.assert_close(
        agent.critic_loss(batch), nn.functional.mse_loss(agent.critic(BATCH.obs), BATCH.reward)
    )


def test_mappo_value_takes_own_obs_first_and_zeros_for_masked_agents():
    agent = MAPPO(GaussianActor(OBS, ACTIONS), randomize_head(Value(2 * OBS)), arena_size=2)
    a, b, c, _ = obs = BATCH.obs[:4]
    expected = agent.critic(torch.stack([torch.cat(pair) for pair in ((a, b), (b, a), (c, 0 * c))]))
    torch.testing.assert_close(agent.value(obs, torch.tensor([True, True, True, False]))[:3], expected)

"""Multi-agent updates, against the papers' per-agent loops with torch's Adam."""

import copy

import pytest
import torch
from lightning.pytorch import Callback

from lit_rl.algorithms import DDPG, MADDPG, Batch
from lit_rl.networks import Actor, Critic, Ensemble, PerSeat
from lit_rl.networks.network_list import unstack_all
from lit_rl.training.loop import get_training_loop
from lit_rl.utils.nested import list_leaves
from tests.reference_algorithms import ACTIONS, OBS, ROWS, TAU, make_random_batches, run_updates

LEARNING_RATE = 1e-3


def make_multi_agent(cls, agents=4, critics=1, **settings):
    torch.manual_seed(0)
    input_agent_count = agents if cls is MADDPG else 1
    actor = PerSeat(Actor(OBS, ACTIONS, hidden=[8, 8]) for _ in range(agents))
    critic = Ensemble(
        PerSeat(
            Critic(input_agent_count * OBS, input_agent_count * ACTIONS, hidden=[8, 8]) for _ in range(agents)
        )
        for _ in range(critics)
    )
    settings |= {"arena_size": agents} if cls is MADDPG else {}
    return cls(actor, critic, actor_lr=LEARNING_RATE, critic_lr=LEARNING_RATE, **settings)


def compute_reference_state(agent, batches, is_centralized):
    """Algorithm 1 of Lowe et al., or independent DDPG. A terminated agent's inputs are zeros."""
    nets, agents = copy.deepcopy(agent), agent.seats
    unstack_all(nets)
    for batch in batches:
        o, a, r, discount, o2 = ([field[i::agents] for i in range(agents)] for field in batch[:5])
        with torch.no_grad():
            alive = [(discount[j] > 0)[:, None] for j in range(agents)]
            a2 = [nets.actor_target[j](o2[j]) * alive[j] for j in range(agents)]
            o2 = [o2[j] * alive[j] for j in range(agents)]
        for i in range(agents):
            order = [(i + k) % agents for k in range(agents if is_centralized else 1)]

            def compute_q(critics, obs, actions, i=i, order=order):
                inputs = [torch.cat([parts[j] for j in order], 1) for parts in (obs, actions)]
                return torch.stack([critic[i](*inputs) for critic in critics])

            y = r[i] + discount[i] * compute_q(nets.critic_target, o2, a2).min(0).values
            minimize(
                ((compute_q(nets.critic, o, a) - y) ** 2).mean(),
                torch.nn.ModuleList(c[i] for c in nets.critic),
                agents,
            )
            minimize(
                -compute_q(nets.critic, o, [*a[:i], nets.actor[i](o[i]), *a[i + 1 :]]).mean(),
                nets.actor[i],
                agents,
            )
        for network, target_network in ((nets.actor, nets.actor_target), (nets.critic, nets.critic_target)):
            for weight, target in zip(network.parameters(), target_network.parameters(), strict=True):
                target.copy_(TAU * weight.detach() + (1 - TAU) * target)
    return nets.state_dict()


def minimize(loss, network, agents):
    first = next(network.parameters())
    if not hasattr(first, "adam"):
        # lit_rl averages the loss over agents, which affects Adam only through its epsilon.
        first.adam = torch.optim.Adam(network.parameters(), LEARNING_RATE, eps=agents * 1e-8)
    first.adam.zero_grad()
    loss.backward()
    first.adam.step()


class CompileRecorder(Callback):
    def on_train_batch_end(self, trainer, agent, *_):
        self.compiled = get_training_loop(trainer).is_compiled


@pytest.mark.parametrize(
    ("cls", "agents", "critics", "compiled"),
    [
        *((DDPG, 2, 1, False), (DDPG, 1, 2, False), (MADDPG, 4, 2, False)),
        pytest.param(MADDPG, 2, 1, True, marks=pytest.mark.system),
    ],
)
def test_update_matches_paper(cls, agents, critics, compiled):
    agent, batches, recorder = (
        make_multi_agent(cls, agents, critics, compile=compiled),
        make_random_batches(6),
        CompileRecorder(),
    )
    expected = compute_reference_state(agent, batches, is_centralized=cls is MADDPG)
    run_updates(agent, batches, recorder)
    assert recorder.compiled == compiled
    torch.testing.assert_close(agent.state_dict(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("cls", [DDPG, MADDPG])
def test_loss_ignores_masked_agents(cls):
    active_mask = (torch.arange(ROWS) % 3 > 0).float()
    state_dicts = []
    for fill_value in (0.0, 7.0):
        batches = [
            Batch(
                *(
                    field.movedim(0, -1).where(active_mask > 0, fill_value).movedim(-1, 0)
                    for field in list_leaves(batch)
                )
            )._replace(weight=active_mask, discount=batch.discount * active_mask)
            for batch in make_random_batches(4)
        ]
        run_updates(agent := make_multi_agent(cls, compile=False, saturation_penalty=0.1), batches)
        state_dicts.append(agent.state_dict())
    torch.testing.assert_close(*state_dicts, atol=0, rtol=0)

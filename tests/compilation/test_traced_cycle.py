"""A traced update must follow every change of the state that shaped it, as the eager one does."""

import random

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

from lit_rl.algorithms import DDPG, TD3
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.compilation.guards import trace_repeatable_call
from lit_rl.compilation.policy_forward import CompiledPolicyForward
from lit_rl.compilation.tracing import TracingError, trace_call
from lit_rl.networks import Actor, Normalizer
from lit_rl.specs import EnvSpec
from lit_rl.utils.nested import map_leaves
from tests.reference_algorithms import get_weight_matrices, make_agent, make_random_batches, run_updates

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("skip_code_generation")]


class ChangeAt(Callback):
    def __init__(self, change, iterations=(2,)):
        self.change, self.iterations = change, iterations

    def on_updates_start(self, trainer, agent):
        if agent.progress.iterations in self.iterations:
            self.change(agent)


def train_compiled_and_eager(*callbacks, cls=DDPG, batches=None, **settings):
    agents = []
    for is_compiled in (True, False):
        agents.append(agent := make_agent(cls, compile=is_compiled, **settings))
        run_updates(agent, batches or make_random_batches(8), *callbacks)
    torch.testing.assert_close(*map(get_weight_matrices, agents))
    return agents[0]


def replace_head_weight(agent):
    agent.actor.head.weight.data = torch.full_like(agent.actor.head.weight, 0.1)


CHANGES = {
    "attribute": lambda agent: setattr(agent, "saturation_penalty", 0.5),
    "optimizer": lambda agent: agent.critic_optimizer.param_groups[0].update(betas=(0.5, 0.6)),
    "learning rate": lambda agent: agent.actor_optimizer.param_groups[0].update(lr=torch.tensor(0.1)),
    "requires_grad": lambda agent: agent.actor.head.requires_grad_(False),
    "data": replace_head_weight,
    "module": lambda agent: agent.actor.body.__setitem__(1, nn.Tanh()),
    "callback": lambda agent: setattr(agent.trainer.callbacks[0], "tau", 0.5),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_change_during_run_is_traced_again(change, skip_code_generation):
    agent = train_compiled_and_eager(ChangeAt(change))
    assert [type(graph).__name__ for graph in skip_code_generation] == ["Graph"] * 2
    run_updates(unchanged := make_agent(compile=False), make_random_batches(8))
    assert not all(map(torch.allclose, agent.state_dict().values(), unchanged.state_dict().values()))


def test_user_hook_added_during_run_moves_update_to_dynamo(skip_code_generation):
    train_compiled_and_eager(
        ChangeAt(lambda agent: agent.actor.register_forward_hook(lambda *args: -args[2]))
    )
    assert [type(graph).__name__ for graph in skip_code_generation] == ["Graph", "GraphModule"]


def test_unread_attribute_causes_no_tracing(skip_code_generation):
    train_compiled_and_eager(ChangeAt(lambda agent: setattr(agent, "gamma", random.random()), range(9)))
    assert len(skip_code_generation) == 1


def test_equal_value_causes_no_tracing(skip_code_generation):
    train_compiled_and_eager(ChangeAt(lambda agent: setattr(agent, "reward_scale", float("2")), range(9)))
    assert len(skip_code_generation) == 1


def test_other_batch_size_is_traced_again():
    batches = make_random_batches(6)
    batches[2:4] = [map_leaves(lambda field: field[:7], batch) for batch in batches[2:4]]
    train_compiled_and_eager(batches=batches)


@pytest.mark.parametrize("policy_delay", [2, 3])
def test_policy_delay_continues_across_iterations(policy_delay):
    train_compiled_and_eager(cls=TD3, policy_delay=policy_delay)


def test_changed_policy_delay_takes_effect():
    train_compiled_and_eager(ChangeAt(lambda agent: setattr(agent, "policy_delay", 3), [1]), cls=TD3)


def test_tracing_restores_tensors_and_rng():
    norm, state = nn.BatchNorm1d(2), torch.get_rng_state()
    trace = trace_call(lambda rows: norm(rows.add_(torch.randn(4, 2))), rows := torch.zeros(4, 2))
    assert not rows.any() and not norm.running_mean.any() and norm.num_batches_tracked == 0
    assert state.equal(torch.get_rng_state()) and len(trace.state) == 5


class Counter:
    count = 0

    def count_calls(self, rows):
        self.count += 1
        return rows


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows * rows.sum().item(),
        lambda rows: rows * rows.tolist()[0],
        lambda rows: rows * float(np.asarray(rows).sum()),
        lambda rows: rows[rows > 0],
        lambda rows: rows * random.random(),
        lambda rows: torch.tensor([rows[0], rows[1]]),
        lambda rows: rows + torch.from_numpy(np.random.default_rng().random(2)),
        Counter().count_calls,
    ],
)
def test_call_that_no_graph_describes_is_rejected(function):
    with pytest.raises(TracingError):
        trace_repeatable_call(function, torch.ones(2), function, is_builtin_only=False)


def test_user_code_is_rejected_before_it_runs():
    with pytest.raises(TracingError, match=r"Counter\.count_calls is not built in"):
        trace_repeatable_call(
            (counter := Counter()).count_calls, torch.ones(2), counter, is_builtin_only=True
        )
    assert counter.count == 0


def test_tracing_restores_state_after_an_expanded_tensor():
    expanded, weight = torch.ones(1).expand(3), torch.ones(3)
    trace_call(lambda rows: weight.add_(rows * expanded), torch.ones(3))
    assert weight.tolist() == [1, 1, 1]


def test_policy_that_mixes_rows_stays_eager():
    policy = InferencePolicy(nn.Softmax(dim=0), 2)
    with pytest.raises(ValueError, match="other arenas"):
        policy.compile(CompiledPolicyForward, EnvSpec.from_sizes(2, 2), 4)
    assert policy(np.zeros((2, 2))).tolist() == [[0.5, 0.5]] * 2


def test_compiled_policy_tracks_weights_at_any_row_count():
    network, rng = nn.Sequential(Normalizer(5), Actor(5, 2, norm="layer")), np.random.default_rng(0)
    policy = InferencePolicy(network, 5)
    policy.compile(CompiledPolicyForward, EnvSpec.from_sizes(5, 2), 4)
    policy.network = None  # which an eager step would need
    for row_count in (4, 4, 3, 1, 4, 8, 11):
        nn.init.normal_(network[1].head.weight, std=0.1)
        network[0].mean += 1
        policy.sync_weights()
        obs = rng.standard_normal((row_count, 5), np.float32)
        np.testing.assert_allclose(policy(obs), network(torch.from_numpy(obs)).detach(), atol=1e-6)

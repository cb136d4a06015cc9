"""Stacked ensembles and per-agent networks, against plain loops over `nn.ModuleList`."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn

from lit_rl.networks import Actor, Critic, Ensemble, PerSeat
from lit_rl.networks.per_agent import concat_agent_inputs, get_group_size, select_agent_network
from lit_rl.networks.vmap_probe import stack_if_equivalent
from tests.reference_networks import LoopedEnsemble, LoopedPerSeat, OperationRecorder

OBS, ACTIONS, ROWS = 5, 2, 48
LAYOUTS = {  # the number of critics and of agents
    "ensemble": (5, None),
    "per_agent": (None, 4),
    "nested": (3, 4),
    "two_critics": (2, 4),
    "two_agents": (3, 2),
}


def make_critic(**settings):
    critic = Critic(OBS, ACTIONS, **{"hidden": [8, 8]} | settings)
    nn.init.normal_(critic.head.weight)
    return critic


def build_pair(layout, make_member=make_critic):
    """The network under test and its reference, with equal weights."""
    critic_count, agent_count = LAYOUTS[layout]

    def build_network(ensemble, per_agent):
        def build_group():
            return per_agent(make_member() for _ in range(agent_count)) if agent_count else make_member()

        torch.manual_seed(0)
        return ensemble(build_group() for _ in range(critic_count)) if critic_count else build_group()

    return build_network(Ensemble, PerSeat), build_network(LoopedEnsemble, LoopedPerSeat)


def make_inputs():
    return torch.randn(ROWS, OBS), torch.randn(ROWS, ACTIONS)


def step_with_sgd(network, outputs):
    """With a learning rate of 1, the change in the state dict is the gradient."""
    weights = torch.linspace(-1, 1, outputs.numel()).view_as(outputs)
    (weights * outputs).mean().backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    network.zero_grad()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "settings",
    [
        {"norm": "layer", "residual_blocks": 1, "atoms": 3},
        {"norm": "batch", "input_norm": "batch", "activation": "elu"},
    ],
)
def test_outputs_gradients_and_buffers_match_loop(layout, settings):
    network, reference = build_pair(layout, partial(make_critic, **settings))
    assert len([*network.parameters()]) < len([*reference.parameters()])
    assert [*network.state_dict()] == [*reference.state_dict()]
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=0, rtol=0)
    for is_training in (True, False):
        inputs = make_inputs()
        outputs, expected = (module.train(is_training)(*inputs) for module in (network, reference))
        torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)
        assert outputs.is_contiguous()
        step_with_sgd(network, outputs), step_with_sgd(reference, expected)
        torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", ["ensemble", "per_agent", "nested"])
@pytest.mark.parametrize("norm", [None, "layer", "batch"])
def test_autocast_uses_bfloat16_only_in_hidden_layers(layout, norm):
    network, reference = build_pair(layout, partial(make_critic, norm=norm, atoms=3, activation="tanh"))
    inputs = make_inputs()
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        with OperationRecorder() as recorder:
            outputs = network(*inputs)
        expected = reference(*inputs)
    dtypes = [dtype for name, dtype in recorder.operations if name in ("mm", "bmm", "addmm", "baddbmm")]
    assert dtypes == [torch.bfloat16, torch.bfloat16, torch.float32, torch.float32]
    torch.testing.assert_close(outputs, expected, atol=0.1, rtol=0)
    step_with_sgd(network, outputs), step_with_sgd(reference, expected)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=0.02, rtol=0)


def test_two_critics_are_separate_chains_of_mm():
    members = [make_critic(), make_critic()]
    ensemble = Ensemble(members)
    stack_if_equivalent(ensemble, [(ROWS, OBS), (ROWS, ACTIONS)])
    assert [*ensemble] == members and len([*ensemble.parameters()]) == 2 * len([*members[0].parameters()])
    with OperationRecorder() as recorder:
        ensemble(*make_inputs())
    assert {name for name, _ in recorder.operations if name.endswith("mm")} == {"mm", "addmm"}


@pytest.mark.parametrize("layout", ["ensemble", "nested"])
def test_member_is_a_view_that_can_be_copied(layout):
    network, reference = build_pair(layout, partial(make_critic, norm="batch"))
    assert len(network) == len([*network]) == len(reference) and len(network[1:]) == len(reference) - 1
    assert repr(network) == repr(reference).replace("Looped", "")
    with pytest.raises(IndexError):
        network[len(network)]
    with torch.no_grad():
        member = network[-1]
    inputs = make_inputs()
    step_with_sgd(network, member(*inputs)), step_with_sgd(reference, reference[-1](*inputs))
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-4)
    member_copy = copy.deepcopy(member)
    assert all(type(param) is nn.Parameter and param.requires_grad for param in member_copy.parameters())
    member.load_state_dict(network[0].state_dict())
    torch.testing.assert_close(network[-1].state_dict(), network[0].state_dict())
    torch.testing.assert_close(member_copy.state_dict(), reference[-1].state_dict(), atol=1e-4, rtol=1e-4)


def test_select_agent_network_matches_its_rows():
    network = nn.Sequential(nn.Tanh(), PerSeat(Actor(OBS, ACTIONS, hidden=[8]) for _ in range(4)))
    obs = torch.randn(ROWS, OBS)
    assert get_group_size(network) == 4 and type(select_agent_network(network, 2)[1]) is Actor
    torch.testing.assert_close(select_agent_network(network, 2)(obs[2::4]), network(obs)[2::4])


def test_original_members_follow_training_and_conversion():
    members = [[make_critic() for _ in range(4)] for _ in range(3)]
    network = Ensemble(map(PerSeat, members)).double()
    target = copy.deepcopy(network).float()
    step_with_sgd(network, network(*(rows.double() for rows in make_inputs())))
    torch.testing.assert_close(members[2][1].state_dict(), network[2][1].state_dict(), atol=0, rtol=0)
    assert not torch.allclose(members[2][1].head.weight.float(), target[2][1].head.weight)


@pytest.mark.parametrize(
    "modify",
    [
        lambda members, new: members.append(new),
        lambda members, new: members.insert(1, new),
        lambda members, new: members.__setitem__(1, new),
        lambda members, new: members.pop(1),
    ],
)
def test_list_can_be_modified(modify):
    (network, reference), new = build_pair("ensemble"), make_critic(hidden=[4, 4])
    for members in (network, copy.deepcopy(network)):
        modify(members, new), modify(expected := copy.deepcopy(reference), new)
        inputs = make_inputs()
        assert torch.equal(members(*inputs), expected(*inputs))


def test_apply_sees_member_shapes():
    def initialize(module):
        if isinstance(module, nn.Linear):
            nn.init.kaiming_uniform_(module.weight)

    network, reference = build_pair("nested")
    for module in (network, reference):
        torch.manual_seed(1)
        nn.Sequential(module).apply(initialize)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_state_dict_loads_with_the_results_and_errors_of_loop(layout):
    network, reference = map(nn.Sequential, build_pair(layout, partial(make_critic, norm="batch")))
    weights = {key: torch.randint_like(value, 9) for key, value in reference.state_dict().items()}
    network.load_state_dict(weights)
    torch.save(network, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    torch.testing.assert_close(loaded.state_dict(), weights, atol=0, rtol=0)
    *_, last_key = weights
    incomplete = {key: value for key, value in weights.items() if key != last_key} | {"0.9.x": torch.ones(1)}
    assert tuple(network.load_state_dict(incomplete, strict=False)) == ([last_key], ["0.9.x"])
    with pytest.raises(RuntimeError, match=rf"\n\tsize mismatch for {last_key}: copying a param"):
        network.load_state_dict(weights | {last_key: torch.ones(7)})


def test_forward_can_run_on_threads_and_assigns_nothing():
    network, _ = build_pair("nested")
    inputs, before = make_inputs(), [dict(vars(module)) for module in network.modules()]
    parameters, expected = [*network.parameters()], network(*inputs)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda index: (network if index % 2 else copy.deepcopy(network))(*inputs), range(40)
        )
        assert all(torch.allclose(outputs, expected) for outputs in results)
    assert [vars(module) for module in network.modules()] == before
    assert [*map(id, network.parameters())] == [*map(id, parameters)]


class CustomNetwork(nn.Linear):
    def __init__(self):
        super().__init__(OBS, 16)


class WithDropout(CustomNetwork):
    def forward(self, obs):
        return nn.functional.dropout(super().forward(obs), 0.5, self.training)


class WithBranch(CustomNetwork):
    def forward(self, obs):
        outputs = super().forward(obs)
        return -outputs if self.training and outputs.sum() > 0 else outputs


class WithCounter(CustomNetwork):
    call_count = 0

    def forward(self, obs):
        self.call_count += 1
        return self.call_count * super().forward(obs)


class WithReassignedBuffer(CustomNetwork):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(OBS))

    def forward(self, obs):
        self.mean = self.mean + obs.mean(0)
        return super().forward(obs - self.mean)


class WithTensorAttribute(CustomNetwork):
    def __init__(self):
        super().__init__()
        self.factors = torch.randn(OBS)

    def forward(self, obs):
        return super().forward(obs * self.factors)


@pytest.mark.parametrize("layout", ["ensemble", "per_agent", "nested"])
@pytest.mark.parametrize(
    "cls", [CustomNetwork, WithBranch, WithCounter, WithReassignedBuffer, WithTensorAttribute]
)
def test_custom_network_is_stacked_only_if_equivalent(layout, cls):
    network, reference = build_pair(layout, cls)
    rng_state = torch.get_rng_state()
    stack_if_equivalent(network, [(8, OBS)])
    assert network.is_stacked == (cls is CustomNetwork) and torch.equal(torch.get_rng_state(), rng_state)
    for obs in torch.randn(2, ROWS, OBS):
        torch.testing.assert_close(network(obs), reference(obs))


def test_each_member_has_its_own_dropout_mask():
    network, reference = build_pair("ensemble", WithDropout)
    stack_if_equivalent(network, [(8, OBS)])
    obs = torch.randn(ROWS, OBS)
    is_dropped = network(obs) == 0
    assert network.is_stacked and len(is_dropped.unique(dim=0)) == len(network)
    assert 0.4 < is_dropped.float().mean() < 0.6
    torch.testing.assert_close(network.eval()(obs), reference.eval()(obs))


@pytest.mark.parametrize(
    "make_last",
    [
        lambda first: make_critic(hidden=[8, 4]),
        lambda first: make_critic(activation="tanh"),
        lambda first: make_critic(action_scale=2.0),
        lambda first: make_critic().requires_grad_(False),
        lambda first: first,
    ],
)
def test_different_or_tied_members_are_not_stacked(make_last):
    members = [first := make_critic(), make_critic(), make_last(first)]
    inputs = make_inputs()
    assert [*Ensemble(members)] == members
    assert torch.equal(Ensemble(members)(*inputs), LoopedEnsemble(members)(*inputs))


def test_concat_agent_inputs_is_cyclic_within_each_group():
    rows, active_mask = torch.arange(1.0, 7)[:, None], torch.arange(6) != 4
    expected = [[1, 2, 3], [2, 3, 1], [3, 1, 2], [4, 0, 6], [0, 6, 4], [6, 4, 0]]
    assert concat_agent_inputs(rows, active_mask, 3).tolist() == expected

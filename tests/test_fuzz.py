"""For any input, the parsers return a result or raise a lit_rl error, within time and memory limits."""

import io
import random
import zipfile
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from lit_rl.configuration.composition import compose_config, load_run_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, to_yaml
from lit_rl.envs.unity import Unity
from lit_rl.envs.unity.server import CLOSE_MESSAGE
from lit_rl.errors import InputError, NotFiniteError, PlayerError, SceneClosed
from lit_rl.importers.architectures import list_candidates
from lit_rl.importers.discovery import find_actors
from tests.fakes.protocols import Api4Client, CommunicatorV1Client
from tests.fakes.scenes import Echo
from tests.fuzzing import CASE_MULTIPLIER, corrupt, limit_resources

INTEGERS = [0, 1, 2, 3, 7, -1, -3, 400, 10**5, 2**31 - 1, -(2**31)]
EDGE_VALUES = {
    int: INTEGERS,
    float: [0.0, np.nan, np.inf, 3e38],
    bool: [False, True],
    str: ["", "Echo", "Echo?team=1", "é\n", "1.", "API-4"],
}


def run_case(case, errors, action):
    with limit_resources(case):
        try:
            action()
        except errors as error:
            assert "MemoryError" not in str(error)
            return type(error)
    return None


def run_steps(monkeypatch, requests, replies=lambda _: None):
    """Runs six steps against a stub server, with no network or player process."""
    server = SimpleNamespace(port=0, close=lambda grace: None, replies=SimpleNamespace(put=replies))
    server.requests = SimpleNamespace(get=lambda timeout: next(requests, CLOSE_MESSAGE))
    monkeypatch.setattr("lit_rl.envs.unity.connection.Server", lambda port: server)
    with closing(Unity(behavior="Echo", max_agents=4)) as env:
        env.reset()
        for _ in range(6):
            env.send(np.zeros((env.slots, env.action_size), np.float32))
            step = env.receive()
            assert np.isfinite(step.obs).all() and np.isfinite(step.reward).all()


def record_requests(monkeypatch, protocol):
    """Returns the serialized requests of a valid player, and their message class."""
    scene = partial(Echo, behaviors=["Echo", "Discrete"])
    client = (Api4Client if protocol == "API-4" else CommunicatorV1Client)(protocol, scene, lambda **_: None)
    sent, replies = [], []

    def generate_requests():
        message = client.build_initialization_output()
        while True:
            message.header.status = 200
            sent.append(message.SerializeToString())
            yield sent[-1]
            reply = client.message_class.FromString(replies[-1])
            message = (
                client.handle_step_input(reply)
                if len(sent) > 1
                else client.handle_initialization_input(reply) or client.message_class()
            )

    run_steps(monkeypatch, generate_requests(), replies.append)
    return sent, client.message_class


def walk_fields(message):
    """Each field at any depth, with the message that has it. Includes unset fields."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        yield message, field
        if field.message_type and field.is_repeated:
            for inner in value.values() if hasattr(value, "values") else value:
                yield from walk_fields(inner)
        elif field.message_type and message.HasField(field.name):
            yield from walk_fields(value)


def mutate_field(message, rng):
    by_name = {}
    for owner, field in walk_fields(message):
        by_name.setdefault(field.full_name, []).append((owner, field))
    owner, field = rng.choice(rng.choice([*by_name.values()]))
    value = getattr(owner, field.name)
    if isinstance(value, bytes):
        setattr(owner, field.name, corrupt(value, rng))
    elif type(value) in EDGE_VALUES:
        setattr(owner, field.name, rng.choice(EDGE_VALUES[type(value)]))
    elif not field.is_repeated or hasattr(value, "values") or not value or rng.random() < 0.3:
        owner.ClearField(field.name)
    elif field.message_type or rng.random() < 0.3:
        value.append(rng.choice(value))
    else:
        value[rng.randrange(len(value))] = rng.choice(EDGE_VALUES[type(value[0])])
    return message.SerializeToString()


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("protocol", ["API-4", "1.5.0"])
def test_fuzz_player_messages(protocol, monkeypatch):
    valid_requests, message_class = record_requests(monkeypatch, protocol)
    errors, outcome_counts = (InputError, NotFiniteError, PlayerError, SceneClosed), Counter()
    for case in range(250 * CASE_MULTIPLIER):
        rng, requests = random.Random(case), [*valid_requests]
        index = rng.choice(
            [0, 2, rng.randrange(len(valid_requests))]
        )  # specs are in the handshake and the reset
        for _ in range(3):
            requests[index] = mutate_field(message_class.FromString(requests[index]), rng)
        if case % 4 == 0:
            requests[index] = corrupt(valid_requests[index], rng)
        outcome_counts[run_case(case, errors, partial(run_steps, monkeypatch, iter(requests)))] += 1
    assert {None, InputError, PlayerError} <= outcome_counts.keys()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("connection.MAX_MESSAGE_BYTES", "bytes in one message"),
        ("validation.MAX_BEHAVIORS", "has 2 behaviors"),
        ("validation.MAX_ACTION_VALUES", "action values in one step"),
        ("session.MAX_OBSERVATIONS", "more than 1 observations"),
    ],
)
@pytest.mark.parametrize("protocol", ["API-4", "1.5.0"])
def test_rejects_player_exceeding_limits(protocol, limit, message, monkeypatch):
    monkeypatch.setattr(f"lit_rl.envs.unity.{limit}", 1)
    with pytest.raises((InputError, PlayerError), match=message):
        record_requests(monkeypatch, protocol)


def test_rejects_duplicate_agent_ids(monkeypatch):
    valid_requests, message_class = record_requests(monkeypatch, "API-4")
    message = message_class.FromString(valid_requests[-1])
    first, second, _ = message.output.step.brains[0].value.agents
    first.id = second.id
    with pytest.raises(PlayerError, match="the same id"):
        run_steps(monkeypatch, iter([*valid_requests[:-1], message.SerializeToString()]))


def mutate_tensor(tensor, rng):
    dtypes = torch.int64, torch.bool, torch.complex64, torch.half, torch.double, torch.bfloat16
    shape = [rng.choice([0, 1, 3, 5, 6, 10**6]) for _ in range(rng.choice([0, 1, 2, 2, 3]))]
    return rng.choice(
        [
            tensor.to(rng.choice(dtypes)),
            tensor.to("meta"),
            tensor.to_sparse(),
            tensor.double() * rng.choice([-1, 0, 1e300]),
            torch.ones(()).expand(shape),
            torch.ones(()).expand([10**9 if size == 6 else size for size in tensor.shape]),
            [tensor],
            None,
        ]
    )


def read_actor(path):
    for actor in find_actors(path, 5, 3):
        for candidate in list_candidates(actor, "relu", None)[:2]:
            actions = candidate.build(actor)[1](torch.ones(2, 5))
            assert actions.shape == (2, 3)
        assert all(tensor.isfinite().all() for layer in actor.layers for tensor in layer.values())


@pytest.mark.parametrize("zipped", [False, True], ids=["before torch 1.6", "zip"])
def test_fuzz_imported_state_dict(zipped):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Linear(6, 6), nn.LayerNorm(6), nn.Linear(6, 3)
    )
    network(torch.randn(9, 5))
    path, outcome_counts = Path("actor.pth"), Counter()
    for case in range(120 * CASE_MULTIPLIER):
        rng, state = random.Random(case), network.state_dict()
        if case % 2:
            name, mutation_seed = rng.choice([*state]), rng.random()
            for key in [*state] if mutation_seed < 0.3 else [name]:
                state[key] = mutate_tensor(state[key], random.Random(mutation_seed))
        torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        path.write_bytes(file.getvalue() if case % 2 else corrupt(file.getvalue(), rng))
        outcome_counts[run_case(case, InputError, partial(read_actor, path))] += 1
    assert outcome_counts.keys() == {None, InputError}


def make_layers(count, width):
    return {f"{index}.weight": torch.ones(()).expand(width, width) for index in range(count)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([make_layers(50, 5) for _ in range(21)], "the limit is 1,000"),
        (
            {f"{index}.{kind}": torch.ones(5) for index in range(999) for kind in ("weight", "bias")},
            "999 norms",
        ),
        ({"a.weight": torch.ones(20_000, 5), "b.weight": torch.ones(3, 20_000)}, "20,000 units"),
    ],
    ids=["layers", "norms", "units"],
)
def test_rejects_state_dict_exceeding_limits(content, message):
    torch.save({"in.weight": torch.ones(3, 5)} | content if isinstance(content, dict) else content, "big.pth")
    with limit_resources(message), pytest.raises(InputError, match=message):
        read_actor(Path("big.pth"))


def test_small_file_cannot_trigger_large_allocation(monkeypatch):
    torch.save({}, file := Path("small.pth"), _use_new_zipfile_serialization=False)
    file.write_bytes(
        file.read_bytes().replace(b"}q\x00.", b"}r\xff\xff\xff\x0f.")
    )  # a huge pickle memo index
    with limit_resources("memo"), pytest.raises(InputError, match=r"corrupt, or contains"):
        read_actor(file)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", bytes(20_000))
    monkeypatch.setattr("lit_rl.importers.discovery.MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="larger than 10,000 bytes"):
        read_actor(file)


KEYS = "seed run_dir env env.path env.args algorithm algorithm.actor.hidden.0 callbacks.a wandb.tags a..b"
TOKENS = [
    *"[]{}()'\",:=\\ $~*é\n\0",
    *("${", "${seed}", "null", "???", "1", "1e999", "-0", "td3", "range(1,9)", "int(", "sort(", "_target_"),
    *("[" * 99, "9" * 5000, "\udcff"),
]


def test_fuzz_overrides():
    Path("custom.yaml").write_text("defaults: [unity, _self_]")
    Path("config.yaml").write_text(to_yaml(compose_config(BUILTIN_CONFIG_DIRECTORY / "unity.yaml")))
    outcome_counts = Counter()
    for case in range(14 * CASE_MULTIPLIER):
        rng = random.Random(case)
        value = "".join(rng.choices(TOKENS, k=rng.randint(0, 5)))
        override = f"{rng.choice(['', '', '', '+', '~'])}{rng.choice(KEYS.split())}={value}"
        load_config = (
            partial(load_run_config, Path("config.yaml"))
            if case % 2
            else partial(compose_config, Path("custom.yaml"))
        )
        outcome_counts[run_case(override, InputError, partial(load_config, [override]))] += 1
    assert outcome_counts.keys() == {None, InputError}


@pytest.mark.parametrize(
    "override", ["a=" + "[" * 400 + "]" * 400, "a." * 400 + "a=1", "a=" + "a" * 10_000], ids=len
)
def test_rejects_override_exceeding_limits(override):
    with pytest.raises(InputError, match="10,000 characters, nested 32 deep"):
        compose_config(BUILTIN_CONFIG_DIRECTORY / "unity.yaml", [override])

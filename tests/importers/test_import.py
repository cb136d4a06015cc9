"""`import-actor` and `init_from`."""

import zipfile
from argparse import Namespace
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lit_rl
from lit_rl import InputError
from lit_rl.cli import main
from lit_rl.importers import actor
from lit_rl.importers.architectures import list_candidates
from lit_rl.importers.discovery import find_actors, read_third_party_file
from lit_rl.runs.checkpoints import read_tensors
from lit_rl.training.fit import resolve_config
from lit_rl.utils.threads import limit_torch_threads
from tests.helpers import ROOT, SMALL, TINY, load_weights
from tests.runs.test_runs import MaliciousPickle
from tests.unity_data import UNITY, load_real_actors, load_real_policy, needs_unity_data


def import_actor(*args, recipe="reacher.yaml"):
    return main(["import-actor", *map(str, args), "--config", recipe, "--output", "imported"])


def make_mlp_state(*widths, **extra_modules):
    layers = {f"fc{index}": nn.Linear(*widths[index : index + 2]) for index in range(len(widths) - 1)}
    return nn.ModuleDict(layers | extra_modules).state_dict()


def randomize_state(norm):
    for value in norm.state_dict().values():
        value.uniform_(0.5, 1.5) if value.is_floating_point() else None
    return norm


@needs_unity_data
@pytest.mark.parametrize(("task", "author"), [("reacher", "dougtrajano"), ("tennis", "salvioli")])
def test_imported_real_actor_matches_reference_policy(task, author):
    assert import_actor(UNITY / "checkpoints" / f"{task}_{author}_actor.pth", recipe=f"{task}.yaml") == 0
    [actor] = (actor for actor in load_real_actors(task) if actor["name"] == author)
    obs = np.load(UNITY / "recordings" / f"{task}.npz")["obs"][:200]
    np.testing.assert_allclose(lit_rl.load_policy("imported")(obs), load_real_policy(actor)(obs), atol=1e-4)


@needs_unity_data
def test_evaluation_selects_batch_norm_after_activation(capsys):
    """A real actor with an equivalent batch norm inserted, whose running means suggest the wrong position."""
    arrays = {
        name: torch.tensor(array) for name, array in np.load(UNITY / "policies/reacher/ostamand.npz").items()
    }
    norm = randomize_state(nn.BatchNorm1d(len(arrays["w1"]))).eval().requires_grad_(False)
    norm.running_mean.normal_(0, 30)
    shift = norm(torch.zeros(1, norm.num_features))[0]
    arrays["w2"] = arrays["w2"] / (norm.weight / (norm.running_var + norm.eps).sqrt())
    arrays["b2"] -= arrays["w2"] @ shift
    state = {
        f"l{index}.{kind}": arrays[f"{kind[0]}{index}"] for index in range(3) for kind in ("weight", "bias")
    }
    torch.save(state | {f"bn.{kind}": value for kind, value in norm.state_dict().items()}, "actor.pth")
    assert import_actor("actor.pth", "--activation", "relu", "--episodes", "1") == 0
    assert "Selected relu, bn after activation 2" in capsys.readouterr().out
    assert lit_rl.evaluate("imported", episodes=1).mean > 37


@pytest.mark.parametrize("seed", range(30))
def test_candidates_include_saved_architecture(seed):
    rng, modules, width = np.random.default_rng(seed), [], 5
    torch.manual_seed(seed)
    activation, norm_position = (
        [nn.ReLU, nn.LeakyReLU][seed % 2],
        ["before", "after", "layer", "unused", "none"][seed % 5],
    )
    modules += [randomize_state(nn.BatchNorm1d(width))] * (rng.random() < 0.3)
    for depth, hidden in enumerate(rng.choice([4, 6, 6, 7], rng.integers(1, 5)).tolist()):
        norms = [randomize_state((nn.LayerNorm if norm_position == "layer" else nn.BatchNorm1d)(hidden))] * (
            depth < 2
        )
        modules += [
            nn.Linear(width, hidden, bias=rng.random() < 0.8),
            *norms * (norm_position in ("before", "layer")),
        ]
        modules += [activation(), *norms * (norm_position == "after")]
        width = hidden
    network = nn.Sequential(*modules, nn.Linear(width, 3), nn.Tanh()).eval()
    state = network.state_dict() | (
        make_mlp_state(bn=nn.BatchNorm1d(width)) if norm_position == "unused" else {}
    )
    state.get("bn.weight", torch.ones(1)).uniform_()  # as torch before 1.2 initialized it
    if rng.random() < 0.5:  # declare the output layer first
        state = dict(sorted(state.items(), key=lambda item: -(item[0].startswith(f"{len(modules)}."))))
    torch.save({f"module.{name}": value for name, value in state.items()}, "actor.pth")
    [found], obs = find_actors(Path("actor.pth"), 5, 3), torch.randn(20, 5)
    assert norm_position != "unused" or all(
        candidate.positions[-1] is None for candidate in list_candidates(found, None, None)
    )
    built = (candidate.build(found)[1] for candidate in list_candidates(found, None, None))
    assert any(actor(obs).allclose(network(obs), atol=1e-5) for actor in built)


def save_as_cuda(content, file):
    torch.save(content, "on_cpu.pth")
    with zipfile.ZipFile("on_cpu.pth") as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))
    assert b"cuda:0" in Path(file).read_bytes()


@pytest.mark.parametrize(
    "save",
    [save_as_cuda, lambda *args: torch.save(*args, _use_new_zipfile_serialization=False)],
    ids=["gpu", "legacy"],
)
def test_actor_is_found_in_nested_checkpoint(save):
    actor = make_mlp_state(33, 8, 4, fc_critic=nn.Linear(8, 1))
    extras = {
        "scores": [np.float64(1), np.arange(3)],
        "window": deque([1.0, 2.0], 100),
        "args": Namespace(lr=1),
    }
    extras |= {"log": defaultdict(list, loss=[1.0])}
    extras |= {"optimizer": torch.optim.Adam(nn.Linear(1, 1).parameters()).state_dict()}
    save(
        {
            "actor_target": make_mlp_state(33, 8, 4),
            "agent": {"critic": make_mlp_state(37, 8, 1), "local": actor},
        }
        | extras,
        "all.pth",
    )
    [found] = find_actors(Path("all.pth"), 33, 4)
    assert found.layers[0]["weight"].equal(actor["fc0.weight"]) and found.unused_modules == ["fc_critic"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_mlp_state(33, 8, fc2=nn.Linear(12, 6), fc3=nn.Linear(6, 1)), "looks like a critic"),
        (make_mlp_state(37, 8, 51), "looks like a critic"),
        (make_mlp_state(24, 8, 2), "wrong size: it has obs_size=24 and action_size=2"),
        (make_mlp_state(3, 8, 1), "wrong size"),
        ({"a": make_mlp_state(33, 8, 4), "b": make_mlp_state(33, 8, 4)}, "--key"),
        (make_mlp_state(33, 8, 4) | {"fc0.bias": torch.full([8], torch.nan)}, "NaN"),
        (
            make_mlp_state(33, 8, 4, bn=nn.BatchNorm1d(8)) | {"bn.running_var": -torch.ones(8)},
            "negative variance",
        ),
        (make_mlp_state(33, 8, 4) | {"extra": MaliciousPickle()}, "objects other than weights"),
        (nn.Sequential(nn.Linear(33, 4)), "state_dict()"),
        (torch.load(ROOT / "tests/stored_runs/format_4/checkpoint_actor.pth"), "written by lit_rl"),
        ([1, 2], "not an actor"),
    ],
)
def test_invalid_actor_file_is_rejected_with_reason(content, message, capsys):
    torch.save(content, "file.pth")
    assert import_actor("file.pth") == 2 and message in capsys.readouterr().err
    assert [*Path().iterdir()] == [Path("file.pth")]


def test_legacy_format_loads_and_rejects_truncated_or_malicious_files():
    shared = torch.randn(4, 6)
    content = {
        "view": shared.T[1:],
        "whole": shared,
        "count": torch.tensor(7),
        "half": shared.half(),
        "rate": 0.5,
    }
    torch.save(content, file := Path("legacy.pth"), _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_third_party_file(file, {}), content, atol=0, rtol=0)
    for length in range(20, len(file_bytes := file.read_bytes()), 23):
        file.write_bytes(file_bytes[:length])
        with pytest.raises(InputError, match="corrupt"):
            read_third_party_file(file, {})
    file.write_bytes(file_bytes)
    with pytest.raises(InputError):  # only import-actor uses the legacy unpickler
        read_tensors(file)
    torch.save(content | {"extra": MaliciousPickle()}, file, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match="objects other than weights"):
        read_third_party_file(file, {})
    assert not Path("marker").exists()


def test_two_actors_in_one_state_dict_are_split():
    states = [make_mlp_state(24, 8, 8, 2), make_mlp_state(24, 8, 8, 2)]
    torch.save(
        {
            f"agents.{index}.{name}": value
            for index, state in enumerate(states)
            for name, value in state.items()
        },
        "both",
    )
    found = find_actors(Path("both"), 24, 2)
    assert [len(weights.layers) for weights in found] == [3, 3] and found[1].layers[1]["bias"].equal(
        states[1]["fc1.bias"]
    )
    assert find_actors(Path("both"), 24, 2, key="agents.1")[0].source == "both (agents.1)"


def test_python_api_evaluates_candidates_on_one_thread():
    torch.save(make_mlp_state(24, 8, 2), file := Path("actor.pth"))
    config, threads = resolve_config("tennis.yaml", []), set()
    with limit_torch_threads(2):
        actor.import_actor(
            [file], config, episodes=1, print_line=lambda _: threads.add(torch.get_num_threads())
        )
        assert threads == {1} and torch.get_num_threads() == 2


def test_per_agent_actors_import_and_stay_frozen_during_critic_warmup():
    states = [make_mlp_state(24, 8, 2), make_mlp_state(24, 8, 2)]
    for side, state in zip(("left", "right"), states, strict=True):
        torch.save(state, side)
    assert import_actor("left", "right", "--activation", "relu", "--episodes", "2", recipe="tennis.yaml") == 0
    obs = torch.randn(2, 24)
    hidden = [
        (state["fc0.weight"] @ row + state["fc0.bias"]).relu() for state, row in zip(states, obs, strict=True)
    ]
    expected = [
        (state["fc1.weight"] @ row + state["fc1.bias"]).tanh()
        for state, row in zip(states, hidden, strict=True)
    ]
    np.testing.assert_allclose(lit_rl.load_policy("imported")(obs.numpy()), torch.stack(expected), atol=1e-6)

    with pytest.raises(InputError, match="SAC needs a Gaussian actor"):
        lit_rl.fit("tennis.yaml", "algorithm=sac", init_from="imported")

    def train_and_compare(steps):
        run = lit_rl.fit(
            "tennis.yaml", *SMALL, "callbacks.hold_actor.updates=6", init_from="imported", max_steps=steps
        )
        policies = lit_rl.load_policy(run, "last"), lit_rl.load_policy("imported")
        return run.summary["updates"], bool(
            np.any(np.subtract(*(policy(obs.numpy()) for policy in policies)))
        )

    assert [train_and_compare(800), train_and_compare(1200)] == [(6, False), (10, True)]


def test_init_from_loads_weights_and_resets_counters(finished_run):
    overrides = {"init_from": finished_run, "seed": 1, "algorithm": {"target_actor": True}}
    run = lit_rl.fit("reacher.yaml", *TINY, max_steps=100, **overrides)
    source_weights, new_weights = load_weights(finished_run, "best.ckpt"), load_weights(run)
    assert (run.summary["steps"], run.summary["updates"]) == (100, 0)
    for name, value in new_weights.items():
        if not name.startswith("normalizer"):
            assert value.equal(source_weights[name.replace("_target", "")])
    assert (
        new_weights["normalizer._extra_state"][0, 0] == source_weights["normalizer._extra_state"][0, 0] + 100
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "algorithm.actor.hidden=[8,9]",
            r"actor\.body\.2\.weight is of shape \[8, 8\] in .* \[9, 8\] in this run",
        ),
        ("algorithm.normalizer=null", r"normalizer\.mean is of shape \[33\] .* absent in this run"),
        ("algorithm.critic.activation=elu", "algorithm.critic.activation is silu"),
        ("init_from=nowhere", "does not exist"),
    ],
)
def test_incompatible_init_from_is_rejected_before_writing(finished_run, override, message):
    with pytest.raises(InputError, match=message):
        lit_rl.fit("reacher.yaml", *TINY, f"init_from={finished_run}", override)
    assert not [*Path().iterdir()]

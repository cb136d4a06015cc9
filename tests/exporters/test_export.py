import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import lit_rl
from lit_rl import InputError
from lit_rl.algorithms.factory import build_agent
from lit_rl.cli import main
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY, to_yaml
from lit_rl.runs.checkpoints import copy_weights, save_tensors
from lit_rl.runs.context import BuildContext
from lit_rl.specs import EnvSpec, ObservationSpec
from tests.helpers import ROOT

[DOCUMENTED_LOADER] = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text("utf-8"), re.DOTALL
)
OBS = np.random.default_rng(1).normal(3, 9, size=(6, 7)).astype(np.float32)
BOUNDS = [[[0, -2], [10, -1]], [[5, 2], [30, 1]]]
onnxruntime.disable_telemetry_events()


def make_random_run(
    *overrides, obs_size=7, action_size=2, arena_size=2, action_bounds=None, sensor_shapes=None
):
    """Creates a run with random weights and statistics, so that an export that omits any is detected."""
    config = compose_config(
        BUILTIN_CONFIG_DIRECTORY / "reacher.yaml", ["algorithm.actor.hidden=[9,8]", *overrides]
    )
    spec = EnvSpec.from_sizes(obs_size, action_size, arena_size, action_bounds)
    if sensor_shapes is not None:
        sensors = tuple(ObservationSpec("", shape) for shape in sensor_shapes)
        spec = replace(spec, observations=sensors, has_sensor_inputs=True)
    agent = build_agent(config["algorithm"], BuildContext(config).get_arguments(spec, lambda: None))
    for name, value in agent.state_dict().items():
        if value.is_floating_point():
            value.uniform_(*((0.5, 2) if name.endswith(("var", "scale")) else (-0.5, 0.5)))
    save_tensors(copy_weights(agent), Path("run/best.ckpt"))
    Path("run/config.yaml").write_text(to_yaml(config))
    return "run"


def run_onnx(file, **inputs):
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def run_documented_loader(file, obs):
    shutil.copy(file, "policy.pth")
    exec(DOCUMENTED_LOADER, namespace := {})
    return namespace["policy"](torch.from_numpy(obs)).numpy()


@pytest.mark.parametrize(
    "actor",
    [
        {},
        {"norm": "batch", "input_norm": "batch", "activation": "leaky_relu"},
        {"norm": "[null,layer]", "input_norm": "layer", "activation": "elu", "residual_blocks": 2},
        {"norm": "batch", "activation": "silu", "residual_blocks": 1},
        {"norm": "null", "activation": "tanh"},
    ],
    ids=str,
)
def test_every_format_matches_policy(actor):
    whiten = f"algorithm.normalizer.whiten={actor.get('input_norm') != 'layer'}"
    run = make_random_run(whiten, *(f"algorithm.actor.{name}={value}" for name, value in actor.items()))
    expected = lit_rl.load_policy(run)(OBS)
    assert expected.std(0).min() > 1e-3
    for export_format in ("onnx", "unity", "pth"):
        assert main(["export", run, "--format", export_format]) == 0
    np.testing.assert_allclose(run_onnx("run/policy.onnx", obs=OBS)["actions"], expected, atol=1e-5)
    unity_outputs = run_onnx("run/policy_unity.onnx", obs_0=OBS)
    np.testing.assert_allclose(unity_outputs["continuous_actions"], expected, atol=1e-5)
    np.testing.assert_allclose(run_documented_loader("run/policy.pth", OBS), expected, atol=1e-5)


def assert_only_actions_are_computed(run, allow=()):
    """For runs with one observation of size 7, hidden widths 9 and 8, and at most 2 actions."""
    policy = lit_rl.load_policy(run, allow=allow)
    expected = policy(OBS)
    for export_format, input_name in (("onnx", "obs"), ("unity", "obs_0")):
        files = lit_rl.export(run, export_format, allow=allow).files
        for index, file in enumerate(files):
            graph = onnx.load(file).graph
            operators = {node.op_type for node in graph.node}
            assert not operators & {"Shape", "Expand", "ConstantOfShape", "Tile", "Reshape"}
            assert export_format == "onnx" or not operators & {"Slice", "Concat"}
            assert not [tensor.name for tensor in graph.initializer if "log_std" in tensor.name]
            assert {tensor.dims[0] for tensor in graph.initializer} <= {1, expected.shape[1], 7, 8, 9}
            for row_count in (max(policy.seats, 2), 6):
                rows = slice(index, row_count, len(files))
                actions, *_ = run_onnx(file, **{input_name: OBS[rows]}).values()
                np.testing.assert_allclose(actions, expected[rows], atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "spec_kwargs"),
    [
        (["algorithm=ppo"], {}),
        (["algorithm=ppo", "algorithm.normalizer=null"], {"action_size": 1}),
        (["algorithm=sac", "algorithm.actor.norm=batch", "algorithm.actor.residual_blocks=1"], {}),
        (["algorithm=sac", "algorithm.networks=separate"], {}),
        (["algorithm=mappo", "algorithm.networks=separate"], {"action_bounds": BOUNDS}),
        (["algorithm=sac", "algorithm.networks=separate", "algorithm.actor.norm=batch"], {"arena_size": 3}),
    ],
    ids=str,
)
def test_gaussian_policies_export_only_the_mean(overrides, spec_kwargs):
    assert_only_actions_are_computed(make_random_run(*overrides, **spec_kwargs))


class CustomGaussian(nn.Linear):
    def __init__(self, obs_size, action_size, **_):
        super().__init__(obs_size, action_size)
        self.log_std = nn.Parameter(torch.zeros(action_size))

    def forward(self, obs):
        mean = super().forward(obs)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)


class SingleHeadGaussian(nn.Linear):
    def __init__(self, obs_size, action_size, **_):
        super().__init__(obs_size, 2 * action_size)


def test_custom_gaussian_actor_exports_only_the_mean():
    name = f"{__name__}.CustomGaussian"
    run = make_random_run("algorithm=ppo", "algorithm.networks=separate", f"algorithm.actor._target_={name}")
    assert_only_actions_are_computed(run, allow=[name])


def test_single_head_gaussian_actor_exports():
    name = f"{__name__}.SingleHeadGaussian"
    run = make_random_run("algorithm=sac", f"algorithm.actor._target_={name}")
    actions = run_onnx(*lit_rl.export(run, "onnx", allow=[name]).files, obs=OBS)["actions"]
    np.testing.assert_allclose(actions, lit_rl.load_policy(run, allow=[name])(OBS), atol=1e-5)


def test_empty_sensor_keeps_its_input():
    run = make_random_run(sensor_shapes=[[0], [7]])
    outputs = run_onnx(*lit_rl.export(run, "unity").files, obs_0=OBS[:, :0], obs_1=OBS)
    np.testing.assert_allclose(outputs["continuous_actions"], lit_rl.load_policy(run)(OBS), atol=1e-5)


def test_unity_export_has_ml_agents_names_constants_and_opset():
    run = make_random_run("algorithm.normalizer=null", sensor_shapes=[[3], [2, 2]])
    [file] = lit_rl.export(run, "unity", "out/model.onnx").files
    assert [*Path("out").iterdir()] == [file] and [
        opset.version for opset in onnx.load(file).opset_import
    ] == [9]
    assert [graph_input.name for graph_input in onnx.load(file).graph.input] == ["obs_0", "obs_1"]
    outputs = run_onnx(file, obs_0=OBS[:, :3], obs_1=OBS[:, 3:].reshape(-1, 2, 2))
    for name in ("continuous_actions", "deterministic_continuous_actions"):
        np.testing.assert_allclose(outputs.pop(name), lit_rl.load_policy(run)(OBS), atol=1e-5)
    constants = {name: (value.dtype.name, value.tolist()) for name, value in outputs.items()}
    assert constants == {
        "version_number": ("float32", [3]),
        "memory_size": ("float32", [0]),
        "continuous_action_output_shape": ("float32", [2]),
    }


@pytest.mark.parametrize("bounds", [BOUNDS, [[*BOUNDS[0], [-3, 0]], [*BOUNDS[1], [3, 1]]]])
def test_export_with_per_agent_actors_and_action_bounds(bounds):
    size = len(bounds[0])
    run = make_random_run("algorithm.networks=separate", arena_size=size, action_bounds=bounds)
    expected = lit_rl.load_policy(run)(OBS)
    assert expected[1::size, 0].min() >= 10
    np.testing.assert_allclose(
        run_onnx(*lit_rl.export(run, "onnx").files, obs=OBS)["actions"], expected, atol=1e-4
    )
    files = zip(lit_rl.export(run, "unity").files, lit_rl.export(run, "pth").files, strict=True)
    for agent_index, (unity_file, pth_file) in enumerate(files):
        unity_actions = run_onnx(unity_file, obs_0=OBS[agent_index::size])["continuous_actions"]
        np.testing.assert_allclose(
            [unity_actions, run_documented_loader(pth_file, OBS[agent_index::size])],
            [expected[agent_index::size]] * 2,
            atol=1e-4,
        )
    assert agent_index == size - 1


class Branching(nn.Linear):
    """Has input-dependent control flow. Tracing records only the branch taken for the example input."""

    def __init__(self, obs_size, action_size, **_):
        super().__init__(obs_size, action_size)

    def forward(self, obs):
        return super().forward(obs).tanh() * (1 if len(obs) > 9 else -1)


@pytest.mark.parametrize(
    ("export_format", "message"), [("onnx", "differ from the policy's"), ("pth", "got Branching")]
)
def test_export_that_differs_from_policy_is_not_written(export_format, message):
    run = make_random_run(f"algorithm.actor._target_={(name := f'{__name__}.Branching')}")
    Path("old").write_text("old")
    with pytest.raises(InputError, match=message):
        lit_rl.export(run, export_format, "old", allow=[name])
    assert Path("old").read_text() == "old" and {file.name for file in Path().iterdir()} == {"old", "run"}


def test_pth_rejects_whitening_before_layer_norm():
    with pytest.raises(InputError, match="whitening before a layer norm"):
        lit_rl.export(make_random_run("algorithm.actor.input_norm=layer"), "pth")


def test_export_never_overwrites_run_files():
    with pytest.raises(InputError, match="reserved for runs"):
        lit_rl.export(make_random_run(), "pth", "run/checkpoint_actor.pth")

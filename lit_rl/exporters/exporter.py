"""`export`: writes a run's policy as a standalone file."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lit_rl.errors import InputError, format_suggestion
from lit_rl.runs import run_directory
from lit_rl.runs.loading import PathLike, build_rescaled_network, load_run
from lit_rl.utils.atomic_io import atomic_write
from lit_rl.utils.garbage_collection import pause_gc
from lit_rl.utils.paths import as_path
from lit_rl.utils.threads import limit_torch_threads

if TYPE_CHECKING:
    import numpy as np

    from lit_rl.algorithms.agent_networks import AgentNetworks

DEFAULT_NAMES = {"onnx": "policy.onnx", "unity": "policy_unity.onnx", "pth": "policy.pth"}
VERIFICATION_ROWS_PER_AGENT = 64
TOLERANCE = 1e-3


@dataclass(frozen=True)
class ExportResult:
    checkpoint: Path
    files: list[Path]
    largest_difference: float
    """Maximum absolute difference between the actions of the exported files and of the policy."""


@pause_gc()
def export(
    run: PathLike,
    format: str,
    output: PathLike | None = None,
    *,
    checkpoint: PathLike = "best",
    allow: Collection[str] = (),
) -> ExportResult:
    """Export the policy as "onnx", "unity" or "pth". A file is kept only if its actions match the policy's.

    With per-agent actors or action bounds, "unity" and "pth" write one file per agent.
    """
    if format not in DEFAULT_NAMES:
        raise InputError(f"Unknown export format '{format}'. {format_suggestion(format, DEFAULT_NAMES)}")
    loaded_run = load_run(run, checkpoint, allow, ["algorithm"])
    path = as_path(output or Path(run, DEFAULT_NAMES[format]))
    path = path / DEFAULT_NAMES[format] if path.is_dir() else path
    if (
        path.name in run_directory.FILES and (path.parent / run_directory.CONFIG).exists()
    ) or path.suffix == ".ckpt":
        raise InputError(f"{path} is a file name reserved for runs. Choose another output.")

    import numpy as np

    from lit_rl.collectors.inference import InferencePolicy
    from lit_rl.exporters import onnx, state_dict
    from lit_rl.networks.per_agent import select_agent_network

    agent = loaded_run.load_agent()
    policy = InferencePolicy(build_rescaled_network(agent), agent.env_spec.obs_size)
    obs = _sample_observations(agent, VERIFICATION_ROWS_PER_AGENT * policy.seats)
    file_count = 1 if format == "onnx" else policy.seats
    writers = {"onnx": onnx.write, "unity": onnx.write_for_unity, "pth": state_dict.write}
    files = (
        [path.with_stem(f"{path.stem}_{index}") for index in range(file_count)] if file_count > 1 else [path]
    )
    max_difference = 0.0
    try:
        with limit_torch_threads(1), ExitStack() as stack:
            expected = policy(obs)
            for index, file in enumerate(files):
                network = select_agent_network(policy.network, index) if file_count > 1 else policy.network
                run_model = writers[format](network, agent.env_spec, stack.enter_context(atomic_write(file)))
                difference = np.abs(run_model(obs[index::file_count]) - expected[index::file_count]).max()
                if not difference <= TOLERANCE * max(1, np.abs(expected).max()):
                    raise InputError(
                        f"Exported {format} actions differ from the policy's by {difference:.2g}. "
                        "Nothing was written."
                    )
                max_difference = max(max_difference, float(difference))
    except OSError as error:
        raise InputError(f"Failed to write {path}: {error.strerror}.") from None
    return ExportResult(loaded_run.checkpoint, files, max_difference)


def _sample_observations(agent: "AgentNetworks", row_count: int) -> "np.ndarray":
    """Random observations on several scales, so that some exceed the normalizer's clipping range."""
    import numpy as np
    import torch

    scales = np.geomspace(0.1, 10, row_count)[:, None]
    obs = scales * np.random.default_rng(0).standard_normal((row_count, agent.env_spec.obs_size))
    if agent.normalizer is not None:
        obs = agent.normalizer.invert(torch.from_numpy(obs)).numpy()
    return obs.astype(np.float32)

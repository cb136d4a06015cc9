"""Loads a possibly untrusted run: weights only, and only built-in classes unless others are allowed.

`--help` imports this module, so imports that load torch, Hydra, pydantic or Gymnasium are inside functions.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.utils.garbage_collection import pause_gc
from lit_rl.utils.paths import as_path
from lit_rl.utils.threads import limit_torch_threads

if TYPE_CHECKING:
    from torch import nn

    from lit_rl.algorithms.agent_networks import AgentNetworks
    from lit_rl.collectors.inference import InferencePolicy
    from lit_rl.configuration.config import Config
    from lit_rl.runs.context import BuildContext

PathLike = str | os.PathLike[str]
EVALUATION_SECTIONS = ("algorithm", "env")  # config sections that evaluation instantiates


@pause_gc()
def load_policy(
    run: PathLike, checkpoint: PathLike = "best", allow: Collection[str] = ()
) -> "InferencePolicy":
    """The run's deterministic policy: a callable from `[rows, obs]` to `[rows, actions]` NumPy arrays.

    Actions are scaled to the environment's bounds. With per-agent actors or bounds, rows must be complete
    agent groups, in the environment's order.

    Args:
        checkpoint: "best", "last" or a file.
        allow: Names of third-party classes that the run may import and instantiate.
    """
    from lit_rl.collectors.inference import InferencePolicy

    agent = load_run(run, checkpoint, allow, sections=["algorithm"]).load_agent()
    return InferencePolicy(build_rescaled_network(agent), agent.env_spec.obs_size)


def build_rescaled_network(agent: "AgentNetworks") -> "nn.Module":
    from torch import nn

    from lit_rl.networks import PerSeat
    from lit_rl.networks.action_heads import RescaleAction

    network = agent.build_deterministic_network()
    if (bounds := agent.env_spec.action.bounds) is None:
        return network
    agent_bounds = list(zip(*bounds, strict=True))
    has_shared_bounds = all(pair == agent_bounds[0] for pair in agent_bounds)
    return nn.Sequential(
        network,
        RescaleAction(*agent_bounds[0])
        if has_shared_bounds
        else PerSeat(starmap(RescaleAction, agent_bounds)),
    )


@dataclass(frozen=True)
class LoadedRun:
    config: "Config"
    checkpoint: Path
    context: "BuildContext"

    @pause_gc()
    def load_agent(self) -> "AgentNetworks":
        """Only a custom algorithm, which may override how its policy is built, is loaded as an `Agent`."""
        from lit_rl.algorithms.factory import build_agent
        from lit_rl.algorithms.metadata import is_builtin_algorithm
        from lit_rl.algorithms.stored_agent import StoredAgent
        from lit_rl.runs.checkpoints import get_env_spec, read_checkpoint
        from lit_rl.utils.seeding import seed_temporarily

        saved, algorithm = read_checkpoint(self.checkpoint), self.config["algorithm"]
        # `build_agent` reports a missing network.
        is_builtin = is_builtin_algorithm(algorithm["_target_"]) and {"actor", "critic"} <= algorithm.keys()
        # Building would reseed the caller's generators.
        with seed_temporarily(0), limit_torch_threads(1), ExitStack() as stack:
            get_env = cache(lambda: stack.enter_context(closing(self.context.make_env(0))))
            arguments = self.context.get_arguments(get_env_spec(saved), get_env)
            agent = StoredAgent(algorithm, arguments) if is_builtin else build_agent(algorithm, arguments)
        try:
            agent.load_state_dict(saved["state_dict"])
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise InputError(f"{self.checkpoint} does not match the run's networks: {reason}") from None
        return agent


@pause_gc()
def load_run(
    run: PathLike,
    checkpoint: PathLike,
    allow: Collection[str],
    sections: Sequence[str],
    overrides: Sequence[str] = (),
) -> LoadedRun:
    from lit_rl.configuration.overrides import get_override_key
    from lit_rl.configuration.trust import require_allowed
    from lit_rl.runs.context import BuildContext

    config = load_trusted_config(run, allow, overrides, sections)
    # A `seed=` override selects other episodes. It must not change the policy or the task.
    seed = (
        load_trusted_config(run, allow, (), ["seed"])["seed"]
        if "seed" in map(get_override_key, overrides)
        else config["seed"]
    )
    require_trusted_env = partial(require_allowed, as_path(run), config, allow, ["env"])
    context = BuildContext(config | {"seed": seed, "run_dir": str(as_path(run))}, 0, require_trusted_env)
    return LoadedRun(config, _find_checkpoint(as_path(run), checkpoint), context)


def load_trusted_config(
    run: PathLike, allow: Collection[str], overrides: Sequence[str], sections: Sequence[str]
) -> "Config":
    """Read a run's config, and raise if instantiating its `sections` would run untrusted code."""
    from lit_rl.configuration.composition import load_run_config
    from lit_rl.configuration.trust import require_allowed

    config = load_run_config(resolve_run_directory(run) / run_directory.CONFIG, overrides, allow)
    require_allowed(as_path(run), config, allow, sections)
    return config


def list_untrusted_targets(run: run_directory.Run, sections: Sequence[str] | None = None) -> list[str]:
    """Names that a later command must `--allow` to instantiate `sections` of a run trained here."""
    from lit_rl.configuration.composition import load_run_config
    from lit_rl.configuration.trust import list_unsaved_names

    return list_unsaved_names(load_run_config(run.path / run_directory.CONFIG), sections)


def read_shared_config(run: run_directory.Run, fallback: Mapping[str, Any]) -> Any:
    """The run's config as saved, which is safe to upload. `fallback` is for a run without that file."""
    from omegaconf import OmegaConf

    from lit_rl.configuration.yaml_io import read_yaml

    file = run.path / run_directory.CONFIG
    return OmegaConf.to_container(read_yaml(file)) if file.is_file() else dict(fallback)


def find_weights(run_or_checkpoint: PathLike) -> tuple[Path, Path]:
    """Returns the run directory and the checkpoint, given either. A run directory selects `best.ckpt`."""
    path = as_path(run_or_checkpoint)
    if not path.is_file() or path.suffix == ".pth":
        return path, _find_checkpoint(resolve_run_directory(path), "best")
    return resolve_run_directory(
        path.parent.parent if path.parent.name == run_directory.SNAPSHOTS else path.parent
    ), path


def resolve_run_directory(run: PathLike) -> Path:
    path = as_path(run)
    if path.is_file() and path.suffix == ".pth":
        raise InputError(f"{path} is a state dict. Pass its run directory, or create one with import-actor.")
    if path.is_file() and path.suffix == ".ckpt":
        raise InputError(f"{path} is not a run directory. Pass its run, and this file as --checkpoint.")
    if not (path / run_directory.CONFIG).is_file():
        reason = f"it has no {run_directory.CONFIG}" if path.exists() else "it does not exist"
        raise InputError(f"{path} is not a run directory: {reason}.")
    return path


def _find_checkpoint(run: Path, checkpoint: PathLike) -> Path:
    name = {"best": run_directory.BEST, "last": run_directory.LAST}.get(os.fspath(checkpoint))
    candidates = [run / name] if name else [as_path(checkpoint), run / checkpoint]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    available = ", ".join(sorted(file.name for file in run.glob("*.ckpt"))) or "none"
    raise InputError(f"Checkpoint {candidates[0]} not found. Available in the run: {available}.")

"""Checkpoint I/O. Files contain only tensors and plain values, so loading one runs no code."""

import copy
import io
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from lit_rl.algorithms.migrations import migrate_checkpoint
from lit_rl.configuration.migrations import FORMAT_VERSION, require_known_format
from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.specs import EnvSpec
from lit_rl.utils.atomic_io import atomic_write

if TYPE_CHECKING:
    from lit_rl.algorithms.base import Agent

Checkpoint = dict[str, Any]
MARKER = "lit_rl"

# Saved in each network's file. All but "normalizer" define the scale of the critic's output.
SHARED_STATE_KEYS = ("normalizer", "return_normalizer", "reward_normalizer", "limits")


def copy_weights(agent: "Agent") -> Checkpoint:
    """A weights-only checkpoint in Lightning's layout. It is a copy, unaffected by further training."""
    import lightning  # deferred: reading a checkpoint does not need it

    checkpoint = {
        "epoch": agent.current_epoch,
        "global_step": agent.global_step,
        "pytorch-lightning_version": lightning.__version__,
        "state_dict": {
            key: value.to("cpu", copy=True) if isinstance(value, torch.Tensor) else copy.deepcopy(value)
            for key, value in agent.state_dict().items()
        },
    }
    agent.on_save_checkpoint(checkpoint)
    return checkpoint


def save_networks(checkpoint: dict[str, Any], run_dir: Path) -> None:
    """Saves the actor and the critic as plain state dicts, each with the normalizers and action bounds."""
    weights = checkpoint["state_dict"]
    shared_weights = {
        key: tensor for key, tensor in weights.items() if key.partition(".")[0] in SHARED_STATE_KEYS
    }
    if (bounds := get_env_spec(checkpoint).action.bounds) is not None:
        shared_weights["action_bounds"] = torch.tensor(bounds)
    for name, file in run_directory.NETWORKS.items():
        if network_weights := {
            key.partition(".")[2]: weights[key] for key in weights if key.startswith(f"{name}.")
        }:
            save_tensors(mark_state_dict(shared_weights | network_weights), run_dir / file)


def get_env_spec(checkpoint: Checkpoint) -> EnvSpec:
    return EnvSpec.from_dict(checkpoint["lit_rl"]["env_spec"])


def mark_state_dict(state_dict: Mapping[str, Any]) -> OrderedDict[str, Any]:
    """Marks it as written by lit_rl, in torch's metadata: an extra key would fail a strict load."""
    marked = OrderedDict(state_dict)
    marked._metadata = {MARKER: {"format_version": FORMAT_VERSION}}  # type: ignore[attr-defined]
    return marked


def save_tensors(content: Any, path: Path) -> None:
    torch.save(content, buffer := io.BytesIO())  # given a path, torch would hide a disk-full error
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


@contextmanager
def convert_load_errors(path: Path) -> Iterator[None]:
    """Raises `InputError` for any failure to deserialize `path`."""
    try:
        yield
    except pickle.UnpicklingError:
        raise InputError(f"{path} is corrupt, or contains objects other than weights.") from None
    except Exception as error:  # torch raises many exception types for a corrupt file
        raise InputError(f"{path} is corrupt, or is not a checkpoint ({type(error).__name__}).") from None


def read_tensors(path: Path) -> Any:
    # torch warns about a third-party file's pickle protocol.
    with convert_load_errors(path), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_tensors(path)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("lit_rl"), dict):
        raise InputError(
            f"{path} is not a lit_rl checkpoint, such as {run_directory.BEST} or {run_directory.LAST}."
        )
    require_known_format(checkpoint["lit_rl"].get("format_version"), path)
    try:
        migrate_checkpoint(checkpoint)
        get_env_spec(checkpoint)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has malformed metadata ({type(error).__name__}: {error}).") from None
    return checkpoint

"""`resume/`: per-rank state that supplements `last.ckpt`, such as the replay buffer, environments and RNGs.

Files listed by a checkpoint are immutable, so replacing `last.ckpt` commits a checkpoint atomically.
"""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.runs.checkpoints import read_checkpoint, read_tensors, save_tensors
from lit_rl.utils.atomic_io import fsync_directory
from lit_rl.utils.state_dict import LazyShard, State

Manifest = dict[str, int]
"""One rank's file names and sizes in bytes. The last file has the state and references the others."""


def write_state(run_dir: Path, rank: int, state: State, previous_manifest: Manifest) -> Manifest:
    """Shards that `previous_manifest` lists are not rewritten."""
    resume_directory, manifest = run_dir / run_directory.RESUME, {}

    def save_file(name: str, get_content: Callable[[], Any]) -> str:
        if (file := f"rank{rank}-{name}.pt") not in previous_manifest or not (
            resume_directory / file
        ).exists():
            save_tensors(get_content(), resume_directory / file)
        manifest[file] = (resume_directory / file).stat().st_size
        return file

    def serialize(value: Any) -> Any:
        match value:
            case LazyShard():
                return {"__chunk__": save_file(value.name, value.content)}
            case np.ndarray():
                return {"__array__": torch.from_numpy(value.copy())}
            case np.generic():
                return value.item()
        return _map_container(serialize, value)

    save_file(f"state-{secrets.token_hex(4)}", partial(serialize, state))
    fsync_directory(resume_directory)
    return manifest


def read_state(run_dir: Path, rank: int, manifest: Manifest) -> State:
    def get_path(file: str) -> Path:
        return run_dir / run_directory.RESUME / Path(file).name

    def deserialize(value: Any) -> Any:
        match value:
            case {"__chunk__": file}:
                name = Path(file).stem.removeprefix(f"rank{rank}-")
                return LazyShard(name, partial(read_tensors, get_path(file)))
            case {"__array__": tensor}:
                return tensor.numpy()
        return _map_container(deserialize, value)

    return deserialize(read_tensors(get_path([*manifest][-1])))


def read_resume_metadata(run_dir: Path) -> dict[str, Any]:
    """The `lit_rl` entry of `last.ckpt`. Raises if a file that it lists is missing or has the wrong size."""
    metadata = read_checkpoint(run_dir / run_directory.LAST)["lit_rl"]
    hint = f"To start a new run from its weights, pass init_from={run_dir / run_directory.LAST}"
    if "resume" not in metadata:
        raise InputError(
            f"Cannot resume: {run_dir / run_directory.LAST} was saved without its replay buffer. {hint}"
        )
    for manifest in metadata["resume"]["ranks"]:
        for file, size in manifest.items():
            path = run_dir / run_directory.RESUME / Path(file).name
            if not path.is_file() or path.stat().st_size != size:
                raise InputError(
                    f"Cannot resume: {path} is {'corrupt' if path.exists() else 'missing'}. {hint}"
                )
    return metadata


def remove_stale_files(run_dir: Path, manifests: Iterable[Manifest]) -> None:
    """Removes the files of earlier checkpoints, and of checkpoints that were never committed."""
    referenced_files = {file for manifest in manifests for file in manifest}
    for path in (run_dir / run_directory.RESUME).glob("*rank[0-9]*-*.pt"):
        if path.name not in referenced_files:
            with suppress(OSError):  # retried at the next checkpoint
                path.unlink()


def _map_container(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(convert, value))
    return value

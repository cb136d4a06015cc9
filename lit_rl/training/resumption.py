"""Checks whether a run can resume, and which config keys may change."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any, Literal

from lit_rl.configuration.query import diff_configs, get_world_size
from lit_rl.errors import InputError
from lit_rl.runs import run_directory

# Any other key would be incompatible with the checkpoint, or be overwritten by it.
RESUME_MUTABLE_KEYS = {
    "": "max_episodes max_steps stop_when_solved compile precision threads trainer.* callbacks.* wandb.*",
    "algorithm.": "actor_lr critic_lr alpha_lr critic_weight_decay *max_grad_norm combine_critics "
    "critic_share saturation_penalty policy_delay target_noise* clip entropy_bonus entropy_per_action",
    "datamodule.": "batch_size schedule.* store_probability importance_* steps env_steps epochs gae_lambda",
    "exploration.": "scale theta sigma mu",
    "env.": "path args parameters* watch time_scale timeout restarts editor_port processes goal_*",
}
# Their parameters may change, but they cannot be added, removed or replaced.
REQUIRED_CALLBACKS = ("callbacks.collector", "callbacks.last_checkpoint", "callbacks.self_play")
LIMIT_KEYS = ("max_episodes", "max_steps")
Source = Literal["run", "recipe", "saved config"]
"""The origin of the requested config: the run directory, or the file given as `--config`."""


def validate_resume_overrides(saved: dict[str, Any], requested: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    """Returns `(key, old, new)` for each changed key. Raises `InputError` if one is immutable."""
    changes = [
        (key, old, new)
        for key, old, new in diff_configs(saved, requested)
        if key != "run_dir" and repr(old) != repr(new)  # repr, so that NaN equals itself
    ]
    patterns = [prefix + name for prefix, names in RESUME_MUTABLE_KEYS.items() for name in names.split()]
    for key, old, new in changes:
        if key.removesuffix("._target_") in REQUIRED_CALLBACKS or not any(
            fnmatchcase(key, pattern) for pattern in patterns
        ):
            raise InputError(
                f"{key} cannot change on resume: saved {_format_value(old)}, got {_format_value(new)}. "
                f"To start a new run from these weights, use init_from={requested['run_dir']}"
            )
    saved_size, requested_size = get_world_size(saved), get_world_size(requested)
    if saved_size != requested_size:
        raise InputError(
            f"trainer.devices times trainer.num_nodes cannot change on resume: saved {saved_size}, "
            f"got {requested_size}. Each rank has its own replay buffer."
        )
    return changes


def continue_if_solved(
    run: run_directory.Run,
    saved: dict[str, Any],
    config: dict[str, Any],
    override_keys: Collection[str],
    source: Source,
) -> dict[str, Any]:
    """A new limit for a solved run is a request to continue, so it disables `stop_when_solved`."""
    if not config["stop_when_solved"] or "stop_when_solved" in override_keys:
        return config
    changed_limits = {key for key in LIMIT_KEYS if config[key] != saved[key]}
    overridden_limits = set(LIMIT_KEYS).intersection(override_keys)
    if source == "run":  # here, a changed `stop_when_solved` means that the user edited the file
        is_requested = bool(changed_limits or overridden_limits) and saved["stop_when_solved"]
    elif source == "recipe":  # a requeued job repeats the arguments that disabled it
        is_requested = bool(changed_limits) or not saved["stop_when_solved"]
    else:  # a saved config states `stop_when_solved` itself, as for the runs of a comparison
        is_requested = bool(changed_limits & overridden_limits) or (
            bool(overridden_limits) and not saved["stop_when_solved"]
        )
    return config | {"stop_when_solved": False} if is_requested and _is_solved(run) else config


def _is_solved(run: run_directory.Run) -> bool:
    if (run.path / run_directory.SUMMARY).exists():
        return run.summary.get("solved_episode") is not None
    from lit_rl.runs.checkpoints import read_checkpoint  # deferred: imports torch

    progress = read_checkpoint(run.path / run_directory.LAST)["lit_rl"].get("progress", {})
    return progress.get("solved_episode") is not None


def describe_change(change: tuple[str, Any, Any]) -> str:
    return f"{change[0]} {_format_value(change[1])} -> {_format_value(change[2])}"


def is_finished(run: run_directory.Run) -> bool:
    """False for formats 1 and 2, which do not record it."""
    return (run.path / run_directory.SUMMARY).exists() and run.summary.get("finished") is True


def has_checkpoint(run: run_directory.Run) -> bool:
    """False only if restarting in the run directory would lose nothing."""
    for name in (*run_directory.FILES, "wandb"):
        if (run.path / name).is_symlink():  # a write would modify a file outside the run
            raise InputError(f"Cannot resume: {run.path / name} is a symbolic link.")
    episodes = run.episodes if (run.path / run_directory.EPISODES).exists() else []
    if (run.path / run_directory.LAST).exists():
        return True
    has_weights = any(
        (run.path / name).exists() for name in (run_directory.BEST, *run_directory.NETWORKS.values())
    )
    if episodes or has_weights or len(run.snapshots) > 1:
        raise InputError(
            f"Cannot resume {run}: it has training results but no {run_directory.LAST}. Nothing was changed."
        )
    return False


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return str(value.get("_target_", value))
    return "null" if value is None else str(value)

"""Builds the environment, agent, datamodule and callbacks of a training run."""

import hashlib
import json
from contextlib import ExitStack, closing
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback

from lit_rl.algorithms.base import Agent
from lit_rl.algorithms.factory import build_agent, estimate_network_bytes
from lit_rl.configuration.instantiation import instantiate
from lit_rl.configuration.query import get_task_settings
from lit_rl.configuration.schema import EXECUTION_KEYS
from lit_rl.configuration.yaml_io import redact_config
from lit_rl.data.base import ExperienceDataModule
from lit_rl.data.noise import Noise
from lit_rl.errors import InputError
from lit_rl.progress import Progress
from lit_rl.runs.context import BuildContext
from lit_rl.specs import EnvSpec
from lit_rl.training.hooks import CallbackList, RLCallback, defines_hook
from lit_rl.training.job import Job
from lit_rl.training.warm_start import WarmStart
from lit_rl.utils.memory import require_memory
from lit_rl.utils.seeding import derive_env_seed, derive_seed, seed_temporarily


def build_components(
    config: dict[str, Any],
    job: Job,
    accelerator: str,
    source: WarmStart | None,
    saved: dict[str, Any] | None,
    stack: ExitStack,
) -> tuple[Agent, ExperienceDataModule, list[Callback], Any]:
    """Seeds the global RNGs for the run. Closing `stack` restores the caller's RNG states."""
    topology, learner_seed = job.topology, derive_seed(config["seed"], "learner")
    if accelerator != "cpu":
        stack.enter_context(torch.random.fork_rng([topology.local_rank], device_type=accelerator))
        torch.get_device_module(accelerator).manual_seed(learner_seed)
    stack.enter_context(seed_temporarily(learner_seed))
    context, steps = BuildContext(config, topology.rank), 0 if saved is None else saved["progress"]["steps"]
    reset_seed = derive_env_seed(config["seed"], topology.rank, steps)
    env = stack.enter_context(closing(context.make_env(reset_seed)))
    if saved is not None:
        _require_same_spec(EnvSpec.from_dict(saved["env_spec"]), env.env_spec)
    injected = context.get_arguments(env.env_spec, lambda: env)
    datamodule = instantiate(config["datamodule"], "datamodule", injected, ExperienceDataModule)
    required_bytes = {
        "the networks (algorithm)": estimate_network_bytes(
            config["algorithm"], injected, config["datamodule"].get("batch_size", 1)
        ),
        "experience (datamodule)": datamodule.estimate_memory_bytes(env.env_spec, 1),
    }
    require_memory(required_bytes, accelerator, topology.devices)
    agent = build_agent(config["algorithm"], injected)
    if source is not None:
        source.load_into(agent, config["algorithm"])
    if any(_is_task_key(key) for key, *_ in job.changes):
        agent.progress.task = "unrecorded"  # a checkpoint replaces this, unless its format is below 5

    injected |= {
        "actor_is_imported": source is not None and source.is_imported,
        "task_digest": _hash_task(job.config),
    }
    # The run's seed is not injected into the noise: the collector derives one, unless the noise sets `seed`.
    injected["exploration"] = instantiate(
        config["exploration"], "exploration", injected | {"seed": None}, Noise
    )
    if injected["exploration"] is not None:  # detects a shape mismatch before any file is written
        injected["exploration"].start((env.slots, env.action_size), np.random.default_rng(0))
    callbacks = {
        name: instantiate(settings, f"callbacks.{name}", injected, Callback)
        for name, settings in config["callbacks"].items()
        if settings is not None
    }
    _require_target_updates(agent, callbacks)
    # Lightning's `setup` would come after the run directory is created.
    CallbackList(list(callbacks.values())).call(RLCallback.validate_components, agent, datamodule)
    if saved is not None:
        (progress := Progress()).load_state_dict(saved["progress"])
        for name, callback in callbacks.items():
            CallbackList([callback]).call(
                RLCallback.validate_overrides, f"callbacks.{name}", job.changes, progress
            )
    logger = instantiate(config["trainer"].get("logger"), "trainer.logger", injected)
    return agent, datamodule, list(callbacks.values()), logger


def _require_same_spec(saved: EnvSpec, current: EnvSpec) -> None:
    if difference := saved.find_incompatibility(current):
        raise InputError(f"Cannot resume: the saved policy {difference}.")
    if saved.arena_size != current.arena_size:
        raise InputError(
            f"Cannot resume: arena_size changed from {saved.arena_size} to {current.arena_size}."
        )


def _require_target_updates(agent: Agent, callbacks: dict[str, Callback]) -> None:
    """A custom `update` may update the target networks itself, and so may a replacement for `soft_update`."""
    is_built_in = type(agent).update.__module__.startswith("lit_rl.")
    has_updater = "soft_update" in callbacks or any(
        defines_hook(callback, "on_update") for callback in callbacks.values()
    )
    if agent.get_target_pairs() and is_built_in and not has_updater:
        raise InputError(
            f"{type(agent).__name__} needs callbacks.soft_update to update its target networks. "
            "Configure any replacement callback under that key."
        )


def _is_task_key(key: str) -> bool:
    section, _, name = key.partition(".")
    return section == "env" and name not in (*EXECUTION_KEYS, "path")


def _hash_task(config: dict[str, Any]) -> str:
    """Hashes only the name of a Unity build, so that it can be moved, and of an environment variable."""
    settings = get_task_settings(redact_config(config))
    if isinstance(settings.get("path"), str):
        settings["path"] = PurePath(settings["path"]).stem
    return hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()[:8]

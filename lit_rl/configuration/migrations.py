"""The format version of stored runs, and config migrations. `docs/development.md` has the policy."""

from typing import Any

from lit_rl.errors import InputError

FORMAT_VERSION = 5
# Constructor defaults as of format 4. Pinning them lets a constructor change without changing saved runs.
FORMAT_4_DEFAULTS: dict[str, dict[str, Any]] = {
    **{f"lit_rl.algorithms.{name}": {"actor_lr": 1e-4} for name in ("DDPG", "MADDPG", "TD3", "D4PG")},
    **{f"lit_rl.algorithms.{name}": {"actor_lr": 3e-4} for name in ("PPO", "MAPPO")},
    "lit_rl.algorithms.SAC": {"actor_lr": 1e-4, "entropy_per_action": -1.0},
    "lit_rl.data.rollout.RolloutDataModule": {"steps": 2048, "gae_lambda": 0.95},
    "lit_rl.callbacks.Evaluation": {"every_steps": 10_000},
}


def require_known_format(version: object, source: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source} has format version {version}, but this lit_rl supports 1 to {FORMAT_VERSION}. "
            "Try upgrading lit_rl."
        )


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Converts `config` to the current format. Checkpoints and summaries need no change."""
    require_known_format(config.get("format_version", FORMAT_VERSION), "The config")
    if config.get("format_version") == 1 and isinstance(config.get("callbacks"), dict):
        hold_actor = config["callbacks"].get("hold_actor", {})
        if isinstance(hold_actor, dict):
            hold_actor = {"_target_": "lit_rl.callbacks.HoldActor"} | hold_actor
        callbacks = config["callbacks"] | {"hold_actor": hold_actor}
        config = config | {"format_version": 2, "init_from": config.get("init_from"), "callbacks": callbacks}
        algorithm = config.get("algorithm", {})
        is_builtin = isinstance(algorithm, dict) and str(algorithm.get("_target_")).startswith("lit_rl.")
        if is_builtin and algorithm.get("critics") not in (None, 1, 2):
            config["algorithm"] = {"critic_share": 1.0} | algorithm  # every critic used the whole batch
    if config.get("format_version") == 2 and isinstance(config.get("callbacks"), dict):
        callbacks = {**config["callbacks"], "wandb": {"_target_": "lit_rl.callbacks.WandB"}} | config[
            "callbacks"
        ]
        wandb = config.get("wandb", {})
        wandb = {"mode": "disabled", "project": "lit_rl"} | wandb if isinstance(wandb, dict) else wandb
        config = config | {"format_version": 3, "wandb": wandb, "callbacks": callbacks}
    if config.get("format_version") == 3:  # 4 adds settings, and the latest score
        config = config | {"format_version": 4}
    if config.get("format_version") == 4:  # 5 keeps references, and has relative paths
        config = _pin_format_4_defaults(_link_ppo_decay(config)) | {"format_version": 5}
    return config


def _pin_format_4_defaults(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    pinned = FORMAT_4_DEFAULTS.get(str(tree.get("_target_")), {})
    children = {name: _pin_format_4_defaults(child) for name, child in tree.items()}
    return children | {name: value for name, value in pinned.items() if name not in tree}


def _link_ppo_decay(config: dict[str, Any]) -> dict[str, Any]:
    """Formats up to 4 saved the value of `over: ${max_steps}`, which is the default of PPO and MAPPO."""
    match config:
        case {
            "max_steps": int(max_steps),
            "datamodule": {"_target_": "lit_rl.data.rollout.RolloutDataModule"},
            "callbacks": {"learning_rate_decay": {"per": "steps", "over": over} as decay} as callbacks,
        } if over == max_steps:
            linked = {"learning_rate_decay": {**decay, "over": "${max_steps}"}}
            return config | {"callbacks": {**callbacks, **linked}}
    return config

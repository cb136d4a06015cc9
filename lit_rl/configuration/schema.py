"""The type and range of every setting, separate from the classes so that validation needs no torch.

A test compares each entry with its class's signature. The upper bounds are far above practical values.
"""

import shlex
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from lit_rl.utils.activations import ACTIVATIONS


def _coerce_integer(value: Any) -> Any:
    """YAML reads 3e5 as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _split_arguments(value: Any) -> Any:
    """Splits a command line or a list literally. Hydra would reject [--level=3], and read 1.10 as 1.1."""
    if not isinstance(value, str):
        return value
    is_list = value.startswith("[") and value.endswith("]")
    lexer = shlex.shlex(value[1:-1] if is_list else value, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    if is_list:
        lexer.whitespace = ","
    return [word.strip() for word in lexer]


def _make_int_type(minimum: int, maximum: int) -> Any:
    return Annotated[int, Field(strict=True, ge=minimum, le=maximum), BeforeValidator(_coerce_integer)]


def _make_float_type(**bounds: Any) -> Any:
    return Annotated[float, Field(strict=True, allow_inf_nan=False, **bounds)]


class Component:
    """Marks a setting that names a class with `_target_`, and holds that class's settings."""

    def __init__(self, *, optional: bool = False) -> None:
        self.optional = optional


COUNT, COUNT_OR_ZERO = _make_int_type(1, 10**15), _make_int_type(0, 10**15)
SEED = _make_int_type(0, 2**63 - 1)
PER_ITERATION = _make_int_type(1, 100_000)
REAL, POSITIVE, NON_NEGATIVE = _make_float_type(), _make_float_type(gt=0), _make_float_type(ge=0)
NON_NEGATIVES: Any = list[NON_NEGATIVE]  # type: ignore[valid-type]
FRACTION, POSITIVE_FRACTION = _make_float_type(ge=0, le=1), _make_float_type(gt=0, le=1)
NORM: Any = Literal["batch", "layer"] | None
TEXT: Any = Annotated[StrictStr, Field(min_length=1)]
WIDTH = _make_int_type(1, 16_384)

TOP_LEVEL: dict[str, Any] = {
    "format_version": COUNT,
    "seed": SEED,
    "run_dir": TEXT | None,
    "init_from": TEXT | None,
    "max_episodes": COUNT | None,
    "max_steps": COUNT | None,
    "stop_when_solved": StrictBool,
    "compile": StrictBool | Literal["cuda_graph"],
    "precision": Literal["auto", "32-true", "bf16-mixed"],
    "threads": _make_int_type(1, 1024),
    "env": Component(),
    "algorithm": Component(),
    "exploration": Component(optional=True),
    "datamodule": Component(),
    "callbacks": dict[str, Any],
    "trainer": dict[str, Any],
    "wandb": dict[str, Any],
}

WANDB: dict[str, Any] = {
    "mode": Literal["disabled", "offline", "online"],
    "project": TEXT | None,
    "entity": TEXT | None,
    "group": TEXT | None,
    "name": TEXT | None,
    "tags": Annotated[list[TEXT], BeforeValidator(_split_arguments)],
}

TRAINER: dict[str, Any] = {
    "accelerator": Literal["auto", "cpu", "cuda", "gpu", "mps"],
    "devices": _make_int_type(1, 1024),
    "num_nodes": _make_int_type(1, 1024),
    "strategy": Literal["auto", "ddp"],
    "max_time": Annotated[StrictStr, Field(pattern=r"^\d+:\d+:\d+:\d+$")] | None,
    "deterministic": StrictBool,
    "profiler": Literal["simple", "advanced", "pytorch"] | None,
    "logger": Component(optional=True),
}

# Trainer options that are not supported, each with its replacement.
UNSUPPORTED_TRAINER_OPTIONS = {
    "precision": "set the top-level precision",
    "max_steps": "set the top-level max_steps, in transitions",
    "max_epochs": "set the top-level max_episodes or max_steps",
    "default_root_dir": "set run_dir",
    "callbacks": "list them under the top-level callbacks",
    "gradient_clip_val": "set algorithm.actor_max_grad_norm and algorithm.critic_max_grad_norm",
    "accumulate_grad_batches": "increase datamodule.batch_size",
    "enable_progress_bar": "set callbacks.display=null",
}

_NETWORK = {
    "hidden": Annotated[list[WIDTH], Field(min_length=1, max_length=64)],  # type: ignore[valid-type]
    "activation": Literal[*ACTIVATIONS],
    "norm": NORM | list[NORM],
    "input_norm": NORM,
    "residual_blocks": _make_int_type(0, 64),
}
_AGENT = {
    "networks": Literal["shared", "separate"],
    "actor": Component(),
    "critic": Component(),
    "normalizer": Component(optional=True),
    "gamma": FRACTION,
    "reward_scale": POSITIVE | Literal["auto"],
    "actor_lr": POSITIVE,
    "critic_lr": POSITIVE,
}
_OFF_POLICY = _AGENT | {
    "critics": _make_int_type(1, 64),
    "combine_critics": Literal["min", "mean"],
    "critic_share": POSITIVE_FRACTION | None,
    "critic_weight_decay": NON_NEGATIVE,
    "actor_max_grad_norm": POSITIVE | None,
    "critic_max_grad_norm": POSITIVE | None,
}
_DDPG = _OFF_POLICY | {"target_actor": StrictBool, "saturation_penalty": NON_NEGATIVE}
_PPO = _AGENT | {"clip": POSITIVE, "entropy_bonus": NON_NEGATIVE, "max_grad_norm": POSITIVE | None}
_NOISE = {"scale": NON_NEGATIVE, "seed": SEED | None}
_DECAY = {
    "per": Literal["episodes", "env_steps", "steps", "updates", "score"],
    "factor": POSITIVE_FRACTION,
    "over": COUNT | POSITIVE | None,
    "minimum": NON_NEGATIVE,
}

PETTINGZOO = "lit_rl.envs.pettingzoo.PettingZoo"
GYM = "lit_rl.envs.gym.Gym"
UNITY = "lit_rl.envs.unity.Unity"
MATCH = "lit_rl.envs.tennis_match.TennisMatch"
SELF_PLAY = "lit_rl.callbacks.SelfPlay"

# Keys of `env` that set how many copies run, and how. Every other key defines the task.
EXECUTION_KEYS = (
    *("arms", "courts", "copies", "processes", "players", "max_agents"),
    *("watch", "time_scale", "timeout", "restarts", "editor_port"),
)

# The built-in classes. Only these are instantiated from an untrusted config without `--allow`.
COMPONENTS: dict[str, dict[str, Any]] = {
    "lit_rl.envs.reacher.Reacher": {
        "arms": _make_int_type(1, 1_000_000),
        "goal_size": POSITIVE,
        "goal_speed": NON_NEGATIVE,
        "goal_height": REAL,
    },
    "lit_rl.envs.tennis.Tennis": {"courts": _make_int_type(1, 1_000_000)},
    MATCH: {"courts": _make_int_type(1, 1_000_000)},
    PETTINGZOO: {"id": StrictStr, "kwargs": dict[str, Any], "copies": _make_int_type(1, 10_000)},
    GYM: {
        "id": TEXT,
        "kwargs": dict[str, Any],
        "wrappers": list[StrictStr | dict[str, Any]],
        "copies": _make_int_type(1, 10_000),
        "processes": StrictBool,
    },
    UNITY: {
        "path": TEXT | None,
        "behavior": TEXT | None,
        "players": _make_int_type(1, 256),
        "watch": StrictBool,
        "time_scale": _make_float_type(ge=1, le=1000) | None,
        "parameters": dict[str, REAL],  # type: ignore[valid-type]
        "args": Annotated[list[StrictStr | StrictInt | StrictFloat], BeforeValidator(_split_arguments)],
        "timeout": _make_float_type(gt=0, le=1e6) | None,
        "restarts": _make_int_type(0, 10**6),
        "editor_port": _make_int_type(1, 65_535),
        "max_agents": _make_int_type(1, 1_000_000),
        "arena_size": _make_int_type(1, 1000),
        "agents_per_episode": _make_int_type(1, 1000) | Literal["all"],
        "combine": Literal["mean", "max"],
        "solved_score": REAL | None,
    },
    "lit_rl.algorithms.DDPG": _DDPG,
    "lit_rl.algorithms.MADDPG": _DDPG,
    "lit_rl.algorithms.TD3": _DDPG
    | {
        "policy_delay": _make_int_type(1, 1000),
        "target_noise": NON_NEGATIVE,
        "target_noise_clip": NON_NEGATIVE,
    },
    "lit_rl.algorithms.D4PG": _DDPG
    | {
        "atoms": _make_int_type(2, 1001),
        "value_range": Annotated[list[REAL], Field(min_length=2, max_length=2)] | None,  # type: ignore[valid-type]
    },
    "lit_rl.algorithms.SAC": _OFF_POLICY
    | {"initial_alpha": POSITIVE, "alpha_lr": NON_NEGATIVE, "entropy_per_action": _make_float_type(le=0.69)},
    "lit_rl.algorithms.PPO": _PPO,
    "lit_rl.algorithms.MAPPO": _PPO,
    "lit_rl.networks.Actor": _NETWORK,
    "lit_rl.networks.GaussianActor": _NETWORK
    | {"std": _make_float_type(ge=1e-4, le=7), "std_by_state": StrictBool},
    "lit_rl.networks.Value": _NETWORK,
    "lit_rl.networks.Critic": _NETWORK | {"action_layer": COUNT_OR_ZERO, "action_scale": POSITIVE},
    "lit_rl.networks.Normalizer": {"limit": POSITIVE, "whiten": StrictBool, "freeze_after": COUNT | None},
    "lit_rl.data.noise.GaussianNoise": _NOISE,
    "lit_rl.data.noise.OrnsteinUhlenbeckNoise": _NOISE
    | {"theta": FRACTION, "sigma": NON_NEGATIVE | NON_NEGATIVES, "mu": REAL},
    "lit_rl.data.replay.ReplayDataModule": {
        "schedule": Component(),
        "capacity": _make_int_type(1, 10**8),
        "batch_size": _make_int_type(2, 2**20),
        "n_step": _make_int_type(1, 1000),
        "store_probability": POSITIVE_FRACTION,
        "priority_exponent": FRACTION,
        "importance_exponent": FRACTION,
        "importance_steps": COUNT | None,
    },
    "lit_rl.data.rollout.RolloutDataModule": {
        "steps": _make_int_type(2, 10**7),
        "env_steps": PER_ITERATION,
        "epochs": _make_int_type(1, 1000),
        "batch_size": _make_int_type(2, 2**20),
        "gae_lambda": FRACTION,
    },
    "lit_rl.data.schedule.Schedule": {
        "env_steps": PER_ITERATION,
        "updates": PER_ITERATION,
        "warmup_steps": COUNT_OR_ZERO,
        "warmup_share": POSITIVE_FRACTION | None,
        "env_steps_decay": POSITIVE_FRACTION,
        "min_env_steps": PER_ITERATION,
        "slow_after": COUNT_OR_ZERO | None,
        "slow_updates": PER_ITERATION,
        "slow_score": REAL | None,
        "slow_env_steps": PER_ITERATION | None,
    },
    "lit_rl.callbacks.Collector": {"policy_lag": _make_int_type(0, 1)},
    "lit_rl.callbacks.SoftUpdate": {"tau": POSITIVE_FRACTION},
    "lit_rl.callbacks.NoiseDecay": _DECAY,
    "lit_rl.callbacks.LearningRateDecay": _DECAY,
    "lit_rl.callbacks.HorizonGrowth": _DECAY,
    SELF_PLAY: {
        "snapshot_steps": COUNT,
        "swap_steps": COUNT,
        "latest_share": FRACTION,
        "rating_episodes": _make_int_type(1, 10_000),
    },
    "lit_rl.callbacks.Evaluation": {"every_steps": COUNT | None, "episodes": _make_int_type(1, 10**6)},
    "lit_rl.callbacks.HoldActor": {"updates": COUNT_OR_ZERO, "release_updates": COUNT},
    "lit_rl.callbacks.Statistics": {"every_steps": COUNT},
    "lit_rl.callbacks.SolveDetection": {},
    "lit_rl.callbacks.BestCheckpoint": {
        "monitor": Literal["auto", "evaluation", "score", "rolling_mean", "elo"],
        "evaluation_budget": NON_NEGATIVE,
    },
    "lit_rl.callbacks.LastCheckpoint": {"every_seconds": POSITIVE | None, "every_steps": COUNT | None},
    "lit_rl.callbacks.Records": {},
    "lit_rl.callbacks.WandB": {},
    "lit_rl.callbacks.Display": {},
    "lit_rl.callbacks.GracefulStop": {},
}

ON_POLICY = ("lit_rl.algorithms.PPO", "lit_rl.algorithms.MAPPO", "lit_rl.data.rollout.RolloutDataModule")
OFF_POLICY_ONLY = {*_OFF_POLICY, *COMPONENTS["lit_rl.data.replay.ReplayDataModule"]}.difference(
    *(COMPONENTS[target] for target in ON_POLICY)
)

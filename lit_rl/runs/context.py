"""The arguments injected into constructors. Every command builds a run's components through this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lit_rl.configuration.instantiation import Deferred, instantiate
from lit_rl.envs import Environment
from lit_rl.envs.spaces import require_finite_bounds
from lit_rl.errors import reject_exit
from lit_rl.specs import EnvSpec
from lit_rl.utils.seeding import derive_seed, seed_temporarily

INJECTED_SETTINGS = ("seed", "run_dir", "max_episodes", "max_steps", "stop_when_solved", "compile")


@dataclass(frozen=True)
class BuildContext:
    """`config` is the run's config, with the seed that it was trained with."""

    config: dict[str, Any]
    rank: int = 0
    require_trusted_env: Callable[[], None] = lambda: None

    def make_env(self, reset_seed: int, *, filmed: bool = False, seed: int | None = None) -> Environment:
        """An environment is not given the run's limits, since its own `max_steps` means something else."""
        self.require_trusted_env()
        config = self.config
        arguments = {"seed": config["seed"] if seed is None else seed, "run_dir": config["run_dir"]}
        arguments |= {"reset_seed": reset_seed, "filmed": filmed}
        # All instances on a rank have the same task, even if the constructor samples one.
        with seed_temporarily(derive_seed(config["seed"], "env constructor", self.rank)), reject_exit():
            env = instantiate(config["env"], "env", arguments, Environment)
        if env.action_bounds is not None:
            require_finite_bounds(env.action_bounds, f"{type(env).__name__} has an action_bounds")
        return env

    def get_arguments(self, env_spec: EnvSpec, get_env: Callable[[], Environment]) -> dict[str, Any]:
        """The injected arguments of every component except the environment."""
        arguments = {name: self.config[name] for name in INJECTED_SETTINGS}
        arguments |= {name: getattr(env_spec, name) for name in ("obs_size", "action_size", "arena_size")}
        arguments |= {"env_spec": env_spec}
        return arguments | {"env": Deferred(get_env), "make_env": self.make_env, "run_config": self.config}

"""`init_from`: initializes a new run with the weights of another run."""

import logging
from typing import Any

from torch import Tensor

from lit_rl.algorithms.base import Agent
from lit_rl.algorithms.factory import drop_unsupported_arguments, require_deterministic_actor
from lit_rl.configuration import schema
from lit_rl.configuration.composition import load_run_config
from lit_rl.configuration.defaults import get_effective_value
from lit_rl.configuration.instantiation import find_untrusted_targets
from lit_rl.errors import InputError
from lit_rl.runs import run_directory
from lit_rl.runs.checkpoints import get_env_spec, read_checkpoint
from lit_rl.runs.loading import find_weights

log = logging.getLogger("lit_rl")

# Parameters of the built-in networks that cannot be inferred from weight shapes.
FUNCTION_KEYS = ("_target_", "activation", "action_scale", "limit")


class WarmStart:
    """The source run may be untrusted, so only built-in classes are instantiated from its config."""

    def __init__(self, init_from: str) -> None:
        self._run, self._file = find_weights(init_from)
        self._algorithm = load_run_config(self._run / run_directory.CONFIG)["algorithm"]
        checkpoint = read_checkpoint(self._file)
        self._weights: dict[str, Any] = checkpoint["state_dict"]
        self._env_spec = get_env_spec(checkpoint)
        self.is_imported = bool(checkpoint["lit_rl"].get("imported"))

    def adapt_config(self, algorithm: dict[str, Any]) -> dict[str, Any]:
        """An imported actor keeps its architecture and takes raw observations. The critic is unchanged."""
        if not self.is_imported:
            return algorithm
        require_deterministic_actor(algorithm)
        actor_config = {key: self._algorithm.get(key) for key in ("actor", "networks")}
        if untrusted := sorted(find_untrusted_targets(actor_config)):
            raise InputError(f"{self._run} is marked as imported, but {untrusted[0]} is not built in.")
        return algorithm | actor_config | {"normalizer": None}

    def load_into(self, agent: Agent, algorithm: dict[str, Any]) -> None:
        """Target networks are synchronized afterwards, so the source run need not have any."""
        targets = [target for _, target in agent.get_target_pairs()]
        module_names = {name for name, child in agent.named_children() if child not in targets}
        module_names.add("normalizer")
        module_names.discard("reward_normalizer")  # the new task's rewards may have a different scale
        if self.is_imported:
            module_names = {"actor"}
        source_weights, current_weights = (
            {
                key: value
                for key, value in weights.items()
                if key.partition(".")[0] in module_names or "." not in key
            }
            for weights in (self._weights, agent.state_dict())
        )
        for key in current_weights | source_weights:
            self._require_equal(
                key, _describe_shape(source_weights, key), _describe_shape(current_weights, key)
            )
        if difference := self._env_spec.find_incompatibility(agent.env_spec):
            raise InputError(f"init_from is incompatible: {self._file} {difference}.")
        for module_name in sorted(module_names & {"actor", "critic", "normalizer"}):
            # With different parameters, the weights would load but compute a different function.
            source_config, current_config = (
                _get_function_settings(config.get(module_name)) for config in (self._algorithm, algorithm)
            )
            for key in source_config | current_config:
                self._require_equal(
                    f"algorithm.{module_name}.{key}", source_config.get(key), current_config.get(key)
                )
        if algorithm.get("value_range") and "limits" in source_weights:  # D4PG's atoms
            self._require_equal(
                "value_range", source_weights["limits"].tolist(), current_weights["limits"].tolist()
            )
        agent.load_state_dict(source_weights, strict=False)
        agent.sync_target_networks()
        if agent.normalizer is not None:
            agent.normalizer.unfreeze()

    def log_source(self) -> None:
        note = ": an imported actor with its own architecture, initially frozen" if self.is_imported else ""
        log.info("Starting from %s%s", self._file, note)

    def _require_equal(self, name: str, source_value: object, current_value: object) -> None:
        if source_value != current_value:
            raise InputError(
                f"init_from is incompatible: {name} is {source_value} in {self._file}, "
                f"and {current_value} in this run. The environment spec and the networks must match. "
                f"To use the same networks, pass --config {self._run / run_directory.CONFIG}"
            )


def resolve_algorithm_config(config: dict[str, Any]) -> tuple[dict[str, Any], WarmStart | None]:
    """Returns the `algorithm` config as a new run stores it, and the source of its initial weights."""
    algorithm = drop_unsupported_arguments(config["algorithm"])
    if config["init_from"] is None:
        return algorithm, None
    warm_start = WarmStart(config["init_from"])
    return warm_start.adapt_config(algorithm), warm_start


def _get_function_settings(settings: dict[str, Any] | None) -> dict[str, Any]:
    """Returns the parameters that affect a network's output, with a built-in class's defaults."""
    settings = settings or {}
    if settings.get("_target_") in schema.COMPONENTS:
        return {key: get_effective_value(settings, key) for key in FUNCTION_KEYS}
    return settings


def _describe_shape(weights: dict[str, Any], key: str) -> str:
    if key not in weights:
        return "absent"
    return f"of shape {list(weights[key].shape)}" if isinstance(weights[key], Tensor) else "present"

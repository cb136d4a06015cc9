"""Finds the actor in a third-party `.pth` file from the shapes of its tensors."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lit_rl.errors import InputError, format_suggestion
from lit_rl.importers.legacy_torch import is_legacy_format, load_legacy_checkpoint
from lit_rl.runs.checkpoints import MARKER, convert_load_errors, read_tensors

MAX_BYTES, MAX_LAYERS, MAX_NESTING = 10**9, 64, 6
MAX_NORMS, MAX_WIDTH, MAX_LAYERS_IN_FILE = 2 * MAX_LAYERS, 16_384, 1000
MAX_CHAINS_TRIED = 10_000
NON_ACTOR_PATTERNS = (re.compile("critic|value", re.IGNORECASE), re.compile("targ", re.IGNORECASE))
TENSOR_NAMES = ("weight", "bias", "running_mean", "running_var")
CONTAINERS = (Mapping, list, tuple)
UNMARKED_LAYOUTS = (  # keys of lit_rl's files up to format 4: an actor with a normalizer, and an export
    {"normalizer.mean", "normalizer.scale", "normalizer._extra_state"},
    {"obs_mean", "obs_scale", "obs_limit", "depth", "activation", "head.weight"},
)

ModuleState = dict[str, Tensor]


class ActorWeights(NamedTuple):
    source: str
    layers: list[ModuleState]
    """Linear layers, in call order."""
    norms: dict[str, ModuleState]
    unused_modules: list[str]


def find_actors(path: Path, obs_size: int, action_size: int, key: str | None = None) -> list[ActorWeights]:
    """Every state dict in the file, or only its entry `key`, that maps observations to actions."""
    if _is_written_by_lit_rl(content := _load_file(path)):
        raise InputError(f"{path} was written by lit_rl and needs no import. Use its run directory.")
    state_dicts = dict(_find_state_dicts(content))
    layer_count = sum(_is_linear(module) for modules in state_dicts.values() for module in modules.values())
    if layer_count > MAX_LAYERS_IN_FILE:
        raise InputError(f"{path} has {layer_count:,} linear layers; the limit is {MAX_LAYERS_IN_FILE:,}.")
    state_dicts = {
        ".".join(filter(None, (entry, prefix))): actor_modules
        for entry, modules in state_dicts.items()
        for prefix, actor_modules in _split_actors(modules, obs_size, action_size).items()
    }
    if key is not None:
        if key not in state_dicts:
            raise InputError(
                f"{path} has no network under '{key}'. {format_suggestion(key, filter(None, state_dicts))}"
            )
        state_dicts = {key: state_dicts[key]}
    actors = {}
    for entry, modules in state_dicts.items():
        actor_modules = _drop_non_actors(modules)
        if chain := _find_longest_chain(actor_modules, obs_size, action_size):
            norms = [name for name, module in actor_modules.items() if _is_norm(module)]
            unused_modules = [name for name in modules if name not in (*chain, *norms)]
            source = f"{path} ({entry})" if entry else str(path)
            if len(norms) > MAX_NORMS:
                raise InputError(f"{source} has {len(norms):,} norms; the limit is {MAX_NORMS}.")
            converted = _validate_and_convert(
                {name: actor_modules[name] for name in (*chain, *norms)}, source
            )
            actors[entry] = ActorWeights(
                source,
                [converted[name] for name in chain],
                {name: converted[name] for name in norms},
                unused_modules,
            )
    if not actors:
        raise InputError(f"{path} {_describe_mismatch(list(state_dicts.values()), obs_size, action_size)}")
    return list(_drop_non_actors(actors).values())


def _is_written_by_lit_rl(content: Any) -> bool:
    if not isinstance(content, Mapping):
        return False
    metadata = getattr(content, "_metadata", None)
    is_marked = MARKER in content or (isinstance(metadata, Mapping) and MARKER in metadata)
    return is_marked or any(content.keys() >= keys for keys in UNMARKED_LAYOUTS)


def _validate_and_convert(modules: dict[str, ModuleState], source: str) -> dict[str, ModuleState]:
    """Checks sizes before converting, since a view of a single element can have any shape."""
    values = [
        value
        for module in modules.values()
        for tensor_name, value in module.items()
        if tensor_name in TENSOR_NAMES
    ]
    if not all(value.is_floating_point() and not value.is_meta and value.numel() for value in values):
        raise InputError(f"{source} has empty or non-floating-point weights.")
    if (width := max(size for value in values for size in (1, *value.shape))) > MAX_WIDTH:
        raise InputError(f"{source} has a layer of {width:,} units; the limit is {MAX_WIDTH:,}.")
    if 4 * sum(value.numel() for value in values) > MAX_BYTES:
        raise InputError(f"{source} is larger than {MAX_BYTES:,} bytes in float32, the limit for an actor.")
    modules = {
        name: {
            tensor_name: value.detach().float()
            for tensor_name, value in module.items()
            if tensor_name in TENSOR_NAMES
        }
        for name, module in modules.items()
    }
    for module in modules.values():
        if not all(value.isfinite().all() for value in module.values()):
            raise InputError(f"{source} has NaN or infinite weights.")
        if "running_var" in module and module["running_var"].min() < 0:
            raise InputError(f"{source} has a batch norm with a negative variance.")
    return modules


class _Stub(list[Any]):
    """Unpickling stub for objects saved alongside the weights, such as scores and hyperparameters."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def _make_empty_list(*_: Any) -> list[Any]:
    return []


def _make_empty_dict(*_: Any) -> dict[Any, Any]:
    return {}


def _get_uncompressed_size(path: Path) -> int:
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # loading reports a corrupt file
        return sum(entry.file_size for entry in archive.infolist())
    return 0


def read_third_party_file(path: Path, class_stubs: Mapping[str, Callable[..., Any]]) -> Any:
    """`class_stubs` are called in place of the classes of those names. Any other class is rejected."""
    with convert_load_errors(path):
        if is_legacy_format(path):
            return load_legacy_checkpoint(path, class_stubs)
    with torch.serialization.safe_globals([(stub, name) for name, stub in class_stubs.items()]):
        return read_tensors(path)


def _load_file(path: Path) -> Any:
    if max(path.stat().st_size, _get_uncompressed_size(path)) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for an actor.")
    stubbed_names = ["numpy.dtype", "numpy.ndarray", "argparse.Namespace", "builtins.list", "builtins.float"]
    stubbed_names += [
        f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")
    ]
    containers: dict[str, Any] = {
        "collections.deque": _make_empty_list,
        "collections.defaultdict": _make_empty_dict,
    }
    try:
        return read_third_party_file(path, containers | dict.fromkeys(stubbed_names, _Stub))
    except InputError as error:
        raise InputError(f"{error} Expected the output of torch.save(actor.state_dict(), file).") from None


def _find_state_dicts(content: Any) -> Iterator[tuple[str, dict[str, ModuleState]]]:
    """Yields the key path of each nested dict that has a linear layer, and its tensors grouped by module."""
    queue: list[tuple[tuple[str, ...], Any]] = [((), content)] if isinstance(content, CONTAINERS) else []
    seen = set()
    for path, value in queue:
        if id(value) in seen:
            continue
        seen.add(id(value))
        modules: dict[str, ModuleState] = {}
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(item, Tensor) and isinstance(name, str) and item.layout == torch.strided:
                module, _, tensor_name = name.rpartition(".")
                modules.setdefault(module or name, {})[tensor_name] = item
            elif isinstance(item, CONTAINERS) and len(path) < MAX_NESTING:
                queue.append(((*path, str(name)), item))
        if any(map(_is_linear, modules.values())):
            yield ".".join(path), modules


def _split_actors(
    modules: dict[str, ModuleState], obs_size: int, action_size: int
) -> dict[str, dict[str, ModuleState]]:
    """Splits a state dict such as a `ModuleList`'s, in which several prefixes each contain an actor."""
    for depth in range(1, MAX_NESTING):
        groups: dict[str, dict[str, ModuleState]] = {}
        for name, module in modules.items():
            groups.setdefault(".".join(name.split(".")[:depth]), {})[name] = module
        actors = {
            prefix: group
            for prefix, group in groups.items()
            if _find_longest_chain(group, obs_size, action_size)
        }
        if len(actors) > 1:
            return actors
    return {"": modules}


def _drop_non_actors(entries: dict[str, Any]) -> dict[str, Any]:
    """Drops entries named like a critic or a target network, unless none would remain."""
    for pattern in NON_ACTOR_PATTERNS:
        entries = {name: value for name, value in entries.items() if not pattern.search(name)} or entries
    return entries


def _is_linear(module: ModuleState) -> bool:
    weight = module.get("weight")
    return (
        weight is not None
        and weight.ndim == 2
        and ("bias" not in module or module["bias"].shape == weight.shape[:1])
    )


def _is_norm(module: ModuleState) -> bool:
    shapes = {value.shape for tensor_name, value in module.items() if tensor_name != "num_batches_tracked"}
    complete = module.keys() >= {"running_mean", "running_var"} or module.keys() == {"weight", "bias"}
    return complete and len(shapes) == 1 and len(shapes.pop()) == 1


def _find_longest_chain(modules: dict[str, ModuleState], obs_size: int, action_size: int) -> list[str]:
    """Longest sequence of linear layers from `obs_size` to `action_size`. Declaration order breaks ties."""
    linear = {name: module for name, module in modules.items() if _is_linear(module)}
    if len(linear) > MAX_LAYERS:
        raise InputError(f"The network has {len(linear):,} linear layers; the limit is {MAX_LAYERS}.")

    shapes = {name: tuple(layer["weight"].shape) for name, layer in linear.items()}

    def extend_chain(prefix: list[str], width: int) -> Iterator[tuple[list[str], int]]:
        yield prefix, width
        for name, (out_features, in_features) in shapes.items():
            if in_features == width and name not in prefix:
                yield from extend_chain([*prefix, name], out_features)

    chains = islice(extend_chain([], obs_size), MAX_CHAINS_TRIED)
    return max((chain for chain, width in chains if width == action_size), key=len, default=[])


def _describe_mismatch(state_dicts: list[dict[str, ModuleState]], obs_size: int, action_size: int) -> str:
    if not state_dicts:
        return "has no linear layers, so it is not an actor."
    shapes = [module["weight"].shape for module in state_dicts[0].values() if _is_linear(module)]
    input_size, output_size = shapes[0][1], shapes[-1][0]
    has_action_input = any(current[1] - previous[0] == action_size for previous, current in pairwise(shapes))
    if (
        has_action_input
        or input_size == obs_size + action_size
        or (output_size == 1 and input_size >= obs_size)
    ):
        return "looks like a critic: it outputs a value, not actions. Import the actor's file."
    return (
        f"is an actor of the wrong size: it has obs_size={input_size} and action_size={output_size}, but the "
        f"recipe's environment has {obs_size} and {action_size}."
    )

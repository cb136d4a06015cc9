"""Arrays nested in dicts and tuples. Unlike torch's pytree, this needs no import of torch."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies `function` to each leaf of `tree`. None stays None."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", tuple)([map_leaves(function, value) for value in tree])
    return None if tree is None else function(tree)


def list_leaves(tree: Any) -> list[Any]:
    if not isinstance(tree, (dict, tuple)):
        return [] if tree is None else [tree]
    leaves = []
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, (dict, tuple)):
            leaves += list_leaves(value)
        elif value is not None:
            leaves.append(value)
    return leaves

"""An algorithm's class attributes and docstrings.

Those of a built-in algorithm are parsed from its source, since importing the class would import Lightning.
"""

import ast
import inspect
from dataclasses import dataclass
from typing import Any

from lit_rl.configuration import schema
from lit_rl.networks import distributions
from lit_rl.utils.introspection import iterate_assignments, parse_class_hierarchy

ATTRIBUTES = ("is_on_policy", "has_centralized_critic", "action_distribution", "atoms")


@dataclass(frozen=True)
class AlgorithmMetadata:
    name: str
    module_docstring: str
    docstring: str
    method_docstrings: dict[str, str]
    """An override does not inherit a docstring, which would describe other code."""
    is_on_policy: bool = False
    has_centralized_critic: bool = False
    action_distribution: type[distributions.Gaussian] | None = None
    atoms: int = 1


def is_builtin_algorithm(target: str) -> bool:
    return target in schema.COMPONENTS and target.startswith("lit_rl.algorithms.")


def inspect_algorithm(algorithm: Any) -> AlgorithmMetadata:
    """`algorithm` is a class, or a function that returns an agent."""
    methods = inspect.getmembers(algorithm, inspect.isroutine)
    return AlgorithmMetadata(
        getattr(algorithm, "__name__", ""),
        _get_docstring(inspect.getmodule(algorithm)),
        _get_docstring(algorithm),
        {name: _get_docstring(method) for name, method in methods},
        **{name: getattr(algorithm, name) for name in ATTRIBUTES if hasattr(algorithm, name)},
    )


def parse_builtin_algorithm(target: str) -> AlgorithmMetadata:
    """Omits the methods that are inherited from Lightning and torch."""
    hierarchy = parse_class_hierarchy("algorithms", target.rpartition(".")[2])
    statements = [statement for _, definition in hierarchy for statement in definition.body]
    module, definition = hierarchy[-1]
    return AlgorithmMetadata(
        definition.name,
        ast.get_docstring(module) or "",
        ast.get_docstring(definition) or "",
        {
            node.name: ast.get_docstring(node) or ""
            for node in statements
            if isinstance(node, ast.FunctionDef)
        },
        **{
            name: getattr(distributions, node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)
            for name, node in iterate_assignments(statements)
            if name in ATTRIBUTES and node is not None
        },
    )


def _get_docstring(documented: object) -> str:
    return inspect.cleandoc(documented.__doc__ or "")

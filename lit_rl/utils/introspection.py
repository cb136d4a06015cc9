"""Inspecting classes and functions: users' as objects, and built-in ones from their source."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lit_rl.errors import InputError


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Leaves annotations unevaluated, since their names may be imported only under `TYPE_CHECKING`."""
    if sys.version_info < (3, 14):  # the GPU tests also run on older images
        return inspect.signature(function)
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.STRING)


def reject_renamed_members(cls: type, new_names: Mapping[str, str]) -> None:
    """An override under its old name would be ignored, and training would silently go wrong."""
    for name in new_names.keys() & vars(cls).keys():
        raise InputError(f"{cls.__name__}.{name} must be renamed to {new_names[name]}. See CHANGELOG.md.")


@cache
def parse_class_hierarchy(package: str, class_name: str) -> list[tuple[ast.Module, ast.ClassDef]]:
    """A class of `lit_rl.{package}`, after its base classes in that package. Nothing is imported."""
    pattern = re.compile(rf"\nclass {class_name}\b")
    module = ast.parse(next(filter(pattern.search, _read_sources(package)), ""))
    for definition in module.body:
        if isinstance(definition, ast.ClassDef) and definition.name == class_name:
            bases = [base.id for base in reversed(definition.bases) if isinstance(base, ast.Name)]
            inherited = [entry for base in bases for entry in parse_class_hierarchy(package, base)]
            return [*inherited, (module, definition)]
    return []


def iterate_assignments(statements: Iterable[ast.stmt]) -> Iterator[tuple[str, ast.expr | None]]:
    for statement in statements:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name, statement.value


@cache
def _read_sources(package: str) -> Collection[str]:
    spec = find_spec(f"lit_rl.{package}")  # does not import it
    assert spec is not None and spec.origin is not None
    return [file.read_text("utf-8") for file in sorted(Path(spec.origin).parent.rglob("[!.]*.py"))]

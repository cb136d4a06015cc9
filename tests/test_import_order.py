"""Imports point one way, including those inside functions and those for type checking."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from tests.helpers import ROOT

# From the top. A package may import those of later layers, and of its own.
LAYERS = (
    {"__main__", "cli"},
    {"experiments"},
    {"callbacks"},
    {"training"},
    {"evaluation", "exporters", "importers", "reporting"},
    {"runs"},
    {"algorithms", "collectors"},
    {"data"},
    {"compilation", "configuration", "distributed", "optim"},
    {"networks", "envs"},
    {"configs", "errors", "progress", "specs", "utils", "version"},
)
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer}
MAX_FILE_COUNT = 20


def find_modules():
    files = {file: file.relative_to(ROOT / "lit_rl") for file in ROOT.glob("lit_rl/**/*.py")}
    files |= {
        file: file.relative_to(ROOT) for file in (*ROOT.glob("callbacks/*.py"), *ROOT.glob("configs/*.py"))
    }
    names = {".".join(("lit_rl", *path.with_suffix("").parts)): file for file, path in files.items()}
    return {name.removesuffix(".__init__"): file for name, file in names.items() if name != "lit_rl.__init__"}


def list_imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


MODULES = find_modules()
IMPORTS = {name: set(list_imports(file)) for name, file in MODULES.items()}


def get_package(module):
    return module.split(".")[1]


def list_package_imports(package):
    return {name for module in MODULES if get_package(module) == package for name in IMPORTS[module]}


def test_every_package_has_a_layer():
    assert set(map(get_package, MODULES)) == LAYER_INDEX.keys()


def test_no_module_imports_a_higher_layer():
    violations = [
        f"{module} imports {name}"
        for module, names in IMPORTS.items()
        for name in names & MODULES.keys()
        if LAYER_INDEX[get_package(name)] < LAYER_INDEX[get_package(module)]
    ]
    assert violations == []


def test_modules_have_no_import_cycle():
    graph = {module: names & MODULES.keys() for module, names in IMPORTS.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()  # a cycle raises, and is listed


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("specs", ("torch", "lightning")),
        ("envs", ("torch", "lightning")),
        ("configuration", ("torch", "lightning")),
        ("algorithms", ("lit_rl.envs", "wandb")),
    ],
)
def test_package_avoids_imports(package, forbidden):
    assert [name for name in list_package_imports(package) if name.startswith(forbidden)] == []


def test_packages_have_at_most_20_files():
    counts = Counter(file.parent for file in MODULES.values())
    assert {directory: count for directory, count in counts.items() if count > MAX_FILE_COUNT} == {}

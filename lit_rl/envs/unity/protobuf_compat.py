"""Makes `mlagents-envs` importable with current protobuf, which rejects its generated modules.

Each generated module embeds its serialized `.proto` descriptor, from which the module is rebuilt.
"""

import ast
import functools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from mlagents_envs import communicator_objects


@functools.cache
def rebuild_modules() -> None:
    """Call this before importing any module of `mlagents_envs` that uses its messages."""
    files = [
        _read_file_descriptor(source) for source in Path(communicator_objects.__path__[0]).glob("*_pb2.py")
    ]
    by_name, pool = {file.name: file for file in files}, descriptor_pool.DescriptorPool()

    @functools.cache
    def add_file(name: str) -> None:
        for dependency in by_name[name].dependency:
            add_file(dependency)
        pool.Add(by_name[name])

    for name in by_name:
        add_file(name)
        stem = f"{Path(name).stem}_pb2"
        module = _build_module(f"{communicator_objects.__name__}.{stem}", pool.FindFileByName(name))
        setattr(communicator_objects, stem, sys.modules.setdefault(module.__name__, module))


def _read_file_descriptor(source: Path) -> Any:
    (argument,) = (
        node.value
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.keyword) and node.arg == "serialized_pb"
    )
    assert isinstance(argument, ast.Call)
    return descriptor_pb2.FileDescriptorProto.FromString(ast.literal_eval(argument.args[0]).encode("latin-1"))


def _build_module(name: str, descriptor: Any) -> ModuleType:
    module = ModuleType(name)
    namespace = vars(module)
    namespace["DESCRIPTOR"] = descriptor
    for message in descriptor.message_types_by_name.values():
        namespace[message.name] = message_factory.GetMessageClass(message)
        namespace[message.name].__module__ = name
    for enum in descriptor.enum_types_by_name.values():
        namespace |= {enum.name: EnumTypeWrapper(enum)} | {value.name: value.number for value in enum.values}
    return module

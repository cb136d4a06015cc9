"""Temporary changes to the process's environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def override_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Sets environment variables, or unsets those that are None, and restores them on exit."""

    def assign_variables(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    previous = {name: os.environ.get(name) for name in variables}
    assign_variables(variables)
    try:
        yield
    finally:
        assign_variables(previous)

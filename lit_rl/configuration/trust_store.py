"""The user's trust records: one empty file for each digest, so that concurrent writers need no lock."""

import hashlib
import os
from pathlib import Path

from platformdirs import user_config_path

INHERITED_VARIABLE = "LIT_RL_INHERITED_TRUST"

_unsaved: set[tuple[Path, str]] = set()  # records that could not be written, as in a read-only home
_delegated: set[str] = set()


def get_store_directory() -> Path:
    root = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (
        root / "lit_rl" if root.is_absolute() else user_config_path("lit_rl", appauthor=False)
    ) / "trusted"


def add_record(scope: object) -> None:
    directory, digest = get_store_directory(), _compute_digest(scope)
    try:
        if directory.is_absolute():
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (directory / digest).touch()
            return
    except OSError:
        pass
    _unsaved.add((directory, digest))


def has_saved_record(scope: object) -> bool:
    """Whether a later command will find the record too."""
    directory = get_store_directory()
    # A relative directory could be inside a run. Unlike pathlib's, this `isfile` never raises.
    return directory.is_absolute() and os.path.isfile(directory / _compute_digest(scope))  # noqa: PTH113


def has_record(scope: object) -> bool:
    is_unsaved = (get_store_directory(), _compute_digest(scope)) in _unsaved
    return is_unsaved or is_inherited(scope) or has_saved_record(scope)


def delegate_record(scope: object) -> None:
    """Adds a record that is valid only in the processes that `get_child_variables` is passed to."""
    _delegated.add(_compute_digest(scope))


def is_inherited(scope: object) -> bool:
    return _compute_digest(scope) in os.environ.get(INHERITED_VARIABLE, "").split()


def get_child_variables() -> dict[str, str]:
    """The environment variables for child processes, which open only configs that this one approved."""
    inherited = os.environ.get(INHERITED_VARIABLE, "").split()
    digests = {*inherited, *_delegated, *(digest for _, digest in _unsaved.copy())}
    return {INHERITED_VARIABLE: " ".join(sorted(digests))}


def _compute_digest(scope: object) -> str:
    return hashlib.sha256(ascii(scope).encode()).hexdigest()[:32]

"""Records what the author of a run needs to reload it, but which must not be in `config.yaml`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from lit_rl.configuration.portable_paths import ABSOLUTE_PATHS, list_absolute_paths
from lit_rl.configuration.trust import record_config
from lit_rl.utils.atomic_io import write_text


def register_run(config: dict[str, Any], directory: Path) -> None:
    """Call after `config` is saved in `directory`."""
    record_config(config, directory)
    if paths := list_absolute_paths(config, directory):
        with suppress(OSError):  # only a moved run needs the file
            write_text(directory / ABSOLUTE_PATHS, json.dumps(paths, indent=2) + "\n")

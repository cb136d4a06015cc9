"""Cache directories for libraries when the home directory is read-only, as on many clusters."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from lit_rl.utils.paths import as_path


def configure_cache_directories() -> None:
    """Call before importing numba, which fails without a writable cache, and matplotlib, which warns."""
    if os.access(as_path("~"), os.W_OK):
        return
    if not os.environ.get("XDG_CACHE_HOME"):
        # A new private directory, since numba unpickles its cache files.
        os.environ["XDG_CACHE_HOME"] = directory = tempfile.mkdtemp(prefix="lit_rl-cache-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    os.environ.setdefault("MPLCONFIGDIR", str(Path(os.environ["XDG_CACHE_HOME"], "matplotlib")))

import atexit
import os
from pathlib import Path

import pytest

from lit_rl.utils.caches import configure_cache_directories


@pytest.fixture
def environ(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path / "home")))
    return os.environ


def test_writable_home_leaves_environ_unchanged(environ):
    Path("home").mkdir()
    before = environ.copy()
    configure_cache_directories()
    assert environ == before


def test_unwritable_home_uses_temporary_cache_removed_at_exit(environ, monkeypatch):
    exit_handlers = []
    monkeypatch.setattr(
        atexit, "register", lambda handler, *args, **kwargs: exit_handlers.append((handler, args, kwargs))
    )
    configure_cache_directories()
    cache = Path(environ["XDG_CACHE_HOME"])
    assert cache.is_dir() and Path(environ["MPLCONFIGDIR"]).parent == cache
    [(handler, args, kwargs)] = exit_handlers
    handler(*args, **kwargs)
    assert not cache.exists()


def test_unwritable_home_respects_xdg_cache_home(environ):
    environ["XDG_CACHE_HOME"] = "scratch"
    configure_cache_directories()
    assert (environ["XDG_CACHE_HOME"], Path(environ["MPLCONFIGDIR"]).parent) == (
        "scratch",
        Path("scratch"),
    )

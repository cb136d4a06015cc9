"""Conventions that the Farama APIs, Gymnasium and PettingZoo, share."""

import os
import re
import sys
from collections.abc import Mapping
from ctypes.util import find_library
from typing import Any


def has_version(id: str) -> bool:
    """Whether `id` ends in a version suffix, as in "Hopper-v5". No import path does."""
    return re.search(r"-v\d+$", id) is not None


def enable_rendering(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`kwargs` with which `render` returns arrays. Selects headless MuJoCo and pygame backends if needed."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    return {**kwargs, "render_mode": "rgb_array"}

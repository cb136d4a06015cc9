"""Caches finished measurements, so that an interrupted benchmark can resume."""

import hashlib
import json
import platform
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from lit_rl.utils.atomic_io import atomic_write

ROOT = Path(__file__).parent.parent


class ResultCache:
    """One JSON file per measurement, in a separate directory for each machine and code version."""

    def __init__(self, benchmark: str, directory: Path | None = None) -> None:
        self.directory = (
            directory or ROOT / "benchmarks" / "results" / f"{benchmark}-{_compute_fingerprint()}"
        )

    def measure(self, name: str, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self.directory / f"{name}.json"
        if not path.exists():
            result = run()
            with atomic_write(path) as temporary_file:
                temporary_file.write_text(json.dumps(result, indent=2), encoding="utf-8")
        return json.loads(path.read_bytes())


def _compute_fingerprint() -> str:
    versions = sorted(f"{package.name}=={package.version}" for package in distributions())
    digest = hashlib.sha256(repr((platform.uname(), versions)).encode())
    for directory in ("lit_rl", "callbacks", "configs", "benchmarks"):
        for file in sorted((ROOT / directory).rglob("*")):
            if file.suffix in (".py", ".yaml") and "results" not in file.relative_to(ROOT).parts:
                digest.update(file.read_bytes())
    return digest.hexdigest()[:8]

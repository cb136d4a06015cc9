"""The run directory: its file names, and how it is created, locked and read."""

import json
import platform
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lit_rl.configuration.migrations import FORMAT_VERSION, require_known_format
from lit_rl.errors import InputError
from lit_rl.progress import EloRecord, Episode, EvaluationRecord, MetricRecord, Progress
from lit_rl.runs.csv_log import read_rows
from lit_rl.utils.atomic_io import write_text
from lit_rl.utils.paths import as_path
from lit_rl.version import __version__

CONFIG, EPISODES, SUMMARY, PLOT = "config.yaml", "episodes.csv", "summary.json", "scores.png"
BEST, LAST = "best.ckpt", "last.ckpt"
SNAPSHOTS, RATINGS, STATISTICS = "snapshots", "ratings.csv", "statistics.csv"
EVALUATIONS, RESUME, LOCK = "evaluations.csv", "resume", ".lock"
NETWORKS = {"actor": "checkpoint_actor.pth", "critic": "checkpoint_critic.pth"}
FILES = (
    CONFIG,
    EPISODES,
    SUMMARY,
    PLOT,
    BEST,
    LAST,
    RESUME,
    SNAPSHOTS,
    RATINGS,
    STATISTICS,
    EVALUATIONS,
    *NETWORKS.values(),
)
STARTUP_SECONDS = "speed/startup_seconds"  # in STATISTICS: `seconds` at the end of the first iteration
Row = EvaluationRecord | Episode | EloRecord | MetricRecord


@dataclass(frozen=True)
class Run:
    """A run directory. Implements `os.PathLike`."""

    path: Path

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", as_path(self.path))

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        try:
            summary = dict(json.loads((self.path / SUMMARY).read_bytes()))
        except (TypeError, ValueError):
            raise InputError(
                f"{self.path / SUMMARY} is corrupt. Delete it and resume the run to regenerate it."
            ) from None
        require_known_format(summary.get("format_version"), self.path / SUMMARY)
        return summary

    @property
    def episodes(self) -> list[Episode]:
        return read_rows(self.path / EPISODES, Episode)

    @property
    def ratings(self) -> list[EloRecord]:
        """Empty unless the run is self-play."""
        return self._read_optional_rows(RATINGS, EloRecord)

    @property
    def statistics(self) -> list[MetricRecord]:
        return self._read_optional_rows(STATISTICS, MetricRecord)

    @property
    def evaluations(self) -> list[EvaluationRecord]:
        return self._read_optional_rows(EVALUATIONS, EvaluationRecord)

    @property
    def snapshots(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.path / SNAPSHOTS).glob("[0-9]*.ckpt"), key=lambda file: (len(file.name), file))

    def _read_optional_rows(self, name: str, row_type: type[Row]) -> list[Any]:
        return read_rows(self.path / name, row_type) if (self.path / name).exists() else []


def write_summary(path: Path, progress: Progress, solved_score: float | None, **runtime_info: Any) -> None:
    summary = {
        "format_version": FORMAT_VERSION,
        "solved_score": solved_score,
        "solved_episode": progress.solved_episode,
        "solved_seconds": progress.solved_seconds and round(progress.solved_seconds, 3),
        "best_rolling_mean": progress.best_rolling_mean,
        "elo": progress.elo,
        "best": progress.best,
        "episodes": progress.episodes,
        "steps": progress.steps,
        "updates": progress.updates,
        "seconds": round(progress.seconds, 3),
    }
    versions = {"python": platform.python_version(), "lit_rl": __version__}
    versions |= {name: version(name) for name in ("torch", "lightning", "gymnasium", "numpy")}
    write_text(path / SUMMARY, json.dumps(summary | runtime_info | {"versions": versions}, indent=2) + "\n")


def require_no_run(path: Path, names: Iterable[str] = FILES) -> None:
    try:
        existing = [name for name in names if (path / name).exists()]
        conflicting_file = next((parent for parent in (path, *path.parents) if parent.is_file()), None)
    except OSError as error:
        raise InputError(f"Cannot use run_dir {path}: {error.strerror}.") from None
    if existing:
        raise InputError(
            f"{path} already contains a run ({existing[0]}). Choose another run_dir, or resume it."
        )
    if conflicting_file is not None:
        raise InputError(f"Cannot use run_dir {path}: {conflicting_file} is a file.")


def make_default_path(recipe: str) -> Path:
    """A path under `runs/`. The random suffix distinguishes runs that start in the same second."""
    return Path("runs", f"{recipe}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Exclusive write lock on the run. The OS releases it if the process dies."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing {path}. Nothing was changed.") from None
    except OSError as error:
        raise InputError(f"Failed to write to run_dir {path}: {error.strerror}.") from None
    with lock:
        yield


def is_being_written(path: Path) -> bool:
    try:
        with FileLock(path / LOCK, blocking=False):
            return False
    except Timeout:
        return True


@contextmanager
def create_directory(path: Path, config_text: str) -> Iterator[None]:
    """Create a run at `path` by writing its config. Of two concurrent attempts, one raises."""
    require_no_run(path)
    with lock_directory(path):
        require_no_run(path)
        write_config(path, config_text)
        yield


def remove_files(path: Path, names: Iterable[str]) -> None:
    try:
        for name in names:
            if (path / name).is_dir():
                shutil.rmtree(path / name)
            else:
                (path / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Failed to replace {error.filename}: {error.strerror}.") from None


def write_config(path: Path, text: str) -> None:
    """The copy in `resume/` lets a resume detect manual edits."""
    try:
        for file in (path / CONFIG, path / RESUME / CONFIG):
            write_text(file, text)
    except OSError as error:
        raise InputError(f"Failed to write to run_dir {path}: {error.strerror}.") from None

"""Reuses an experiment's runs only while their code is unchanged, and archives the others."""

import json
import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from lit_rl.errors import ExperimentError, InputError
from lit_rl.experiments.fingerprints import (
    Dependencies,
    Fingerprint,
    compute_fingerprint,
    get_dependencies,
    list_changes,
)
from lit_rl.experiments.run_pool import RunPool
from lit_rl.runs import run_directory
from lit_rl.training.resumption import is_finished
from lit_rl.utils.atomic_io import write_text

ARCHIVE, RECORD = "superseded", "fingerprint.json"
LIMIT_KEYS = ("max_episodes", "max_steps")
Status = Literal["reused", "resumed", "trained"]


@dataclass(frozen=True)
class Record:
    """The code fingerprint of a run or a sweep."""

    dependencies: Dependencies
    fingerprint: Fingerprint
    settings: dict[str, Any] = field(default_factory=dict)
    """For a run, the limits with which it finished. For a sweep, hashes of some trials' configs."""

    def write(self, path: Path) -> None:
        write_text(path, json.dumps(asdict(self), indent=2) + "\n")


def read_record(path: Path) -> Record | None:
    """None if the file is missing or malformed: either way, the code version is unknown."""
    try:
        content = json.loads(path.read_bytes())
        dependencies = tuple((str(kind), str(name)) for kind, name in content["dependencies"])
        fingerprint = {name: str(value) for name, value in dict(content["fingerprint"]).items()}
        return Record(dependencies, fingerprint, dict(content["settings"]))
    except (OSError, KeyError, TypeError, ValueError):
        return None


def get_record_path(run_directory: Path) -> Path:
    return run_directory.parent / f"{run_directory.name}.{RECORD}"


def format_statuses(counts: Counter[Status]) -> str:
    return f"{counts['reused']} reused, {counts['resumed']} resumed, {counts['trained']} trained from scratch"


class RunCache:
    """The runs under `directory`. A fingerprint is pinned on first use, so a later edit is an error."""

    def __init__(self, directory: Path, pool: RunPool) -> None:
        self.directory, self.pool = directory, pool
        self.statuses: list[Status] = []
        """The status of each call to `train`."""
        self._fingerprints: dict[Dependencies, Fingerprint] = {}
        self._active_runs: dict[run_directory.Run, Dependencies] = {}
        self._active_runs_lock = threading.Lock()
        self._edits: set[str] = set()
        self._editor_token = secrets.token_hex(8)
        self._directory_lock = FileLock(directory / ".cache.lock")

    def create_record(self, config: dict[str, Any]) -> Record:
        dependencies = get_dependencies(config)
        return Record(dependencies, self._get_fingerprint(dependencies))

    def find_changes(self, record_path: Path) -> list[str]:
        """Describes each difference from the record. Empty if the record is up to date."""
        if (record := read_record(record_path)) is None:
            return ["no valid record of their code"]
        changes = list_changes(record.fingerprint, self._get_fingerprint(record.dependencies))
        return [f"{name} changed" for name in changes]

    def get_status(self, config: dict[str, Any], run: run_directory.Run) -> Status:
        """What `train` would do with a run that is not outdated."""
        record = read_record(get_record_path(run.path))
        if record is not None and record.settings == _get_limits(config) and is_finished(run):
            return "reused"
        return "resumed" if (run.path / run_directory.LAST).exists() else "trained"

    def train(self, name: str, config: dict[str, Any], run: run_directory.Run) -> str | None:
        """Reuses, resumes or trains `run`. Returns the cause if it fails."""
        record, record_path = self.create_record(config), get_record_path(run.path)
        with self.lock_directory():
            self.archive_outdated_runs([run.path])
            self.statuses.append(status := self.get_status(config, run))
            if status == "reused":
                return None
            self.require_unchanged(record.dependencies)
            record.write(record_path)
        with self._active_runs_lock:
            self._active_runs[run] = record.dependencies
        try:
            failure = self.pool.train(name, config, run)
        finally:
            self.verify_active_runs(ended_run=run)
        if failure is None:
            with self.lock_directory():
                replace(record, settings=_get_limits(config)).write(record_path)
        return failure

    def verify_active_runs(self, ended_run: run_directory.Run | None = None) -> None:
        """A run that was active during an edit may have loaded either version, so it loses its record."""
        with self._active_runs_lock:
            runs = dict(self._active_runs)
            if ended_run is not None:
                del self._active_runs[ended_run]
            edits = {dependencies: self._find_edits(dependencies) for dependencies in set(runs.values())}
            for run, dependencies in runs.items():
                if edits[dependencies]:
                    get_record_path(run.path).unlink(missing_ok=True)
                    self._edits.update(edits[dependencies])
            _raise_if_edited(self._edits)

    def require_unchanged(self, dependencies: Dependencies) -> None:
        _raise_if_edited(self._find_edits(dependencies))

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Excludes other threads and processes while records are compared and written."""
        try:
            with self._directory_lock:
                yield
        except OSError as error:
            raise InputError(f"Failed to write to {self.directory}: {error.strerror}.") from None

    def archive_outdated_runs(self, run_directories: Iterable[Path], results: Iterable[Path] = ()) -> None:
        """Archives each with its recipe, log and record. If any is outdated, also archives `results`."""
        with self.lock_directory():
            changes = {
                path: self.find_changes(get_record_path(path))
                for path in run_directories
                if (path / run_directory.CONFIG).exists()
            }
            if outdated := [path for path in changes if changes[path]]:
                self.require_idle(outdated)
                sidecars = [file for path in outdated for file in path.parent.glob(f"{path.name}.*")]
                reasons = {reason for path in outdated for reason in changes[path]}
                self.archive([*results, *outdated, *sidecars], f"{len(outdated)} outdated run(s)", reasons)

    def require_idle(self, directories: Iterable[Path]) -> None:
        if any(map(run_directory.is_being_written, directories)):
            raise InputError(
                f"Another process is training in {self.directory} with different code. "
                "Stop it, use the same code, or choose another output directory."
            )

    def archive(self, paths: Iterable[Path], description: str, reasons: Iterable[str]) -> None:
        """Moves `paths` into a new numbered directory, with their layout, so that `compare` can read it."""
        candidates = (self.directory / ARCHIVE / str(number) for number in count(1))
        destination = next(path for path in candidates if not path.exists())
        for path in filter(Path.exists, paths):
            target = destination / path.relative_to(self.directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
        self.pool.log(f"Moved {description} to {destination}: {_format_names(reasons)}")

    def _get_fingerprint(self, dependencies: Dependencies) -> Fingerprint:
        if dependencies not in self._fingerprints:
            self._fingerprints.setdefault(dependencies, compute_fingerprint(dependencies, self._editor_token))
        return self._fingerprints[dependencies]

    def _find_edits(self, dependencies: Dependencies) -> list[str]:
        current = compute_fingerprint(dependencies, self._editor_token)
        changes = list_changes(self._get_fingerprint(dependencies), current)
        # A data file may be the environment's own output. Its runs are then complete, but never reused.
        return [name for name in changes if ("data", name) not in dependencies]


def _get_limits(config: dict[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in LIMIT_KEYS}


def _raise_if_edited(names: Collection[str]) -> None:
    if names:
        raise ExperimentError(
            f"{_format_names(names)} changed while runs were training. Repeat the command to train with the "
            "new code, or revert the change first to keep the finished runs."
        )


def _format_names(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + ", ..." * (len(ordered) > 5)

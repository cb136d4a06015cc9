"""A run's CSV logs: appended to during training, and truncated to the checkpoint on resume."""

import csv
import io
import os
from collections.abc import Iterable
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from lit_rl.errors import InputError
from lit_rl.utils.atomic_io import suppress_write_errors
from lit_rl.utils.state_dict import State


class CsvLog:
    """A CSV file of dataclass rows. Unwritten rows are buffered in memory and saved in checkpoints."""

    def __init__(self, path: Path, row_type: type) -> None:
        self.path, self._header = path, _format_csv([[field.name for field in fields(row_type)]])
        self._line_count: int | None = None  # lines committed to the file
        self._buffer = ""
        self._needs_truncation = True

    def add(self, rows: Iterable[Any] = ()) -> None:
        """With no `rows`, creates the file or retries a pending write."""
        if rows := [vars(row).values() for row in rows]:
            self._buffer += _format_csv(rows)
        if self._buffer or self._needs_truncation:
            self._write(sync=False)

    def state_dict(self) -> State:
        """Calls fsync, so that a checkpoint never counts lines that a power failure could lose."""
        if self._line_count or self._buffer:
            self._write(sync=True)
        return {"lines": self._line_count or 0, "waiting": self._buffer}

    def load_state_dict(self, state_dict: State) -> None:
        self._line_count, self._buffer = state_dict["lines"], state_dict["waiting"]

    def _write(self, sync: bool) -> None:
        with suppress_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+b") as file:
                line_count = (
                    self._truncate(file)
                    if self._needs_truncation or self._line_count is None
                    else self._line_count
                )
                text = self._buffer if line_count else self._header + self._buffer
                self._line_count, self._needs_truncation = line_count, True  # a full disk can interrupt a row
                file.write(text.encode())
                file.flush()
                if sync:
                    os.fsync(file)
            self._line_count, self._buffer, self._needs_truncation = line_count + text.count("\n"), "", False

    def _truncate(self, file: BinaryIO) -> int:
        """Truncates the file to at most `_line_count` lines, and returns how many remain."""
        file.seek(0)
        line_count, size, line = 0, 0, b"\n"
        for line in islice(file, self._line_count):
            line_count, size = line_count + 1, size + len(line)
        file.truncate(size)
        if not line.endswith(b"\n"):  # some editors strip the final newline
            file.write(b"\n")
        return line_count


def read_rows(path: Path, row_type: Any) -> list[Any]:
    """Skips a partially written row."""
    field_types: dict[str, Any] = {field.name: field.type for field in fields(row_type)}
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        try:
            return [
                row_type(**{name: field_type(row[name]) for name, field_type in field_types.items()})
                for row in reader
                if all(row.values())
            ]
        except (KeyError, ValueError, csv.Error):
            raise InputError(
                f"Cannot read line {reader.line_num} of {path}. Expected the columns "
                f"{', '.join(field_types)}, with commas as separators and '.' as the decimal point."
            ) from None


def _format_csv(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()

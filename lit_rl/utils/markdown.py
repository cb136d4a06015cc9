"""Escapes user-supplied values for Markdown and for spreadsheets."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lit_rl.utils.atomic_io import atomic_write


def escape_markdown(text: object) -> str:
    """The result is also safe in a table cell or a heading."""
    escaped = re.sub(r"[\\`*\[\]<>|#$~&!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", str(text))
    return " ".join(escaped.splitlines())


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [
        map(escape_markdown, header),
        ["---"] * len(header),
        *(map(escape_markdown, row) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_code_block(text: str) -> str:
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def write_spreadsheet(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Writes a CSV file with a byte order mark, which Excel needs to detect UTF-8."""
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8-sig") as file,
    ):
        csv.writer(file).writerows(map(_escape_cell, row) for row in rows)


def _escape_cell(value: object) -> object:
    """Prevents CSV injection: spreadsheets evaluate text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

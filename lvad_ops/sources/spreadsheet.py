"""Reads and writes CSV in the forms that spreadsheet programs use."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO, Any

from lvad_ops.errors import InputError

DELIMITERS = ",;\t|"
# Titles and notes may stand above the header.
MAX_HEADER_LINE = 30

# A spreadsheet would run these as formulas. An apostrophe in front keeps them text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def read(
    file: IO[bytes], where: str, is_header: Callable[[list[str]], bool]
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its line number, starting at the first line that `is_header` accepts.

    The delimiter is detected. If no line is accepted, the first is yielded alone, for a message to
    quote. Errors name the file as `where`.
    """
    lines = io.TextIOWrapper(file, "utf-8-sig", newline="")
    above, rows = 0, csv.reader([])
    try:
        first_lines = list(islice(lines, MAX_HEADER_LINE))
        for above, line in enumerate(first_lines):
            for delimiter in DELIMITERS:
                if is_header(next(_rows([line], delimiter, strict=False))):
                    rows = _rows(chain(first_lines[above:], lines), delimiter, strict=True)
                    for row in rows:
                        yield above + rows.line_num, [_unguarded(cell) for cell in row]
                    return
        for line in first_lines[:1]:
            yield 1, next(_rows([line], max(DELIMITERS, key=line.count), strict=False))
    except UnicodeDecodeError:
        raise InputError(f'{where} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise InputError(
            f"{where} has a stray or open quote, at or above line {above + rows.line_num}: {error}."
        ) from None


def write(file: IO[bytes], columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write CSV that a spreadsheet opens correctly, with no cell that it would run as a formula."""
    # Without the byte-order mark, Excel garbles every name that is not ASCII.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file))
    writer.writerow(map(_guarded, columns))
    writer.writerows([_guarded(row[column]) for column in columns] for row in rows)


def _rows(lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _guarded(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(value)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

"""The text format of maps, and the bundled maps.

.  ground     #  wall     G  goal     S  start (no S: anywhere)     ~ or a letter  terrain
"""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from envs.storage import InputError, PathLike
from nets import Array

MAP_DIRECTORY = Path(__file__).parent / "maps"
MAX_CELLS = 250_000
MAX_TITLE_LINES = 10
SEPARATORS = r'\s,;"'  # not cells, so that a spreadsheet's export reads as a map


def is_bundled_map(name: PathLike) -> bool:
    """Return whether `name` selects a bundled map. A file of that name takes precedence."""
    bundled_names = [path.stem for path in MAP_DIRECTORY.glob("*.txt")]
    return str(name) in bundled_names and not Path(name).is_file()


def read_map_text(name: PathLike) -> str:
    """Return the text of the map file, or bundled map, `name`."""
    path = MAP_DIRECTORY / f"{name}.txt" if is_bundled_map(name) else Path(name)
    if path.stat().st_size > 20 * MAX_CELLS:
        raise InputError(f"the map exceeds the limit of {MAX_CELLS:,} cells")
    return path.read_text("utf-8-sig", errors="replace")


def get_ground_symbol(cells: Array) -> str:
    """Return the reference terrain among `cells`: `.`, or else the most frequent letter."""
    counts = Counter(symbol for symbol in cells.ravel().tolist() if symbol not in "#GS~")
    return "." if "." in counts or not counts else max(counts, key=counts.__getitem__)


def remove_title(rows: dict[int, str], lines: dict[int, str]) -> None:
    """Delete any title lines from `rows`, the symbols of `lines`. Both are keyed by line number.

    A title has a word, no . or ~, and three or more symbols that the rows below it lack.
    """
    width = len(rows[max(rows)])
    for number, row in list(rows.items())[:-1][:MAX_TITLE_LINES]:
        rows_below = [rows[n] for n in rows if n > number and len(rows[n]) == width]
        new_symbols = set(row).difference("SG#", *rows_below)
        has_word = re.search("[A-Z][,;]?[A-Z][,;]?[A-Z]", lines[number])
        if len(new_symbols) < 3 or not has_word or re.search("[.~]", row[:-1]):
            return
        if len(row) == width and re.fullmatch("[.#~A-Z]+", row):
            raise InputError(
                f"row {number} could be a title or {width} cells. "
                "Delete it if it is a title, or else put a space between its cells"
            )
        del rows[number]


def parse_map(text: str) -> tuple[Array, list[int]]:
    """Return the symbols, (height, width), and each row's line number; both bottom row first."""
    lines = dict(enumerate(text.upper().splitlines(), 1))
    rows = {
        number: row
        for number, line in lines.items()
        if (row := re.sub(f"[{SEPARATORS}]", "", line))
    }
    if not rows:
        raise InputError("the map is empty")
    if sum(map(len, rows.values())) > MAX_CELLS:
        raise InputError(f"the map exceeds the limit of {MAX_CELLS:,} cells")
    remove_title(rows, lines)
    first_number = min(rows)
    width = len(rows[first_number])
    for number, row in rows.items():
        if match := re.search(f"[^.#~A-Z{SEPARATORS}]", lines[number]):
            raise InputError(
                f"row {number}, column {match.end()}: unknown symbol {match[0]!r}; "
                "a map is UTF-8 text of . # ~ and A to Z"
            )
        fields = re.split("[,;\t]", re.sub('[ "]', "", lines[number]).strip(",;\t"))
        if len(fields) > 1 and any(len(field) != 1 for field in fields):
            field = next(field for field in fields if len(field) != 1)
            raise InputError(f"row {number}: a cell is one symbol (. for ground), not {field!r}")
        if len(row) != width:
            raise InputError(
                f"row {number}, column {min(len(row), width) + 1}: "
                f"this row has {len(row)} cells, but row {first_number} has {width}"
            )
    if not any("G" in row for row in rows.values()):
        raise InputError("the map has no goal; mark one with G")
    return np.array([list(row) for row in reversed(rows.values())]), list(reversed(rows))

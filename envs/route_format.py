"""The text formats of routes. A cell is x,y, counted from 0 at the lower left.

One route per line, as a cell and moves (`0,0 UUR`) or as cells (`0,0 0,1 0,2 1,2`); or one cell
per line, with blank lines between routes or with a header such as `route,x,y`.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from envs.gridworld import MOVES
from envs.storage import InputError

DIRECTIONS = dict(zip("URDL", MOVES, strict=True))
ROUTE_COLUMN = r"(route|track|trip|path|episode|trajectory)([ _-]?id)?|id"
STEP_COLUMN = r"t|step|time|timestamp|frame"
# A line with a cell or a word of moves is a route, perhaps mistyped, and never a title.
ROUTE_PATTERN = re.compile(r"^\W*\d+([,;]|\W+\d)|\d[,;]\s*\d|\b[URDL]+\b")
NUMBER = r"(-?\d{1,9}(?:\.\d+)?(?:E[+-]\d\d?)?)(?![\d.])"
# A token is a cell, or any one character that is not a separator.
TOKEN = re.compile(rf"""{NUMBER}["\s]*[,;\s]["\s]*{NUMBER}|->|([^\s,;:|"'()\[\]→])""")


class Cell(NamedTuple):
    x: int
    y: int
    position: str  # in the text, for error messages


def parse_routes(text: str) -> list[list[Cell]]:
    """Return the routes in `text`. Titles and headers before the first route are skipped."""
    if error := re.search(r"#(N/A|[A-Z/0]+[!?])", text):  # it would be read as a comment
        line_number = text.count("\n", 0, error.start()) + 1
        raise InputError(f"line {line_number} has the spreadsheet error value {error[0]}")
    lines = {n: line.partition("#")[0] for n, line in enumerate(text.upper().splitlines(), 1)}
    for number, line in list(lines.items()):
        if ROUTE_PATTERN.search(line):
            break
        del lines[number]
        delimiter = next((symbol for symbol in "\t;," if symbol in line.strip()), " ")
        column_names = [name.lower() for name in split_fields(line, delimiter)]
        if {"x", "y"} <= set(column_names) and not re.search("MOVE|DIRECTION", line):
            return parse_table(lines, column_names, delimiter)
    routes: list[list[Cell]] = []
    previous_cell_count = 0
    for number, line in lines.items():
        cells = list(parse_line(line, number))
        if len(cells) == previous_cell_count == 1:
            routes[-1] += cells
        elif cells:
            routes.append(cells)
        previous_cell_count = len(cells)
    return routes


def parse_cell(x: str, y: str, position: str) -> Cell:
    if not all(re.fullmatch(NUMBER, text) and float(text).is_integer() for text in (x, y)):
        raise InputError(f"{position}: x and y must be integers, not {x!r} and {y!r}")
    return Cell(int(float(x)), int(float(y)), position)


def parse_line(line: str, line_number: int) -> Iterator[Cell]:
    """Yield the cells that `line` lists, or reaches by moves."""
    cell = None
    for token in TOKEN.finditer(line):
        x, y, symbol = token.groups()
        position = f"line {line_number}, column {token.start() + 1}"
        if x:
            yield (cell := parse_cell(x, y, position))
        elif cell and symbol in DIRECTIONS:
            dx, dy = DIRECTIONS[symbol]
            yield (cell := Cell(cell.x + dx, cell.y + dy, position))
        elif symbol:
            raise InputError(
                f"{position}: expected a cell x,y{' or a move' if cell else ''}, not {symbol!r}. "
                "Write 0,0 UURDL or 0,0 0,1 0,2, or give a table the header route,x,y"
            )


def split_fields(line: str, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(str(error)) from None
    return [field.strip() for field in fields]


def parse_table(lines: dict[int, str], column_names: list[str], delimiter: str) -> list[list[Cell]]:
    """Return the routes in `lines`, by line number, which have one cell each.

    Rows are grouped by the route column, or else by blank lines, and sorted by a numeric step.
    """
    route_columns = [name for name in column_names if re.fullmatch(ROUTE_COLUMN, name)]
    step_columns = [name for name in column_names if re.fullmatch(STEP_COLUMN, name)]
    routes, blank_count = defaultdict(list), 0
    for number, line in lines.items():
        row = defaultdict(str, zip(column_names, split_fields(line, delimiter), strict=False))
        if not any(row.values()):
            blank_count += 1
            continue
        cell = parse_cell(row["x"].replace(",", "."), row["y"].replace(",", "."), f"line {number}")
        step = row[step_columns[0]].replace(",", ".") if step_columns else ""
        sort_key = float(step) if re.fullmatch(r"-?\d+\.?\d*(E[+-]\d+)?", step) else number
        route_id = row[min(route_columns, key="id".__eq__)] if route_columns else blank_count
        routes[route_id].append((sort_key, number, cell))
    return [[cell for *_, cell in sorted(rows)] for rows in routes.values()]

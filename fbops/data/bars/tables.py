"""Bars from a table: CSV, JSON, Parquet, Arrow or a DataFrame."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fbops.data.bars import databento, vendors
from fbops.data.bars.clock import holds_a_date, read_clock, with_joined_clock
from fbops.data.bars.header import (
    CLOCK_ROLES,
    HEADER_WORDS,
    extra_name,
    find_roles,
    given_roles,
    plain,
)
from fbops.data.bars.headerless import guess_roles
from fbops.data.bars.stamped import PRICES, Stamp, Stamped
from fbops.data.bars.wide import long_blocks, stacked
from fbops.data.cells import cast, is_text
from fbops.data.model import BAR_COLUMNS
from fbops.data.table import Table, TableFile, join_blocks, open_table
from fbops.errors import DataError
from fbops.spec.data import Data

_SAMPLE_ROWS = 500
_UNNAMED_SYMBOL = "BARS"
_SCALE_OF = {"K": "e3", "M": "e6", "B": "e9"}


def read_table_of_bars(source: Any, data: Data) -> Stamped:
    file = open_table(stacked(source), expect=HEADER_WORDS, decimal=data.decimal)
    wide = long_blocks(file, data.decimal)
    blocks = map(with_joined_clock, wide or file.blocks(_distinct(file.names)))
    if (first := next(blocks, None)) is None:
        raise DataError(f"{file.source}: the table has no rows")
    roles, extras = _roles(file, first, data)
    notes: list[str] = []
    table = _parsed(first, blocks, roles, extras, notes)
    values = {role: np.asarray(table.column(roles[role])) for role in PRICES}
    values["volume"] = _volume(table, roles)
    file_name = os.path.basename(file.source) if file.format != "DataFrame" else ""
    names = [plain(name) for name in file.names] if _is_named(file) else []
    top = first.take(np.arange(1))
    written = {role: top.texts(roles[role], True)[0] for role in roles if role in CLOCK_ROLES}
    no_volume = not values["volume"].any()
    vendor = vendors.YAHOO if wide else vendors.recognise(file_name, names, written, no_volume)
    owner, instruments = _instruments(table, roles, data, file_name)
    bar_ns = None
    if vendor == vendors.DATABENTO:
        values |= databento.prices_from_table(values)
        bar_ns = databento.length_from_table(table)
        if table.has("instrument_id") and "symbol" not in data.columns:
            owner, instruments = databento.instruments_from_table(table, data)
    if vendor == vendors.TRADESTATION and "volume" not in roles:
        values["volume"] = table.numbers("up", True) + table.numbers("down", True)
    for column in sorted(extras, key=extras.__getitem__):
        values[extras[column]] = np.asarray(table.column(column))
    if data.day_first is None:
        data = data.model_copy(update={"day_first": vendor.day_first})
    name, time_of_day, stamp = _clock_columns(first, roles)
    clock = read_clock(table, name, time_of_day, owner, data, vendor.tz)
    closes = None
    if stamp == "open" and "ts_close" in roles and holds_a_date(first, roles["ts_close"]):
        closes = read_clock(table, roles["ts_close"], None, owner, data, vendor.tz).times
    return Stamped(
        source=file.source,
        format=f"{vendor.name} {file.format}".strip(),
        instruments=instruments,
        owner=owner,
        times=clock.times,
        values=values,
        places=table.places,
        unit=table.unit,
        stamp=stamp or vendor.stamp,
        bar_ns=bar_ns,
        closes=closes,
        zone_assumed=clock.zone_assumed,
        dates_only=clock.dates_only,
        notes=notes,
    )


def _is_named(file: TableFile) -> bool:
    """pandas numbers the columns of a file that it reads without a header."""
    return file.has_header and not all(name.isdigit() for name in file.names if name)


def _distinct(names: list[str]) -> list[str]:
    """Without the repeats that charts export for plots with one title. A repeated price stays."""
    essential = set(find_roles([name for name in names if name], {}).values())
    return [name for name in names if names.count(name) == 1 or name in essential]


def _roles(file: TableFile, first: Table, data: Data) -> tuple[dict[str, str], dict[str, str]]:
    """The column for each role, and the dataset's name for each other column."""
    given = given_roles(file.source, first.names, data.columns)
    if _is_named(file):
        roles = find_roles(first.names, given)
        others = {name: extra_name(name) for name in first.names}
    else:
        guessed, named = guess_roles(_without_row_numbers(first.take(slice(_SAMPLE_ROWS))))
        if given.keys() & CLOCK_ROLES:
            guessed = {role: name for role, name in guessed.items() if role not in CLOCK_ROLES}
        roles = {role: name for role, name in guessed.items() if name not in given.values()} | given
        others = {name: extra_name(new) for name, new in named.items()}
    if not roles.keys() & CLOCK_ROLES:
        free = [name for name in first.names if name not in roles.values()]
        if dated := [name for name in free[:2] if holds_a_date(first, name)]:
            roles["time"] = dated[0]
    missing = [role for role in PRICES if role not in roles]
    missing = missing if roles.keys() & CLOCK_ROLES else ["time", *missing]
    if missing:
        found = "its columns are " + ", ".join(file.names[:12]) if _is_named(file) else "no header"
        example = next((name for name in file.names if name not in roles.values()), file.names[0])
        raise DataError(
            f"{file.source}: neither a book nor bars: no column gives the {', '.join(missing)} "
            f'({found}); name them in data.columns, as in {{ {missing[0]} = "{example}" }}'
        )
    used = {column for role, column in roles.items() if role != "tick_volume"}
    extras: dict[str, str] = {}
    for column, name in others.items():
        if name and column not in used and name not in (*BAR_COLUMNS, *extras.values()):
            extras[column] = name
    return roles, extras


def _without_row_numbers(table: Table) -> Table:
    """pandas writes them in a column with no name."""
    if "" not in table.names or holds_a_date(table, ""):
        return table
    return replace(table, columns={name: table.columns[name] for name in table.names if name})


def _parsed(
    first: Table,
    rest: Iterable[Table],
    roles: Mapping[str, str],
    extras: dict[str, str],
    notes: list[str],
) -> Table:
    """All blocks as one table, numbers parsed. Extra columns that hold text leave `extras`."""
    required = [roles[role] for role in (*PRICES, "volume") if role in roles]
    blocks = []
    for block in chain([first], rest):
        numbers = {name: _numbers(block, name, name == roles.get("volume")) for name in required}
        for name in list(extras):
            try:
                numbers[name] = _numbers(block, name)
            except DataError as error:
                del extras[name]
                with suppress(DataError):
                    _numbers(first.take(np.arange(1)), name)
                    notes.append(f"the column {name} is left out: {error}")
        parsed = {name: pa.array(values) for name, values in numbers.items()}
        blocks.append(replace(block, columns={**block.columns, **parsed}))
    return join_blocks(blocks)


def _numbers(block: Table, name: str, abbreviated: bool = False) -> NDArray[np.float64]:
    """As quote sites write them too: `$185.64`, a volume of `1.2M`, and a dash for none."""
    column = block.column(name)
    if is_text(column) and block.decimal_mark == ",":
        column = pc.replace_substring_regex(column, r"^(-?[1-9]\d{0,2})\.(\d{3})$", r"\1\2")
    if is_text(column) and (block.decimal_mark == "," or cast(column, pa.float64()) is None):
        marked = pc.match_substring_regex(column, r"[$€£¥]|\d[KMB]$|^\s*-+\s*$")
        if pc.any(marked).as_py():
            column = pc.replace_substring_regex(column, r"\s*[$€£¥]\s*|^\s*-+\s*$", "")
            for letter, exponent in _SCALE_OF.items() if abbreviated else ():
                column = pc.replace_substring_regex(column, rf"(\d){letter}$", rf"\1{exponent}")
    return replace(block, columns={name: column}).numbers(name, optional=True)


def _volume(table: Table, roles: Mapping[str, str]) -> NDArray[np.float64]:
    """Currency brokers know no volume, and count ticks instead."""
    volume = (
        table.numbers(roles["volume"], True) if "volume" in roles else np.full(table.rows, np.nan)
    )
    if "tick_volume" in roles and not (volume > 0).any():
        return table.numbers(roles["tick_volume"], True)
    return volume


def _instruments(
    table: Table, roles: Mapping[str, str], data: Data, file_name: str
) -> tuple[NDArray[np.int64], list[tuple[str, str]]]:
    one = np.zeros(table.rows, np.int64)
    symbol_of, symbols = table.categories(roles["symbol"]) if "symbol" in roles else (one, [""])
    venue_of, venues = table.categories(roles["venue"]) if "venue" in roles else (one, [""])
    if "" in symbols and len(symbols) > 1:
        table.texts(roles["symbol"])
    pairs, owner = np.unique(symbol_of * len(venues) + venue_of, return_inverse=True)
    symbol = data.symbol or vendors.symbol_from_name(file_name) or _UNNAMED_SYMBOL
    return owner, [
        (symbols[pair // len(venues)] or symbol, venues[pair % len(venues)] or data.venue or "")
        for pair in pairs.tolist()
    ]


def _clock_columns(first: Table, roles: Mapping[str, str]) -> tuple[str, str | None, Stamp | None]:
    """The column with the date, any with the time of day, and the end that their names give."""
    date = roles.get("date")
    stamps: dict[str, Stamp | None] = {"ts_open": "open", "time": None, "ts_close": "close"}
    for role, stamp in stamps.items():
        if (name := roles.get(role)) is not None:
            if date is None:
                return name, None, stamp
            if not holds_a_date(first, name):
                return date, name, stamp
            # A written time is safer than a count beside it, whose unit may change part-way.
            written = re.search(r"[1-9]\d?:|:\d?[1-9]", " ".join(first.texts(date, True)[:50]))
            return date if written and role == "time" else name, None, stamp
    return str(date), None, None

"""yfinance's layout: two rows of names, one for the field and one for the ticker, side by side."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fbops.data.bars.header import plain
from fbops.data.bars.headerless import is_date
from fbops.data.bars.stamped import PRICES
from fbops.data.table import Table, TableFile
from fbops.data.text import cell_blocks, find_layout


def stacked(source: Any) -> Any:
    """A DataFrame with two levels of columns, as one with a `symbol` column. Else `source`."""
    if getattr(getattr(source, "columns", None), "nlevels", 1) != 2:
        return source
    for level in (0, 1):
        if {plain(str(name)) for name in source.columns.get_level_values(level)} >= set(PRICES):
            if "" in source.columns.get_level_values(1 - level):
                source = source.set_index(source.columns[0])
            frame = source.stack(1 - level).dropna(how="all")
            return frame.rename_axis(["time", "symbol"]).reset_index()
    return source


def long_blocks(file: TableFile, decimal: str | None) -> Iterator[Table] | None:
    """Such a CSV file as blocks with `time` and `symbol` columns. None for any other table."""
    named = {plain(cells[0]): (line, cells) for line, cells in file.head[:12] if len(cells) > 4}
    if not named.keys() >= {"price", "ticker"}:
        return None
    (fields_line, fields), (tickers_line, tickers) = named["price"], named["ticker"]
    if abs(fields_line - tickers_line) > 2 or not set(map(plain, fields)) >= set(PRICES):
        return None
    below = [(line, cells) for line, cells in file.head if line > max(fields_line, tickers_line)]
    start = next((line for line, cells in below if is_date(cells[0]) or any(cells[1:])), None)
    return iter(()) if start is None else _blocks(file.source, fields, tickers, start, decimal)


def _blocks(
    path: str, fields: list[str], tickers: list[str], start: int, decimal: str | None
) -> Iterator[Table]:
    positions: dict[str, dict[str, int]] = {}
    for position, (field, ticker) in enumerate(zip(fields, tickers, strict=False)):
        if position and field:
            positions.setdefault(ticker, {})[field] = position
    layout = find_layout(path, fields)
    width = max(max(own.values()) for own in positions.values()) + 1
    layout = replace(layout, names=fields[:width])
    for columns, lines in cell_blocks(path, layout, range(width), start):
        blank = pa.nulls(len(lines), pa.string())
        for ticker, own in positions.items():
            cells = {name: columns[own[name]] if name in own else blank for name in fields[1:width]}
            cells |= {"time": columns[0], "symbol": pa.repeat(ticker, len(lines))}
            # A ticker has an empty row wherever only another one traded.
            filled = np.any([np.asarray(columns[at].is_valid()) for at in own.values()], axis=0)
            if filled.any():
                yield Table(path, cells, lines, "line", decimal or layout.decimal_mark).take(filled)

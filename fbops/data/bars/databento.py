"""Databento's OHLCV schemas: as DBN, and what its CSV, JSON and Parquet forms need besides."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fbops.data.bars.stamped import PRICES, Stamped
from fbops.data.books import vendor
from fbops.data.books.dbn import DbnFile, record_type
from fbops.data.model import NO_PRICE, PRICE_SCALE
from fbops.data.table import Table
from fbops.data.times import UNIT_NS
from fbops.errors import DataError
from fbops.spec.data import Data

_FIELDS = ("ts_event", *PRICES, "volume")
_RECORD = record_type({name: ("<i8", 8 + 8 * place) for place, name in enumerate(_FIELDS)}, 56)
_SECONDS_OF_TYPE = {0x20: 1, 0x21: 60, 0x22: 3600, 0x23: 86_400, 0x24: 86_400}
_SMALLEST_SCALED_PRICE = 10**6

Instruments = tuple[NDArray[np.int64], list[tuple[str, str]]]


def read_dbn_bars(path: str) -> Stamped:
    file = DbnFile(path)
    instruments: dict[tuple[str, str], int] = {}
    runs = []
    for records, numbers in file.records(dict.fromkeys(vendor.BAR_TYPES, _RECORD)):
        owner = np.empty(len(records), np.int64)
        for symbol, venue, index in file.instruments(records, records["ts_event"]):
            owner[index] = instruments.setdefault((symbol, venue), len(instruments))
        runs.append([owner, numbers, records["rtype"], *(records[name] for name in _FIELDS)])
    if not runs:
        raise DataError(f"{path}: the file holds no bars")
    owner, places, types, times, *prices, volume = map(np.concatenate, zip(*runs, strict=True))
    if (undefined := (times < 0) | (volume < 0)).any():
        raise DataError(
            f"{path}, record {places[undefined.argmax()]}: its time or volume is corrupt"
        )
    values = dict(zip(PRICES, map(_unscaled, prices), strict=True))
    return Stamped(
        source=path,
        format=file.format,
        instruments=list(instruments),
        owner=owner,
        times=times,
        values={**values, "volume": volume.astype(np.float64)},
        places=places,
        unit="record",
        stamp="open",
        bar_ns=_length(path, types),
    )


def _unscaled(prices: NDArray[np.int64] | NDArray[np.float64]) -> NDArray[np.float64]:
    return np.where(prices >= NO_PRICE, np.nan, prices / PRICE_SCALE)


def _length(source: str, types: NDArray[np.int64]) -> int | None:
    seconds = {_SECONDS_OF_TYPE.get(rtype, 0) for rtype in np.unique(types).tolist()}
    if len(seconds) > 1:
        raise DataError(f"{source}: holds bars of more than one length; keep to one ohlcv schema")
    return seconds.pop() * UNIT_NS["s"] or None


def length_from_table(table: Table) -> int | None:
    return _length(table.source, table.integers("rtype", missing=0))


def prices_from_table(values: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray[np.float64]]:
    """An export has prices as quoted, or as whole billionths."""
    prices = np.array([values[name] for name in PRICES])
    present = prices[~np.isnan(prices)]
    if len(present) and not (present % 1).any() and np.abs(present).max() >= _SMALLEST_SCALED_PRICE:
        return {name: _unscaled(values[name]) for name in PRICES}
    return {}


def instruments_from_table(table: Table, data: Data) -> Instruments:
    """Named as in the same data's DBN."""
    symbol_of, symbols = np.zeros(table.rows, np.int64), [data.symbol or ""]
    if table.has("symbol"):
        symbol_of, symbols = table.categories("symbol")
    ids = [table.integers(name, missing=0) for name in ("instrument_id", "publisher_id")]
    keys = (symbol_of << 32 | ids[0]) << 16 | ids[1]
    _, firsts, key_of = np.unique(keys, return_index=True, return_inverse=True)
    instruments: dict[tuple[str, str], int] = {}
    places = []
    for row in firsts:
        symbol = vendor.contract_name(symbols[symbol_of[row]], int(ids[0][row]))
        venue = vendor.venue_name(int(ids[1][row])) if ids[1][row] else data.venue or ""
        places.append(instruments.setdefault((symbol, venue), len(instruments)))
    return np.array(places, np.int64)[key_of], list(instruments)

"""The real hour of ES that the book benchmarks tile into longer windows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fbops.bench.case import Bench
from fbops.data.batch import Batch, pack
from fbops.data.ingest import ingest
from fbops.data.merge import read_rows
from fbops.data.model import LEVELS, NEVER, Chunk, Piece, RowGroup, Window, book_columns
from fbops.data.stream import memory_window
from fbops.runtime import Array, Device

FILE = "parity/esh4.mbp-10.csv.zst"
INSTRUMENT = {"tick": 0.25, "multiplier": 50}

_HOUR_NS = 3_600 * 10**9
_WINDOW_OFFSET_ROWS = 1_237
"""Each window starts this much further into the hour, so that no two are in step."""


@dataclass(frozen=True)
class Hour:
    columns: Mapping[str, NDArray[Any]]

    @classmethod
    def read(cls, bench: Bench) -> Self:
        (part,) = ingest([str(bench.real_file(FILE))], str(bench.scratch / "hour")).parts
        rows = read_rows(part, 0, part.rows)
        return cls({name: np.ascontiguousarray(rows[name]) for name in book_columns()})

    def tiled(self, window: int, start: int, stop: int) -> dict[str, NDArray[Any]]:
        """Those rows of a window in which the hour repeats, an hour later each time."""
        return _tiled(self.columns, np.arange(start, stop) + window * _WINDOW_OFFSET_ROWS)

    def window(self, window: int, rows: int) -> Window:
        ends = [self.tiled(window, row, row + 1)["ts_recv"][0] for row in (0, rows - 1)]
        short = memory_window({"ts_recv": np.array(ends)}, symbol=f"ES{window:02d}")
        part = replace(short.pieces[0].part, row_groups=(RowGroup(rows, *map(int, ends)),))
        return replace(short, pieces=(Piece(part, 0, rows),))

    def chunks(self, windows: int, rows: int, chunk_rows: int, device: Device) -> Iterator[Chunk]:
        """The windows' rows, each in memory of its own, made on the device."""
        columns = {name: device.array(values) for name, values in self.columns.items()}
        firsts = np.arange(windows) * _WINDOW_OFFSET_ROWS
        for start in range(0, rows, chunk_rows):
            stop = min(start + chunk_rows, rows)
            places = device.array(firsts)[:, None] + device.xp.arange(start, stop)
            following = _tiled(self.columns, firsts + stop)["ts_recv"]
            yield Chunk(
                _tiled(columns, places.reshape(-1)),
                np.arange(windows + 1) * (stop - start),
                np.full(windows, start),
                following if stop < rows else np.full(windows, NEVER),
            )

    def batches(self, window: int, rows: int) -> Iterator[Batch]:
        """A window as an instrument of its own, for a dataset."""
        whole = pack(self.columns)
        row = window * _WINDOW_OFFSET_ROWS
        end = row + rows
        while row < end:
            tile, place = divmod(row, len(whole))
            piece = whole[place : place + end - row].copy()
            piece["ts_recv"] += tile * _HOUR_NS
            places = np.arange(row, row + len(piece))
            yield Batch("book", f"ES{window:02d}", "GLBX", piece, places, depth=LEVELS)
            row += len(piece)


def _tiled(columns: Mapping[str, Array], places: Array) -> dict[str, Array]:
    tile, place = divmod(places, len(columns["ts_recv"]))
    tiled = {name: values[place] for name, values in columns.items()}
    tiled["ts_recv"] += tile * _HOUR_NS
    return tiled

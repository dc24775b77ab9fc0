"""Turns batches into parts: one Parquet file for each instrument, venue and day.

Rows wait until their instrument has a full row group, so the same rows always make the same file.
When too many are waiting they spill to disk, which bounds memory for any number of instruments.
"""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fbops.data import filesystem
from fbops.data.batch import Batch, Rows
from fbops.data.model import BAR_COLUMNS, CLOCK, LEVELS, NO_PRICE, Part, RowGroup, book_columns
from fbops.data.times import UTC_NS, iso
from fbops.errors import DataError

GROUP_ROWS = 131_072
WAITING_BYTES = 128 << 20
OPEN_FILES = 64
_TILE_ROWS = 1024
"""Rows turned into columns at a time, so that they stay in the cache for all columns."""
_ARRAY_BYTES = 200
_HOUR_NS = 3_600 * 10**9

Columns = dict[str, NDArray[Any]]


def write_parts(
    batches: Iterable[Batch], folder: str, source: str, clamp_clock: bool = False
) -> list[Part]:
    """Write files with temporary names into `folder`. `source` is what errors call the rows."""
    filesystem.make_folder(folder)
    remote = filesystem.is_remote(folder)
    with ExitStack() as stack:
        local = stack.enter_context(tempfile.TemporaryDirectory()) if remote else folder
        writer = _Writer(local, source, clamp_clock)
        stack.callback(writer.abandon)
        for batch in batches:
            writer.add(batch)
        parts = writer.finish()
        if not remote:
            return parts
        urls = [f"{folder}/{os.path.basename(part.path)}" for part in parts]
        for part, url in zip(parts, urls, strict=True):
            filesystem.upload(part.path, url)
        return [replace(part, path=url) for part, url in zip(parts, urls, strict=True)]


class _Writer:
    def __init__(self, folder: str, source: str, clamp_clock: bool) -> None:
        self._folder, self._source, self._clamp_clock = folder, source, clamp_clock
        self._drafts: dict[tuple[str, str, str], _Draft] = {}
        self._parts: list[Part] = []
        self._waiting_bytes = 0
        self._open_files = 0
        self._scratch = _Scratch()

    def add(self, batch: Batch) -> None:
        if len(batch.rows) == 0:
            return
        key = (batch.kind, batch.symbol, batch.venue)
        draft = self._drafts.get(key)
        clock = self._checked_clock(batch, draft.last_ts if draft else None)
        start = 0
        while start < len(clock):
            if draft is None or clock[start] >= draft.period_end or not draft.suits(batch):
                if draft is not None:
                    self._close(draft)
                draft = self._drafts[key] = _Draft(batch, int(clock[start]), self._folder)
            stop = int(clock.searchsorted(draft.period_end))
            self._waiting_bytes += draft.append(batch.rows[start:stop], int(clock[stop - 1]))
            if draft.waiting_rows >= GROUP_ROWS and (draft.file or self._open_files < OPEN_FILES):
                self._write(draft, everything=False)
            start = stop
        if self._waiting_bytes > WAITING_BYTES:
            for waiting in self._drafts.values():
                waiting.spill()
            self._waiting_bytes = 0

    def _checked_clock(self, batch: Batch, last_ts: int | None) -> NDArray[np.int64]:
        name = CLOCK[batch.kind]
        times = np.empty(len(batch.rows) + 1, np.int64)
        times[1:] = batch.rows[name]
        times[0] = times[1] if last_ts is None else last_ts
        back = times[1:] < times[:-1]
        if back.any():
            if not self._clamp_clock:
                row = int(back.argmax())
                raise clock_error(
                    f"{self._source}, {batch.unit} {batch.places[row]}",
                    book_name(batch.symbol, batch.venue),
                    times[row],
                    times[row + 1],
                )
            np.maximum.accumulate(times, out=times)
            batch.rows[name] = times[1:]
        return times[1:]

    def _write(self, draft: "_Draft", everything: bool) -> None:
        self._open_files += draft.file is None
        self._waiting_bytes -= draft.waiting_bytes
        draft.write(self._scratch, everything)
        self._waiting_bytes += draft.waiting_bytes

    def _close(self, draft: "_Draft") -> None:
        self._write(draft, everything=True)
        self._parts.append(draft.close())
        self._open_files -= 1

    def finish(self) -> list[Part]:
        for draft in self._drafts.values():
            self._close(draft)
        return self._parts

    def abandon(self) -> None:
        for draft in self._drafts.values():
            if draft.file is not None:
                with suppress(OSError):
                    draft.file.close()


def book_name(symbol: str, venue: str) -> str:
    return f"{symbol} on {venue}" if venue else symbol


def clock_error(place: str, book: str, before: int, after: int) -> DataError:
    return DataError(
        f"{place}: the clock of {book} steps back, from {iso(before)} to {iso(after)}; sort the "
        "rows, or clamp the clock with data.clamp_clock = true or --clamp-clock"
    )


class _Scratch:
    """Memory for one row group, kept because touching new pages costs more than filling them."""

    def __init__(self) -> None:
        self._words = np.empty(0, np.int64)

    def columns(self, types: dict[str, type], rows: int) -> Columns:
        if len(self._words) < len(types) * rows:
            self._words = np.empty(len(types) * min(4 * rows, GROUP_ROWS), np.int64)
        words = self._words[: len(types) * rows].reshape(len(types), rows)
        return {name: words[i].view(kind)[:rows] for i, (name, kind) in enumerate(types.items())}


class _Draft:
    """A part being written."""

    def __init__(self, batch: Batch, first_ts: int, folder: str) -> None:
        self._dtype = batch.rows.dtype
        names = self._dtype.names or ()
        extras = () if batch.kind == "book" else tuple(n for n in names if n not in BAR_COLUMNS)
        self._part = Part(
            path=os.path.join(folder, f"{uuid.uuid4().hex}.tmp"),
            kind=batch.kind,
            symbol=batch.symbol,
            venue=batch.venue,
            row_groups=(),
            digest="",
            depth=batch.depth,
            bar_ns=batch.bar_ns,
            extra_columns=extras,
        )
        period = "D" if batch.kind == "book" else "M" if 0 < batch.bar_ns < _HOUR_NS else "Y"
        end = np.datetime64(first_ts, "ns").astype(f"M8[{period}]") + 1
        self.period_end = min(int(end.astype("M8[s]").astype(np.int64)) * 10**9, 2**63 - 1)
        self.last_ts = first_ts
        self.file: pq.ParquetWriter | None = None
        self.waiting_rows = self.waiting_bytes = 0
        self._in_memory: list[Rows] = []
        self._spilled: list[tuple[int, int]] = []
        self._spill_path = self._part.path + ".spill"
        self._groups: list[RowGroup] = []
        self._volume = 0.0
        self._hash = hashlib.sha256(repr((batch.kind, batch.depth, batch.bar_ns, extras)).encode())

    def suits(self, batch: Batch) -> bool:
        same_feed = (batch.depth, batch.bar_ns) == (self._part.depth, self._part.bar_ns)
        dtype = batch.rows.dtype
        return same_feed and (dtype is self._dtype or dtype == self._dtype)

    def append(self, rows: Rows, last_ts: int) -> int:
        """Returns the memory that this takes."""
        self._in_memory.append(rows)
        self.last_ts = last_ts
        self.waiting_rows += len(rows)
        self.waiting_bytes += rows.nbytes + _ARRAY_BYTES
        return rows.nbytes + _ARRAY_BYTES

    def spill(self) -> None:
        if self._in_memory:
            raw = b"".join([rows.view(np.uint8).data for rows in self._in_memory])
            packed = pa.compress(raw, "lz4")
            with open(self._spill_path, "ab") as file:
                file.write(packed)
            self._spilled.append((len(packed), len(raw)))
            self._in_memory, self.waiting_bytes = [], 0

    def _take_waiting(self) -> Iterator[Rows]:
        spilled, in_memory = self._spilled, self._in_memory
        self._spilled, self._in_memory = [], []
        self.waiting_rows = self.waiting_bytes = 0
        if spilled:
            with open(self._spill_path, "rb") as file:
                for packed, raw in spilled:
                    yield np.frombuffer(pa.decompress(file.read(packed), raw, "lz4"), self._dtype)
            os.remove(self._spill_path)
        yield from in_memory

    def write(self, scratch: _Scratch, everything: bool) -> None:
        """Every full row group, and with `everything` the rest too."""
        group: list[Rows] = []
        room = GROUP_ROWS
        for rows in self._take_waiting():
            while len(rows) >= room:
                self._write_group([*group, rows[:room]], scratch)
                rows, group, room = rows[room:], [], GROUP_ROWS
            if len(rows):
                group.append(rows)
                room -= len(rows)
        if everything and group:
            self._write_group(group, scratch)
        else:
            for rows in group:
                self.append(rows, self.last_ts)

    def _write_group(self, pieces: list[Rows], scratch: _Scratch) -> None:
        part, count = self._part, sum(map(len, pieces))
        columns = scratch.columns(_column_types(part), count)
        stored = stored_columns(part)
        start = 0
        for tile in _tiles(pieces):
            for name in stored:
                columns[name][start : start + len(tile)] = tile[name]
            start += len(tile)
        (_tidy_book if part.kind == "book" else _tidy_bars)(columns, part.depth)
        for name in stored:
            _hash_changes(self._hash, columns[name])
        clock = columns[CLOCK[part.kind]]
        self._groups.append(RowGroup(count, int(clock[0]), int(clock[-1])))
        self._volume += float(np.nansum(columns["size" if part.kind == "book" else "volume"]))

        table = _arrow_table(part, columns, count)
        self.file = self.file or pq.ParquetWriter(
            part.path,
            table.schema,
            # Plain pages under Snappy write three times faster than dictionaries.
            compression="snappy",
            use_dictionary=["symbol", "venue"],
            write_statistics=[CLOCK[part.kind], "symbol", "venue"],
            write_batch_size=16_384,
            data_page_size=1 << 17,
            write_page_checksum=True,
            store_schema=False,
        )
        self.file.write_table(table, row_group_size=GROUP_ROWS)

    def close(self) -> Part:
        assert self.file is not None
        self.file.close()
        self.file = None
        with open(self._part.path, "rb") as written:
            os.fsync(written.fileno())
        digest = self._hash.hexdigest()
        return replace(self._part, row_groups=(*self._groups,), digest=digest, volume=self._volume)


def stored_columns(part: Part) -> tuple[str, ...]:
    """Those that hold data: a shallow book's deeper levels are padding."""
    return book_columns(part.depth) if part.kind == "book" else (*BAR_COLUMNS, *part.extra_columns)


def _column_types(part: Part) -> dict[str, type]:
    if part.kind == "bars":
        return {n: np.int64 if n in BAR_COLUMNS[:2] else np.float64 for n in stored_columns(part)}
    return _BOOK_TYPES


_BOOK_TYPES: dict[str, type] = {
    name: np.int8 if name == "side" else np.float64 if name == "size" or "_sz" in name else np.int64
    for name in book_columns()
}


def _tiles(pieces: list[Rows]) -> Iterator[Rows]:
    if len(pieces) * _TILE_ROWS > 2 * sum(map(len, pieces)):
        joined = b"".join([rows.view(np.uint8).data for rows in pieces])
        pieces = [np.frombuffer(joined, pieces[0].dtype)]
    for rows in pieces:
        for start in range(0, len(rows), _TILE_ROWS):
            yield rows[start : start + _TILE_ROWS]


def _tidy_book(columns: Columns, depth: int) -> None:
    """One spelling for an empty level and for a row with no print, whatever the source's was."""
    for level in range(LEVELS):
        for side in ("bid", "ask"):
            price, size = columns[f"{side}_px_{level:02d}"], columns[f"{side}_sz_{level:02d}"]
            if level >= depth:
                price.fill(NO_PRICE)
                size.fill(0)
            elif (mismatched := (price == NO_PRICE) != (size == 0)).any():
                price[mismatched], size[mismatched] = NO_PRICE, 0
    no_print = (columns["price"] == NO_PRICE) | (columns["size"] == 0)
    for name, empty in (("price", NO_PRICE), ("size", 0), ("side", 0)):
        np.putmask(columns[name], no_print, empty)


def _tidy_bars(columns: Columns, depth: int) -> None:
    """One NaN and one zero, since digests compare bits."""
    for values in columns.values():
        if values.dtype == np.float64:
            values[np.isnan(values)] = np.nan
            values += 0.0


def _hash_changes(digest: "hashlib._Hash", values: NDArray[Any]) -> None:
    """Where the values change and to what: it says as much as all of them, in far fewer bytes."""
    bits = values.view(f"i{values.itemsize}")
    changed = np.empty(len(bits), bool)
    changed[0] = True
    np.not_equal(bits[1:], bits[:-1], out=changed[1:])
    digest.update(len(bits).to_bytes(4, "little"))
    digest.update(np.packbits(changed).data)
    digest.update(bits.compress(changed).data)


def _arrow_table(part: Part, columns: Columns, count: int) -> pa.Table:
    arrays = {}
    for name, values in columns.items():
        is_time = name in (CLOCK["book"], *BAR_COLUMNS[:2]) and values.dtype == np.int64
        kind = UTC_NS if is_time else pa.from_numpy_dtype(values.dtype)
        arrays[name] = pa.Array.from_buffers(kind, count, [None, pa.py_buffer(values)])
    zeros = pa.array(np.zeros(count, np.int32))
    for name, text in (("symbol", part.symbol), ("venue", part.venue)):
        arrays[name] = pa.DictionaryArray.from_arrays(zeros, pa.array([text]), safe=False)
    fields = [pa.field(name, array.type, nullable=False) for name, array in arrays.items()]
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))

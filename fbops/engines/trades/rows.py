"""What all variants of a window share about its rows: which are usable, and where samples start."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fbops.data.model import NEVER, Chunk
from fbops.data.sessions import sample_of
from fbops.engines.trades.layout import MISSING, NEW_SAMPLE, SAME_SAMPLE, SPAN
from fbops.spec.windows import Windows


@dataclass(frozen=True)
class Rows:
    """Of one chunk."""

    spans: NDArray[np.void]
    kinds: NDArray[np.uint8]
    """Warm-up rows are `MISSING` too."""


class RowCounter:
    def __init__(self, settings: Windows, windows: int) -> None:
        self._settings = settings
        self.usable, self.skipped, self._last_sample = np.zeros((3, windows), np.int64)

    def count(self, chunk: Chunk, ts_open: NDArray[np.int64], missing: NDArray[np.bool_]) -> Rows:
        spans = np.empty(len(chunk.first_row), SPAN)
        spans["start"], spans["stop"] = chunk.offsets[:-1], chunk.offsets[1:]
        spans["first"] = np.minimum(spans["start"] + np.maximum(-chunk.first_row, 0), spans["stop"])
        spans["bars_before"] = self.usable
        spans["ends_window"] = chunk.next_ts == NEVER
        kinds = np.full(chunk.rows, MISSING, np.uint8)
        for window, (first, stop) in enumerate(spans[["first", "stop"]].tolist()):
            rows = first + np.flatnonzero(~missing[first:stop])
            self.usable[window] += len(rows)
            self.skipped[window] += stop - first - len(rows)
            if len(rows):
                samples = sample_of(self._settings.session, ts_open[rows], self._settings.sample)
                changes = np.diff(samples, prepend=self._last_sample[window]) != 0
                kinds[rows] = np.where(changes, NEW_SAMPLE, SAME_SAMPLE)
                self._last_sample[window] = samples[-1]
        return Rows(spans, kinds)

"""The Numenta Anomaly Benchmark: its labelled series, and the score of its standard profile.

An alarm is a row whose anomaly score reaches the threshold. Each labelled window earns the credit
of its first alarm, more the earlier it comes, or costs 1 if it has none. An alarm outside the
windows costs up to 0.11, less just after one. The first 15% of a series, at most 750 rows, is not
scored. One threshold, the best, serves all series.
"""

import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_FALSE_ALARM_COST = 0.11
_MISS_COST = 1.0


@dataclass(frozen=True)
class Series:
    name: str
    timestamps: NDArray[np.datetime64]
    values: NDArray[np.float64]
    windows: tuple[tuple[int, int], ...]
    """The first and last row of each labelled anomaly."""

    @property
    def unscored_rows(self) -> int:
        return min(int(0.15 * len(self.values)), 750)


def read_archive(path: Path) -> dict[str, bytes]:
    """Every file of NAB's data/, labels/ and results/ folders, from a tar archive."""
    with tarfile.open(path) as archive:
        opened = ((member.name, archive.extractfile(member)) for member in archive)
        return {name.removeprefix("./"): file.read() for name, file in opened if file}


def labelled_series(files: Mapping[str, bytes]) -> list[Series]:
    corpus = []
    for name, spans in json.loads(files["labels/combined_windows.json"]).items():
        table = pd.read_csv(io.BytesIO(files[f"data/{name}"]), parse_dates=["timestamp"])
        times = table["timestamp"].to_numpy("datetime64[ns]")
        rows = [[int(np.argmax(times == np.datetime64(end))) for end in span] for span in spans]
        windows = tuple((first, last) for first, last in rows)
        corpus.append(Series(name, times, table["value"].to_numpy(np.float64), windows))
    return corpus


def series_score(series: Series, scores: NDArray[np.float64], threshold: float) -> float:
    """The points that one series earns, before they are put on the scale of 100."""
    levels, changes = _changes(series, scores)
    return float(changes[levels >= threshold].sum()) - _MISS_COST * _scored_windows(series)


def standard_score(
    corpus: Sequence[Series], scores: Sequence[NDArray[np.float64]]
) -> tuple[float, float]:
    """The score, from 0 for silence to 100 for perfection, and the threshold that earns it."""
    levels, changes = map(np.concatenate, zip(*map(_changes, corpus, scores), strict=True))
    order = np.argsort(-levels, kind="stable")
    levels, gains = levels[order], np.cumsum(changes[order])
    last_of_level = np.flatnonzero(np.diff(levels, append=-np.inf))
    best = last_of_level[np.argmax(gains[last_of_level])]
    perfect = (1 + _MISS_COST) * sum(map(_scored_windows, corpus))
    return float(100 * gains[best] / perfect), float(levels[best])


def _scored_windows(series: Series) -> int:
    return sum(last >= series.unscored_rows for _, last in series.windows)


def _changes(
    series: Series, scores: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each scored row's level, and the points that it adds once the threshold falls to there."""
    rows = np.arange(len(scores))
    changes = np.full(len(scores), -_FALSE_ALARM_COST)
    for first, last in series.windows:
        widths_past = (rows[last + 1 :] - last) / (last - first)
        changes[last + 1 :] = _FALSE_ALARM_COST * np.where(
            widths_past > 3, -1, _credit(widths_past)
        )
        changes[first : last + 1] = 0
        inside = rows[max(first, series.unscored_rows) : last + 1]
        if len(inside):
            # Only a row that tops all before it in the window can be the window's first alarm.
            peaks = np.maximum.accumulate(scores[inside])
            leaders = inside[np.diff(peaks, prepend=-np.inf) > 0]
            credits = _credit((leaders - last - 1) / (last - first + 1)) / _credit(np.array(-1.0))
            changes[leaders] = credits - np.append(credits[1:], -_MISS_COST)
    return scores[series.unscored_rows :], changes[series.unscored_rows :]


def _credit(position: NDArray[np.floating]) -> NDArray[np.float64]:
    """From near 1 at a window's start (-1), through 0 at its end, towards -1."""
    return np.asarray(-np.tanh(2.5 * position), np.float64)

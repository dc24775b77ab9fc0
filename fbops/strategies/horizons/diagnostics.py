"""Counters that show how the signals and the trades behaved. They exist only when asked for."""

import math
from collections.abc import Sequence
from typing import Any

RAW, SMOOTHED = 0, 1
CONVICTION, OPEN_PROFIT = -2, -1
"""Places where a value may not be finite, after those of the horizons' signals."""

_DECADES = (1, 10, 100, 1_000, 10_000)
_RUN_LABELS = ("1-9", "10-99", "100-999", "1k-10k", "10k+")
_HOLD_ENDS_NS = tuple(seconds * 10**9 for seconds in (1, 10, 60, 600, 3600))
_HOLD_LABELS = ("<1s", "<10s", "<1min", "<10min", "<1h", "more")
_BUCKETS = 10
_BUCKET_LABELS = [f"{k / 5 - 1:+.1f} to {k / 5 - 0.8:+.1f}" for k in range(_BUCKETS)]
_STAGES = ("raw", "smoothed")


def starting_state(horizons: int) -> dict[str, Any]:
    return {
        "run": [[0] * horizons] * 2,  # Its length, with the sign of the signal.
        "flips": [[0] * horizons] * 2,
        "runs": [[[0] * len(_DECADES)] * horizons] * 2,
        "histogram": [0] * _BUCKETS,
        "holding": [0] * len(_HOLD_LABELS),
        "entry_trades": [0] * _BUCKETS,
        "entry_wins": [0] * _BUCKETS,
        "entry_profit": [0.0] * _BUCKETS,
        "non_finite": [0] * (horizons + 2),
        "entry_bucket": 0,
        "entry_ts": 0,
    }


def dataset(horizons: Sequence[str]) -> list[dict[str, Any]]:
    flips = [(f"{stage}_flips", name, None) for stage in _STAGES for name in horizons]
    runs = [
        (f"{stage}_runs", name, label)
        for stage in _STAGES
        for name in horizons
        for label in _RUN_LABELS
    ]
    places = [*((name, "signal") for name in horizons), (None, "conviction"), (None, "open_profit")]
    labels: dict[str, Sequence[tuple[str, str | None, str | None]]] = {
        "flips": flips,
        "runs": runs,
        "histogram": [("conviction", None, label) for label in _BUCKET_LABELS],
        "holding": [("holding_time", None, label) for label in _HOLD_LABELS],
        **{
            name: [(name, None, label) for label in _BUCKET_LABELS]
            for name in ("entry_trades", "entry_wins", "entry_profit")
        },
        "non_finite": [("non_finite", *place) for place in places],
    }
    names = ("measure", "horizon", "bucket")
    return [
        {**dict(zip(names, zip(*rows, strict=True), strict=True)), "value": field}
        for field, rows in labels.items()
    ]


def note_value(state: Any, place: int, value: float) -> None:
    if not math.isfinite(value):
        state.non_finite[place] += 1


def note_edge(state: Any, stage: int, h: int, edge: float) -> None:
    """A run is counted as it starts and moved up as it grows, so the last one is not lost."""
    if edge == 0.0:
        return
    sign = 1 if edge > 0.0 else -1
    length = sign * state.run[stage][h] + 1
    if length <= 0:
        state.flips[stage][h] += 1
        length = 1
    state.run[stage][h] = sign * length
    for k, decade in enumerate(_DECADES):
        if length == decade:
            state.runs[stage][h][k] += 1
            if k > 0:
                state.runs[stage][h][k - 1] -= 1


def note_conviction(state: Any, conviction: float) -> None:
    note_value(state, CONVICTION, conviction)
    state.histogram[_bucket(conviction)] += 1


def note_entry(ctx: Any, conviction: float) -> None:
    ctx.state.entry_bucket = _bucket(conviction)
    ctx.state.entry_ts = ctx.ts


def note_trade(ctx: Any, profit: float) -> None:
    state = ctx.state
    held = ctx.ts - state.entry_ts
    state.holding[sum(held >= end for end in _HOLD_ENDS_NS)] += 1
    state.entry_trades[state.entry_bucket] += 1
    state.entry_wins[state.entry_bucket] += profit > 0.0
    state.entry_profit[state.entry_bucket] += profit


def _bucket(conviction: float) -> int:
    return int(min(_BUCKETS - 1.0, max(0.0, (conviction + 1.0) * (_BUCKETS / 2))))

"""Each horizon's record over the trades that it helped to open, in ticks a lot before fees."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import fbops
from fbops.errors import SpecError, suggest

HALF_TRUSTED_AFTER = 10
"""Trades. One lucky trade would otherwise give a Kelly fraction of 1."""

GIVEN = ("trades", "win_rate", "mean_win", "mean_loss", "variance")
COLUMNS = (*GIVEN, "kelly")


def kelly_fraction(trades: int, win_rate: float, mean_win: float, mean_loss: float) -> float:
    if mean_win <= 0.0:
        return 0.0
    fraction = max(0.0, win_rate - (1.0 - win_rate) * mean_loss / mean_win)
    return fraction * trades / (trades + float(HALF_TRUSTED_AFTER))


def add_trade(state: Any, h: int, profit: float) -> None:
    before = float(state.trades[h])
    wins = state.win_rate[h] * before
    losses = before - wins
    mean = state.win_rate[h] * state.mean_win[h] - (1.0 - state.win_rate[h]) * state.mean_loss[h]
    share = 1.0 / (before + 1.0)
    surprise = profit - mean
    state.variance[h] = (1.0 - share) * (state.variance[h] + share * surprise * surprise)
    if profit > 0.0:
        wins += 1.0
        state.mean_win[h] += (profit - state.mean_win[h]) / wins
    else:
        state.mean_loss[h] += (-profit - state.mean_loss[h]) / (losses + 1.0)
    state.trades[h] += 1
    state.win_rate[h] = min(1.0, wins / (before + 1.0))
    state.kelly[h] = kelly_fraction(
        state.trades[h], state.win_rate[h], state.mean_win[h], state.mean_loss[h]
    )


def starting_state(
    horizons: Sequence[str],
    kelly: Mapping[str, Any] | None,
    warm_start: str | PathLike[str] | None,
    warm_variant: int | None,
) -> dict[str, list[Any]]:
    """The records that every window starts with: none, those given, or an earlier run's."""
    if warm_start is not None and kelly is not None:
        raise SpecError("options.kelly: give either this or options.warm_start, not both")
    if warm_start is None and warm_variant is not None:
        raise SpecError("options.warm_variant: it needs options.warm_start, the run to read")
    if warm_start is not None:
        kelly = _from_run(warm_start, warm_variant, horizons)
    if not isinstance(kelly, Mapping | None):
        raise SpecError("options.kelly: must be a table with a record for each horizon")
    given = kelly or {}
    for name in given:
        if name not in horizons:
            raise SpecError(f"options.kelly.{name}: not a horizon; {suggest(name, horizons)}")
    records = [_record(f"options.kelly.{name}", given.get(name, {})) for name in horizons]
    return {column: [record[column] for record in records] for column in COLUMNS}


def _record(where: str, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise SpecError(f"{where}: must be a table of {', '.join(GIVEN)}")
    for key, value in given.items():
        if key not in GIVEN:
            raise SpecError(f"{where}.{key}: unknown key; {suggest(key, GIVEN)}")
        most = {"win_rate": 1, "trades": 10**15}.get(key, math.inf)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and 0 <= value <= most and math.isfinite(value)):
            span = "of at least 0" if most == math.inf else f"from 0 to {most:g}"
            raise SpecError(f"{where}.{key}: must be a number {span}, not {value!r}")
    if missing := [key for key in GIVEN[:-1] if given and key not in given]:
        raise SpecError(f"{where}.{missing[0]}: missing")
    trades, *rest = (float(given.get(key, 0)) for key in GIVEN)
    if not trades.is_integer():
        raise SpecError(f"{where}.trades: must be a whole number, not {trades!r}")
    values = [int(trades), *rest, kelly_fraction(int(trades), *rest[:3])]
    return dict(zip(COLUMNS, values, strict=True))


def _from_run(path: Any, variant: int | None, horizons: Sequence[str]) -> dict[str, Any]:
    """The records at the end of the run's last window."""
    if not isinstance(path, str | PathLike):
        raise SpecError("options.warm_start: must be a run's folder; give records in options.kelly")
    try:
        run = fbops.open(path)
        count = len(run.variants())
        if variant is None and count == 1:
            variant = 0
        if type(variant) is not int or not 0 <= variant < count:
            raise SpecError(f"set options.warm_variant to one of its variants, 0 to {count - 1}")
        rows = run.dataset("kelly", variants=[variant])
    except fbops.FbopsError as error:
        raise SpecError(f"options.warm_start: {error}") from None
    last = rows[rows["window"] == rows["window"].max()].set_index("horizon")
    if not any(name in last.index for name in horizons):
        raise SpecError(
            f"options.warm_start: its horizons are {', '.join(last.index)}: none of ours"
        )
    records: dict[str, Any] = last[list(GIVEN)].to_dict("index")
    return {name: records[name] for name in horizons if name in records}

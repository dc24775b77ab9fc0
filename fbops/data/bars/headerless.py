"""Which column of a table of bars is which, from its values, where it has no header."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from fbops.data.table import Table
from fbops.errors import DataError

_BINANCE_EXTRAS = ("quote_volume", "count", "taker_buy_volume", "taker_buy_quote_volume", "ignore")
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_WRITTEN_DATE = re.compile(
    r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|\d{8}[ T_]|[A-Za-z]{3,9}\.? \d+,? \d"
)
_EPOCH = re.compile(r"\d{9,19}([.,]\d*)?|\d[.,]\d+[eE]\+?(09|1\d)")
_CLOCK = re.compile(r"\d{1,2}:\d\d.*")


def is_date(cell: str) -> bool:
    """Whether a cell starts with a date, or counts from the epoch."""
    return bool(_WRITTEN_DATE.match(cell) or _PACKED_DATE.fullmatch(cell) or _EPOCH.fullmatch(cell))


def guess_roles(sample: Table) -> tuple[dict[str, str], dict[str, str]]:
    """The column for each role that can be told, and names for other columns."""
    names = sample.names
    first = {name: sample.texts(name, optional=True)[0] for name in names}
    dated = next((name for name in names if is_date(first[name])), None)
    if dated is None:
        return {}, {}
    roles, numbers = {"time": dated}, {}
    for name in names:
        with suppress(DataError):
            numbers[name] = sample.numbers(name, optional=True)
    following = names[names.index(dated) + 1 :]
    if following and _is_time_of_day(sample, following[0], first[dated], len(following)):
        roles = {"date": dated, "time": following[0]}
    words = [name for name in names if name not in numbers and name not in roles.values()]
    if words and re.fullmatch(r"[\w^@/][\w .:=!/-]*[A-Za-z][\w .:=!/-]*|[A-Z]", first[words[0]]):
        roles["symbol"] = words[0]
    rest = [name for name in names if name not in roles.values()]
    if len(rest) < 4:
        return roles, {}
    # A column with a typo still counts, so that the typo is what gets reported.
    values = np.array([numbers.get(name, np.full(sample.rows, np.nan)) for name in rest])
    start = min(range(len(rest) - 3), key=lambda at: _disagreement(values[at : at + 4]))
    order = _price_order(values[start : start + 4])
    roles |= {role: rest[start + place] for role, place in order.items()}
    after = rest[start + 4 :]
    if after or start:
        roles["volume"] = after[0] if after else rest[start - 1]
    if len(after) >= 7 and _EPOCH.fullmatch(first[after[1]]) and _EPOCH.fullmatch(first[dated]):
        roles |= {"ts_open": roles.pop("time"), "ts_close": after[1]}
        return roles, dict(zip(after[2:], _BINANCE_EXTRAS, strict=False))
    return roles, {name: f"column_{name}" for name in after[1:]}


def _is_time_of_day(sample: Table, name: str, date: str, columns_left: int) -> bool:
    cells = sample.texts(name, optional=True)
    if _CLOCK.fullmatch(cells[0]):
        return True
    if ":" in date or re.search(r"\d{8}.", date) or columns_left < 5:
        return False
    if not all(re.fullmatch(r"([01]?\d|2[0-3])?[0-5]?\d([0-5]\d)?", cell) for cell in cells):
        return False
    # Whole-number prices look the same, but a daily file has each date once.
    dates = sample.texts(sample.names[sample.names.index(name) - 1], optional=True)
    return len(set(dates)) < len(set(zip(dates, cells, strict=True))) or set(cells) <= {
        "0",
        "000000",
    }


def _disagreement(four: NDArray[np.float64]) -> float:
    """How unlike four columns are. A bar's prices lie close together."""
    high, low = np.fmax.reduce(four), np.fmin.reduce(four)
    size = np.fmax(np.abs(high), np.abs(low))
    usable = size > 0
    return float(np.median((high - low)[usable] / size[usable])) if usable.any() else np.inf


def _price_order(four: NDArray[np.float64]) -> dict[str, int]:
    """Open, high, low, close, unless most bars show the high and the low elsewhere."""
    orders = [(0, 1, 2, 3), (0, 2, 3, 1), (2, 1, 0, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 3, 2, 1)]
    highest, lowest = np.fmax.reduce(four), np.fmin.reduce(four)
    fits = [np.mean((four[high] >= highest) & (four[low] <= lowest)) for _, high, low, _ in orders]
    best = int(np.argmax(fits))
    order = orders[best if fits[best] > 0.9 and fits[0] < fits[best] - 0.2 else 0]
    return dict(zip(("open", "high", "low", "close"), order, strict=True))

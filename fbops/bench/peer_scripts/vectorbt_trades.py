"""vectorbt's trades, Sharpe ratios and drawdowns for a grid of stops, targets and trails.

Arguments: an .npz of bars, signals and variants, and the .npz to write the trades to.
"""

import json
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
import vectorbt as vbt


def simulate(given: Any, bars: slice) -> Any:
    """vectorbt cannot protect a trade on its entry bar. So the order is booked on the signal's
    bar, at the next bar's open, and that next bar is the first that it checks."""

    def column(values: Any) -> Any:
        return values[bars, None]

    signal = given["signal"].copy()
    signal[-1] = 0
    portfolio = vbt.Portfolio.from_signals(
        pd.Series(given["close"][bars]),
        entries=column(signal > 0),
        short_entries=column(signal < 0),
        exits=False,
        short_exits=False,
        upon_opposite_entry="ignore",
        price=column(np.append(given["open"][1:], given["close"][-1])),
        open=column(given["open"]),
        high=column(given["high"]),
        low=column(given["low"]),
        sl_stop=given["stop"][None, :],
        sl_trail=given["trails"][None, :],
        tp_stop=given["target"][None, :],
        stop_entry_price="fillprice",
        stop_exit_price="stoplimit",
        size=1.0,
        init_cash=1e7,
        freq="1min",
    )
    portfolio.sharpe_ratio()
    portfolio.max_drawdown()
    return portfolio


def main(source: str, out: str) -> None:
    given = dict(np.load(source))
    simulate(given, slice(0, 100))  # compiles
    started = time.perf_counter()
    portfolio = simulate(given, slice(None))
    seconds = time.perf_counter() - started
    trades = portfolio.trades.values
    np.savez(
        out,
        variant=trades["col"],
        side=1 - 2 * trades["direction"],
        entry_bar=trades["entry_idx"] + 1,
        exit_bar=trades["exit_idx"],
        entry_price=trades["entry_price"],
        exit_price=trades["exit_price"],
    )
    print(json.dumps({"seconds": seconds, "version": vbt.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])

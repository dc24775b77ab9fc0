"""Features that step on a clock: ticks on books, coarser bars on bars."""

import numpy as np
import pandas as pd
import pytest

from fbops import features
from fbops.features.clock import MAX_IDLE_TICKS
from tests.support.features import (
    MINUTE,
    START,
    assert_same_bits,
    compute,
    make_bars,
    make_book,
    make_plan,
    random_bars,
    random_book_rows,
    run_plan,
)

NAN = np.nan
HOURLY_CLOSE = {"last": {"every": "1h"}}


def book_of_mids(*pairs):
    return make_book([(seconds, [(mid - 1, 1)], [(mid + 1, 1)]) for seconds, mid in pairs])


def test_an_hourly_close_is_not_seen_before_the_hour_ends():
    found = compute(HOURLY_CLOSE, make_bars([100, 101, 102, 110], 15 * MINUTE))
    assert_same_bits(found["last"], [NAN, NAN, NAN, 110])


def test_an_hour_whose_last_bar_is_missing_is_seen_by_the_next_bar():
    bars = make_bars([100, 101, 102, 103, 104, 105, 106, 107], 15 * MINUTE)
    bars = {name: values[[0, 1, 2, 4, 5]] for name, values in bars.items()}
    assert_same_bits(compute(HOURLY_CLOSE, bars)["last"], [NAN, NAN, NAN, 102, 102])


def test_one_bar_can_end_a_late_hour_and_its_own():
    bars = make_bars(range(8), 15 * MINUTE)
    bars = {name: values[[1, 7]] for name, values in bars.items()}
    found = compute({"rolling_sum": {"period": 2, "every": "1h"}}, bars)
    assert_same_bits(found["rolling_sum"], [NAN, 8])


def test_coarser_bars_agree_with_pandas_resampling():
    bars = random_bars(3000, missing=0.03)
    kept = np.random.default_rng(1).random(3000) < 0.7
    bars = {name: values[kept] for name, values in bars.items()}
    merges = {"open": "first", "high": "max", "low": "min", "close": "last", "volume": "sum"}
    fine = pd.DataFrame(bars, pd.to_datetime(bars["ts_close"]))
    grouped = fine.resample("15min", closed="right", label="right")
    coarse = grouped.agg(merges)[grouped.size() > 0]
    coarse["atr"] = features.atr(coarse["high"], coarse["low"], coarse["close"], 5)
    coarse["rank"] = features.percentile_rank(coarse["atr"], 10)
    entries = {f"c_{name}": {"kind": "last", "source": name} for name in merges}
    entries["c_atr"] = {"kind": "atr", "period": 5}
    entries["c_rank"] = {"kind": "percentile_rank", "source": "c_atr", "period": 10}
    found = compute({name: {**entry, "every": "15min"} for name, entry in entries.items()}, bars)
    for name, expected in coarse.reindex(fine.index, method="ffill").items():
        assert_same_bits(found[f"c_{name}"], expected)


@pytest.mark.parametrize(
    ("every", "seen_from"), [("1h", [1, 3, 5, 7, 9, 11, 12]), ("4h", [7, 12]), ("1d", [12])]
)
def test_coarser_bars_are_cut_from_the_open_and_end_at_the_close(every, seen_from):
    bars = make_bars(range(13), 30 * MINUTE, START + 270 * MINUTE)
    session = {"open": "09:30", "close": "16:00", "tz": "America/New_York"}
    found = compute({"last": {"every": every}}, bars, windows={"session": session})["last"]
    assert_same_bits(found, pd.Series(seen_from, seen_from).reindex(range(13)).ffill())


def test_weeks_start_on_monday():
    bars = make_bars(range(9), 1440 * MINUTE, START - 600 * MINUTE)
    assert_same_bits(compute({"last": {"every": "1w"}}, bars)["last"], [NAN] * 6 + [6] * 3)


def test_a_tick_takes_the_book_from_before_its_time():
    book = book_of_mids((0.2, 10), (0.9, 11), (1.0, 12), (1.5, 13), (2.1, 14))
    assert_same_bits(compute({"last": {"every": "1s"}}, book)["last"], [NAN, NAN, 11, 11, 13])


def test_the_clock_ticks_on_while_the_book_is_still():
    book = book_of_mids((0.5, 10), (1.5, 20), (4.5, 99))
    found = compute({"sma": {"period": 4, "every": "1s"}}, book)
    assert_same_bits(found["sma"], [NAN, NAN, (10 + 3 * 20) / 4])


def test_a_long_pause_is_a_bounded_number_of_ticks():
    book = book_of_mids(*[(86_400 * day, 1) for day in range(20)])
    total = {"period": 10**5, "min_periods": 0, "every": "1ms"}
    found = compute({"rolling_sum": total}, book)["rolling_sum"]
    assert found[1:].tolist() == [MAX_IDLE_TICKS * day for day in range(1, 20)]


def test_atr_on_a_book_uses_the_range_of_the_mid_between_ticks():
    book = book_of_mids((0.5, 10), (1.1, 14), (1.2, 9), (1.3, 11), (2.5, 11), (4.5, 11))
    found = compute({"atr": {"period": 1, "every": "1s"}}, book)["atr"]
    assert_same_bits(found, [NAN, NAN, NAN, NAN, 5, 0])


def test_clocks_that_read_each_other_keep_their_bits_however_rows_are_cut(device):
    plan = make_plan(
        "book",
        {
            "fast": {"kind": "ofi", "period": 40, "every": "10ms"},
            "slow": {"kind": "ema", "source": "fast", "period": 3, "every": "2s"},
            "both": {"kind": "zscore", "source": "slow", "period": 30},
        },
    )
    books = [make_book(random_book_rows(count, count, faults=0.02)) for count in (300, 1, 90)]
    cut = run_plan(plan, books, rows=20, device=device)
    for found, whole in zip(cut, run_plan(plan, books), strict=True):
        for name, values in whole.items():
            assert_same_bits(found[name], values)
    assert np.isfinite(cut[0]["both"]).any()

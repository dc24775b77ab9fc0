"""The moving statistics have pandas' bits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fbops import features
from tests.support.features import assert_same_bits

NAN = np.nan
values = st.one_of(
    st.floats(-1e3, 1e3),
    st.floats(-1e150, 1e150),
    st.sampled_from([NAN, np.inf, -np.inf, 0.0, -0.0, 0.1, 1e9, -1e15, 1e-300, 5000.25]),
)
runs = st.lists(st.tuples(values, st.integers(1, 9)), min_size=1, max_size=25)
series = runs.map(lambda pairs: np.repeat(*map(list, zip(*pairs, strict=True))))


def assert_rolling_equals_pandas(x, window, min_periods=None, ddof=1):
    rolling = pd.Series(x).rolling(window, min_periods=min_periods)
    given = {"window": window, "min_periods": min_periods}
    assert_same_bits(features.rolling_mean(x, **given), rolling.mean())
    assert_same_bits(features.rolling_sum(x, **given), rolling.sum())
    assert_same_bits(features.rolling_var(x, ddof=ddof, **given), rolling.var(ddof))
    assert_same_bits(features.rolling_std(x, ddof=ddof, **given), rolling.std(ddof))
    assert_same_bits(features.percentile_rank(x, **given), rolling.rank(pct=True))
    np.testing.assert_array_equal(features.rolling_min(x, **given), rolling.min())
    np.testing.assert_array_equal(features.rolling_max(x, **given), rolling.max())


def assert_ewm_equals_pandas(x, alpha, min_periods=0):
    expected = pd.Series(x).ewm(alpha=alpha, min_periods=min_periods, adjust=False, ignore_na=True)
    assert_same_bits(features.ewm(x, alpha, min_periods), expected.mean())


@settings(max_examples=300)
@given(series, st.integers(1, 40), st.none() | st.integers(0, 40), st.integers(0, 2))
def test_rolling_statistics_on_awkward_series(x, window, least, ddof):
    assert_rolling_equals_pandas(x, window, least and min(least, window), ddof)


@settings(max_examples=200)
@given(series, st.floats(1e-12, 1) | st.sampled_from([0.5, 1.0, 0.1]), st.integers(0, 5))
def test_ewm_on_awkward_series(x, alpha, min_periods):
    assert_ewm_equals_pandas(x, alpha, min_periods)


def test_values_whose_squares_overflow():
    x = np.random.default_rng(0).choice([1e308, -1e308, 1e200, 1.0, NAN], 300)
    assert_rolling_equals_pandas(x, 4, 1)
    assert_ewm_equals_pandas(x, 0.3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("btc-perp-20211231-20220201_1m.csv", {}),
        ("6EH4.XCME_1min_bars_20240101_20240131.csv.gz", {}),
        ("yahoo_CL=F_1d.csv", {"sep": "|"}),
    ],
)
def test_real_bars(real_data, name, options):
    bars = pd.read_csv(real_data / "bars" / name, **options).rename(columns=str.lower)
    for x in (bars["close"], bars["volume"], bars["close"].diff()):
        for window in (2, 20, 390):
            assert_rolling_equals_pandas(x.to_numpy(float), window)
            assert_ewm_equals_pandas(x.to_numpy(float), 2 / (window + 1))


def test_ewm_passes_over_gaps():
    assert_same_bits(features.ewm([NAN, 2, NAN, 8], alpha=0.5), [NAN, 2, 2, 5])


def test_an_outlier_leaves_no_trace():
    deviations = features.rolling_std([1e9, 1, 2, 3, 3, 3], 3)
    assert deviations[3:5] == pytest.approx([1, 0.577350], abs=1e-6)
    assert deviations[5] == 0

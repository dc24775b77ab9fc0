import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fbops import features
from fbops.features.registry import KINDS, kind_class
from tests.support.features import assert_same_bits, compute, make_bars, random_bars
from tests.support.kernels import assert_compiles_for_gpu

NAN = np.nan


@pytest.fixture(scope="module")
def talib():
    return pytest.importorskip("talib")


@pytest.fixture(scope="module", params=["random", "btc"])
def bars(request):
    if request.param == "random":
        return random_bars(3000)
    path = request.getfixturevalue("real_data") / "bars" / "btc-perp-20211231-20220201_1m.csv"
    frame = pd.read_csv(path)
    return make_bars(frame["close"], high=frame["high"], low=frame["low"])


def assert_close(found, expected):
    assert_allclose(found, expected, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("period", [2, 14, 200])
def test_against_talib(talib, bars, period):
    close, hlc = bars["close"], [bars[name] for name in ("high", "low", "close")]
    assert_close(features.sma(close, period), talib.SMA(close, period))
    assert_close(features.ema(close, period), talib.EMA(close, period))
    assert_close(features.atr(*hlc, period), talib.ATR(*hlc, period))
    assert_close(features.adx(*hlc, period), talib.ADX(*hlc, period))
    assert_close(features.rolling_min(close, period), talib.MIN(close, period))
    assert_close(features.rolling_max(close, period), talib.MAX(close, period))
    assert_close(features.rsi(close, period), talib.RSI(close, period))
    kinds = ("adx", "change", "returns")
    found = compute({kind: {"period": period} for kind in kinds}, bars)
    assert_close(found["adx_plus"], talib.PLUS_DI(*hlc, period))
    assert_close(found["adx_minus"], talib.MINUS_DI(*hlc, period))
    assert_close(found["change"], talib.MOM(close, period))
    assert_close(found["returns"], talib.ROCP(close, period))


@pytest.mark.parametrize("periods", [(12, 26, 9), (3, 10, 16)])
def test_macd_against_talib(talib, bars, periods):
    assert_close(features.macd(bars["close"], *periods), talib.MACD(bars["close"], *periods))


def test_bollinger_bands_against_talib(talib, bars):
    bands = features.bollinger(bars["close"], 20, 1.5)
    expected = talib.BBANDS(bars["close"], 20, 1.5, 1.5)
    assert_close((bands.upper, bands.middle, bands.lower), expected)


def test_zscore_against_pandas(bars):
    close = pd.Series(bars["close"])
    rolling = close.rolling(30)
    assert_same_bits(features.zscore(close, 30), (close - rolling.mean()) / rolling.std())


def test_cusum_against_running_sums_in_pandas(bars):
    # Until it fires, each side is the running sum of the changes less its own extreme so far.
    changes = pd.Series(bars["close"]).diff().fillna(0)
    found = features.cusum(bars["close"], threshold=1e12, drift=0.125)
    rising, falling = (changes - 0.125).cumsum() + 0.125, (changes + 0.125).cumsum() - 0.125
    assert_close(found.up, rising - rising.cummin())
    assert_close(found.down, falling - falling.cummax())


def test_cusum_fires_past_the_threshold_and_starts_again():
    found = features.cusum([10, 11, 12, 13, 14, NAN, 11, 11], threshold=2)
    assert found.event.tolist() == [0, 0, 0, 1, 0, 0, -1, 0]
    assert found.up.tolist() == [0, 1, 2, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("close", "expected"),
    [([10, 11, 10, 12], 75), (np.array([10, 11, 10, 12]) * 1e-9, 75), ([5, 5, 5, 5], 50)],
)
def test_rsi_at_any_scale_and_when_nothing_moves(close, expected):
    assert_allclose(features.rsi(close, 3), [NAN, NAN, NAN, expected], rtol=1e-12)


def test_a_constant_series_has_no_rounding_residue():
    flat = np.full(60, 0.1)
    assert set(features.ema(flat, 7)[6:]) == {0.1}
    assert set(features.zscore(flat, 7)[6:]) == {0}
    assert set(features.macd(flat).histogram[33:]) == {0}
    assert set(features.adx(flat, flat, flat, 7)[13:]) == {0}


@pytest.mark.parametrize("kind", ["ema", "rsi", "atr", "adx", "macd"])
def test_recursive_indicators_pass_over_missing_bars(kind):
    gappy = random_bars(400, missing=0.1)
    present = ~np.isnan(gappy["close"])
    entry = {kind: {} if kind == "macd" else {"period": 5}}
    whole = compute(entry, {name: values[present] for name, values in gappy.items()})[kind]
    expected = pd.Series(whole, np.flatnonzero(present)).reindex(range(400)).ffill()
    assert_same_bits(compute(entry, gappy)[kind], expected)


def test_returns_keep_their_sign_through_zero_and_negative_prices():
    found = compute({"returns": {}, "lag": {"period": 2}}, make_bars([2, -2, -1, 0, 3]))
    assert_same_bits(found["returns"], [NAN, -2, 0.5, 1, NAN])
    assert_same_bits(found["lag"], [NAN, NAN, 2, -2, -1])


@pytest.mark.nvrtc
def test_every_indicator_compiles_for_the_gpu():
    classes = [
        kind_class(kind)
        for kind, (home, _) in KINDS.items()
        if home.endswith(("indicators", "flow"))
    ]
    sources = {kind.kernel_source() for kind in classes if hasattr(kind, "struct")}
    assert len(sources) > 20
    for source in sources:
        assert_compiles_for_gpu(source)

"""Features as functions of arrays. Each takes NumPy, pandas, CuPy or cuDF, and answers in kind."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fbops.features.arrays import adx as adx
    from fbops.features.arrays import atr as atr
    from fbops.features.arrays import bollinger as bollinger
    from fbops.features.arrays import cusum as cusum
    from fbops.features.arrays import ema as ema
    from fbops.features.arrays import ewm as ewm
    from fbops.features.arrays import macd as macd
    from fbops.features.arrays import percentile_rank as percentile_rank
    from fbops.features.arrays import rolling_max as rolling_max
    from fbops.features.arrays import rolling_mean as rolling_mean
    from fbops.features.arrays import rolling_min as rolling_min
    from fbops.features.arrays import rolling_std as rolling_std
    from fbops.features.arrays import rolling_sum as rolling_sum
    from fbops.features.arrays import rolling_var as rolling_var
    from fbops.features.arrays import rsi as rsi
    from fbops.features.arrays import sma as sma
    from fbops.features.arrays import zscore as zscore

_HOME_OF = {
    "AnomalyDetector": "anomaly",
    "adx": "arrays",
    "anomaly_score": "anomaly",
    "atr": "arrays",
    "bollinger": "arrays",
    "convolve": "depth",
    "cusum": "arrays",
    "depth_map": "depth",
    "ema": "arrays",
    "ewm": "arrays",
    "gaussian_filter": "depth",
    "grey_erosion": "depth",
    "macd": "arrays",
    "median_filter": "depth",
    "percentile_rank": "arrays",
    "rolling_max": "arrays",
    "rolling_mean": "arrays",
    "rolling_min": "arrays",
    "rolling_std": "arrays",
    "rolling_sum": "arrays",
    "rolling_var": "arrays",
    "rsi": "arrays",
    "sma": "arrays",
    "zscore": "arrays",
}

__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)

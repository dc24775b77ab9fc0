"""fbops: a batch backtester for order books, bars and learned policies.

The public API is this module, `fbops.features`, `fbops.flows` and `fbops.policies`. Every other
module is private. Names load on first use, so importing fbops touches neither CUDA nor Prefect.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fbops._version import __version__
from fbops.errors import (
    BackendError,
    CompileError,
    DataError,
    FbopsError,
    InputError,
    RunError,
    SpecError,
    StrategyError,
)

if TYPE_CHECKING:
    from fbops.compiler.strategy import strategy as strategy

BUY = 1
SELL = -1

_HOME_OF = {
    "Run": "fbops.pipeline.api",
    "Spec": "fbops.spec.model",
    "check": "fbops.pipeline.regression.api",
    "diff": "fbops.pipeline.regression.api",
    "ingest": "fbops.pipeline.api",
    "kernel": "fbops.features.user_kernel",
    "lazy_bars": "fbops.pipeline.lazy",
    "lazy_books": "fbops.pipeline.lazy",
    "lazy_features": "fbops.pipeline.lazy",
    "lazy_metrics": "fbops.pipeline.lazy",
    "open": "fbops.pipeline.api",
    "promote": "fbops.pipeline.regression.api",
    "resolve_trades": "fbops.engines.trades.resolve",
    "run": "fbops.pipeline.api",
    "strategy": "fbops.compiler.strategy",
}
_PUBLIC_MODULES = ("features", "flows", "policies")

__all__ = [
    "BUY",
    "SELL",
    "BackendError",
    "CompileError",
    "DataError",
    "FbopsError",
    "InputError",
    "RunError",
    "SpecError",
    "StrategyError",
    "__version__",
]


def __getattr__(name: str) -> Any:
    if name in _HOME_OF:
        return getattr(import_module(_HOME_OF[name]), name)
    if name in _PUBLIC_MODULES:
        return import_module(f"fbops.{name}")
    raise AttributeError(f"module 'fbops' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOME_OF, *_PUBLIC_MODULES})

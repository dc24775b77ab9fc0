"""Prefect flows. Each loads on first use, since importing Prefect takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fbops.flows.settings import set_defaults

if TYPE_CHECKING:
    from fbops.flows.backtesting import backtest
    from fbops.flows.ingesting import ingest
    from fbops.flows.regressing import regression

__all__ = ["backtest", "ingest", "regression"]

_HOME_OF = {"backtest": "backtesting", "ingest": "ingesting", "regression": "regressing"}

set_defaults()


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'fbops.flows' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)

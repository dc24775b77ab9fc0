"""Bars: read from files as vendors and platforms write them, or made from finer data."""

from fbops.data.bars.derive import derive_bars
from fbops.data.bars.read import inspect_bars, read_bars

__all__ = ["derive_bars", "inspect_bars", "read_bars"]

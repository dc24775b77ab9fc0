"""Seeded, made-up markets for the demo, tests and benchmarks. Every machine gets the same bits."""

from fbops.data.synthetic.bars import synthetic_bars
from fbops.data.synthetic.market import Market, synthetic_market

__all__ = ["Market", "synthetic_bars", "synthetic_market"]

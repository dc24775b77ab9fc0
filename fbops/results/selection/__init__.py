"""Choosing params on the past alone, and saying how much of the best result is luck."""

from fbops.results.selection.choose import select
from fbops.results.selection.outcome import Fold, Selection

__all__ = ["Fold", "Selection", "select"]

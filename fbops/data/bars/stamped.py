"""Bars as a file states them, before their length and the meaning of their times are settled."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

PRICES = ("open", "high", "low", "close")
Stamp = Literal["open", "close"]


@dataclass(frozen=True)
class Stamped:
    """Every row of one source, of all its instruments."""

    source: str
    format: str
    instruments: list[tuple[str, str]]
    """Symbol and venue."""
    owner: NDArray[np.integer]
    """Each row's place in `instruments`."""
    times: NDArray[np.int64]
    values: dict[str, NDArray[np.float64]]
    """The prices, `volume`, then any extra columns."""
    places: NDArray[np.int64]
    unit: str
    stamp: Stamp | None = None
    """Where the format settles it."""
    bar_ns: int | None = None
    closes: NDArray[np.int64] | None = None
    """Where the file gives both ends of a bar."""
    zone_assumed: bool = False
    dates_only: bool = False
    notes: list[str] = field(default_factory=list)

"""The built-in market maker."""

import math
from typing import Any

import fbops


@fbops.strategy(minimums={"size": 0, "max_position": 0})
def quote(
    ctx: Any,
    *,
    offset: int = 0,
    size: int = 1,
    max_position: int = 5,
    skew: float = 0.0,
    gain: float = 0.0,
    signal: str = "imbalance",
) -> None:
    """Quote `size` lots on each side, `offset` ticks behind the best price.

    Both prices move down by `skew` ticks for each lot held, and up by `gain` x `signal`.
    """
    shift = 0
    if skew != 0.0 or gain != 0.0:
        lean = -skew * ctx.position
        if gain != 0.0 and not math.isnan(ctx.features[signal]):
            lean += gain * ctx.features[signal]
        shift = round(lean)
    for side in (fbops.BUY, fbops.SELL):
        has_room = side * ctx.position + size <= max_position
        ctx.quote(side, ctx.best(side) - side * offset + shift, size if has_room else 0)

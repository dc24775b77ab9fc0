"""A market maker that stands aside when the market turns strange, and leans on walls.

guarded_quote.toml defines the features that it reads.
"""

import fbops


@fbops.strategy
def guarded_quote(ctx, *, limit: float = 0.5, reach: int = 4, max_position: int = 5):
    """Quote one lot a side while the recent anomaly score is at most `limit`.

    With a wall within `reach` ticks, quote one tick in front of it; with none, at the best price.
    """
    is_calm = not ctx.features.alarm > limit  # Also before the first score, which is NaN.
    for side in (fbops.BUY, fbops.SELL):
        wall = ctx.features.wall_bid_price if side == fbops.BUY else ctx.features.wall_ask_price
        price = ctx.best(side)
        # False with no wall (NaN), and once the market has gone through it.
        if 1 <= side * (price - wall) <= reach:
            price = round(wall) + side
        has_room = side * ctx.position < max_position
        ctx.quote(side, price, 1 if is_calm and has_room else 0)

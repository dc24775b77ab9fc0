"""`conviction`: trades a model's probabilities of a rise at several horizons."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from fbops.compiler.strategy import Strategy, strategy
from fbops.errors import SpecError
from fbops.strategies.horizons import trader
from fbops.strategies.horizons.kelly import starting_state


def conviction(
    *,
    horizons: Sequence[str],
    diagnostics: bool = False,
    kelly: Mapping[str, Any] | None = None,
    warm_start: str | PathLike[str] | None = None,
    warm_variant: int | None = None,
) -> Strategy:
    model = trader.Model(_names(horizons), diagnostics)
    records = starting_state(model.horizons, kelly, warm_start, warm_variant)
    everyone = 2 ** len(model.horizons) - 1

    @strategy(**trader.declare(model, records))
    def conviction(
        ctx: Any,
        *,
        threshold: float = trader.THRESHOLD,
        max_lots: int = trader.MAX_LOTS,
        band: int = 0,
        vol_target: float = 0.0,
        kelly_floor: float = trader.KELLY_FLOOR,
        weight_floor: float = trader.WEIGHT_FLOOR,
        stop: float = trader.STOP_TICKS,
        trail: float = trader.STOP_TICKS,
        decay: float = trader.DECAY,
    ) -> None:
        edges = trader.observe(ctx, model)
        opinion = trader.by_record(ctx.state, edges, everyone, weight_floor), everyone
        sizing = max_lots, band, vol_target, kelly_floor, weight_floor
        trader.trade(ctx, model, edges, opinion, (threshold, decay, stop, trail), sizing)

    return conviction


def _names(horizons: Any) -> tuple[str, ...]:
    names = (horizons,) if isinstance(horizons, str) else horizons
    listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if not listed or not 1 <= len(set(names)) == len(names) <= trader.MAX_HORIZONS:
        raise SpecError(
            f"options.horizons: must name 1 to {trader.MAX_HORIZONS} different signals or "
            f"features, not {horizons!r}"
        )
    return tuple(names)

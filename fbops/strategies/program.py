"""`program`: `conviction`, with the way that horizons combine given as data and swept."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from fbops.compiler.strategy import Strategy, strategy
from fbops.strategies.horizons import trader
from fbops.strategies.horizons.bytecode import assemble, interpret
from fbops.strategies.horizons.kelly import starting_state


def program(
    *,
    compositions: Mapping[str, Any] | Sequence[Any],
    diagnostics: bool = False,
    kelly: Mapping[str, Any] | None = None,
    warm_start: str | PathLike[str] | None = None,
    warm_variant: int | None = None,
) -> Strategy:
    code = assemble(compositions)
    model = trader.Model(code.horizons, diagnostics)
    records = starting_state(model.horizons, kelly, warm_start, warm_variant)

    @strategy(choices={"composition": list(code.spans)}, **trader.declare(model, records))
    def program(
        ctx: Any,
        *,
        composition: str,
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
        opinion = interpret(ctx, code, composition, edges, weight_floor)
        sizing = max_lots, band, vol_target, kelly_floor, weight_floor
        trader.trade(ctx, model, edges, opinion, (threshold, decay, stop, trail), sizing)

    return program

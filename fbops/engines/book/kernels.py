"""Specialises the replay kernel on what a spec uses, so that a strategy pays for nothing else."""

from collections.abc import Collection, Iterable, Mapping

from fbops.compiler.program import HEADER, Program
from fbops.engines.book.layout import ORDER_TYPES, WAITING_TYPES
from fbops.engines.book.scenarios import LOG, WATCHED_LIMITS
from fbops.runtime import Source

VARIANTS_PER_BLOCK = 32
"""A warp."""
_LARGE_STATE_BYTES = 128

_TYPES_SENT_BY = {
    **{name: (name,) for name in ORDER_TYPES},
    "quote": ("post_only", "cancel"),
    "target": ("market",),
    "cancel_all": ("cancel",),
}
_COST_VIEWS = ("entry_price", "open_profit", "realized")
_NO_STRATEGY = """\
namespace user {
struct Params { i64 unused; };
struct State { i64 unused; };
constexpr bool STATEFUL = false;
template <class Ctx> FB_FN void decide(Ctx&, const Params&, State&, const void*, i32&) {}
}
"""


def strategy_defines(program: Program | None) -> dict[str, int]:
    """With no program the orders come from a script, whose `SLOTS` grow as it needs them."""
    uses: Collection[str] = program.uses if program else (*ORDER_TYPES, "new_oco")
    sent = {name for used in uses for name in _TYPES_SENT_BY.get(used, ())}
    waits = any(name in uses for name in WAITING_TYPES)
    declared = max(program.orders, 1) if program else 16
    return {
        "VARIANTS_PER_BLOCK": VARIANTS_PER_BLOCK,
        # Blocks a multiprocessor: 16 leave a thread 128 registers, and 12 leave it 168.
        "MIN_BLOCKS": 12 if program and program.state_dtype.itemsize > _LARGE_STATE_BYTES else 16,
        "SCRIPT": program is None,
        "ORDER_TYPES": sum(1 << ORDER_TYPES.index(name) for name in sent),
        "OCO": "new_oco" in uses,
        "QUOTES": "quote" in uses,
        "SLOTS": ("quote" in uses) + waits * declared,
        "AVERAGE_COST": any(name in uses for name in _COST_VIEWS),
        "READS_POSITION": any(name in uses for name in ("position", "in_flight", *_COST_VIEWS)),
        "FEATURES": len(program.features + program.feature_params) if program else 0,
    }


def scenario_defines(queue_powers: Iterable[float], limits: Collection[str]) -> dict[str, int]:
    powers = set(queue_powers)
    return {
        "QUEUE_POWER": any(power > 0 for power in powers),
        "QUEUE_POWER_BITS": int(max(0, *powers)).bit_length(),
        "QUEUE_FRACTIONAL": any(power % 1 for power in powers),
        "QUEUE_LOG": LOG in powers,
        "RISK": not WATCHED_LIMITS.isdisjoint(limits),
    }


def replay_source(defines: Mapping[str, int], strategy_cpp: str | None) -> Source:
    return Source("book/replay.cu", defines, {HEADER: strategy_cpp or _NO_STRATEGY})

"""Compositions of horizons, flattened into instructions for a stack machine.

An entry of the stack is an edge with the set of horizons that went into it. There are no jumps: a
branch computes both sides and keeps one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from fbops.errors import SpecError, suggest
from fbops.strategies.horizons.trader import MAX_HORIZONS, by_record

MAX_COMPOSITIONS = 100_000
MAX_INSTRUCTIONS = 64
MAX_ALL_INSTRUCTIONS = 250_000
MAX_NESTING = 7
MAX_REGIMES = 8

LEAF, BY_RECORD, SCALE, ADD, MOST_CONFIDENT, BRANCH = range(6)

_KEYS = {
    "mean": ("mean",),
    "weighted": ("weighted", "weights"),
    "most_confident": ("most_confident",),
    "branch": ("branch", "cases", "at"),
}

Instruction = tuple[int, int, float]
"""The operation, a horizon or a set of them or a regime, and a weight or a boundary."""


class Bytecode(NamedTuple):
    horizons: tuple[str, ...]
    regimes: tuple[str, ...]
    spans: dict[str, tuple[int, int]]
    """Where each composition's instructions start and stop, by its name."""
    operations: list[tuple[int, int]]
    numbers: list[float]
    depth: int


def interpret(
    ctx: Any, code: Bytecode, composition: str, edges: Sequence[float], weight_floor: float
) -> tuple[float, int]:
    regimes = [ctx.features[name] for name in code.regimes]
    # The top comes first, so that no index into the stack is a run-time one.
    stack = ((0.0, 0),) * code.depth
    start, stop = code.spans[composition]
    for at in range(start, stop):
        (operation, argument), number = code.operations[at], code.numbers[at]
        if operation == LEAF:
            stack = ((edges[argument], 1 << argument), *stack[:-1])
        elif operation == BY_RECORD:
            stack = ((by_record(ctx.state, edges, argument, weight_floor), argument), *stack[:-1])
        elif operation == SCALE:
            stack = ((number * stack[0][0], stack[0][1] if number else 0), *stack[1:])
        else:
            second, first = stack[0], stack[1]
            if operation == ADD:
                first = first[0] + number * second[0], first[1] | (second[1] if number else 0)
            elif operation == MOST_CONFIDENT:
                first = second if abs(second[0]) > abs(first[0]) else first
            elif regimes:
                regime = regimes[argument]
                first = second if regime >= number else first if regime < number else (0.0, 0)
            stack = (first, *stack[2:], stack[-1])
    return stack[0]


def assemble(compositions: Any) -> Bytecode:
    """From a table of compositions by name, or a list of them, each named by its own formula."""
    if not isinstance(compositions, Mapping | list | tuple) or not compositions:
        raise SpecError("options.compositions: must be a table or a list of compositions")
    if len(compositions) > MAX_COMPOSITIONS:
        raise SpecError(f"options.compositions: there may be {MAX_COMPOSITIONS:,} at most")
    named = isinstance(compositions, Mapping)
    entries = compositions.items() if isinstance(compositions, Mapping) else enumerate(compositions)
    assembler, depth = _Assembler(), 2
    spans: dict[str, tuple[int, int]] = {}
    code: list[Instruction] = []
    for key, tree in entries:
        where, start = "options.compositions" + (f".{key}" if named else f"[{key}]"), len(code)
        for instruction in assembler.flatten(where, tree, 0):
            code.append(instruction)
            if len(code) - start > MAX_INSTRUCTIONS or len(code) > MAX_ALL_INSTRUCTIONS:
                raise SpecError(
                    f"{where}: too long; a composition may have {MAX_INSTRUCTIONS} instructions, "
                    f"and all together {MAX_ALL_INSTRUCTIONS:,}"
                )
        name = str(key) if named else formula(tree)
        if name in spans:
            raise SpecError(f"{where}: {name} is given twice")
        spans[name] = start, len(code)
        pushes = ((op <= BY_RECORD) - (op >= ADD) for op, _, _ in code[start:])
        depth = max(depth, *accumulate(pushes))
    operations, numbers = [each[:2] for each in code], [each[2] for each in code]
    horizons, regimes = tuple(assembler.horizons), tuple(assembler.regimes)
    return Bytecode(horizons, regimes, spans, operations, numbers, depth)


def formula(tree: Any) -> str:
    """A valid composition as text.

    >>> formula({"weighted": ["a", {"mean": ["b", "c"]}], "weights": [3, 1]})
    'weighted(3*a, 1*mean(b, c))'
    """
    if isinstance(tree, str):
        return tree
    kind = next(kind for kind in _KEYS if kind in tree)
    parts = [formula(part) for part in tree["cases" if kind == "branch" else kind]]
    if "weights" in tree:
        parts = [f"{weight}*{part}" for weight, part in zip(tree["weights"], parts, strict=True)]
    if kind == "branch":
        parts.insert(0, tree["branch"] + (f" at {list(tree['at'])}" if "at" in tree else ""))
    return f"{kind}({', '.join(parts)})"


class _Assembler:
    def __init__(self) -> None:
        self.horizons: list[str] = []
        self.regimes: list[str] = []

    def flatten(self, where: str, tree: Any, nesting: int) -> Iterator[Instruction]:
        if isinstance(tree, str):
            yield LEAF, _place(where, tree, self.horizons, MAX_HORIZONS, "horizons"), 0.0
            return
        kind = _kind(where, tree)
        if nesting == MAX_NESTING:
            raise SpecError(f"{where}: compositions nest {MAX_NESTING} deep at most")
        key = "cases" if kind == "branch" else kind
        parts, fewest = tree.get(key), 2 if kind == "branch" else 1
        if not isinstance(parts, list | tuple) or len(parts) < fewest:
            raise SpecError(f"{where}.{key}: must be a list of {fewest} or more compositions")
        if kind == "weighted" and "weights" not in tree:
            yield self._by_record(where, parts)
            return
        for k, join in enumerate(self._joins(where, tree, kind, len(parts))):
            yield from self.flatten(f"{where}.{key}[{k}]", parts[k], nesting + 1)
            yield from join

    def _by_record(self, where: str, parts: Sequence[Any]) -> Instruction:
        if not all(isinstance(part, str) for part in parts) or len(set(parts)) < len(parts):
            raise SpecError(
                f"{where}: give `weights`, or list different horizons to weigh by record"
            )
        places = [_place(where, part, self.horizons, MAX_HORIZONS, "horizons") for part in parts]
        return BY_RECORD, sum(1 << place for place in places), 0.0

    def _joins(
        self, where: str, tree: Mapping[str, Any], kind: str, count: int
    ) -> list[list[Instruction]]:
        """For each part, what joins it to those before."""
        if kind == "most_confident":
            return [[(MOST_CONFIDENT, 0, 0.0)] if k else [] for k in range(count)]
        if kind == "branch":
            if not isinstance(tree["branch"], str):
                raise SpecError(f"{where}.branch: must name the regime's signal or feature")
            regime = _place(where, tree["branch"], self.regimes, MAX_REGIMES, "regime columns")
            at = _numbers(
                f"{where}.at", tree.get("at", [k + 0.5 for k in range(count - 1)]), count - 1
            )
            if any(low >= high for low, high in pairwise(at)):
                raise SpecError(f"{where}.at: the boundaries must rise")
            return [[(BRANCH, regime, at[k - 1])] if k else [] for k in range(count)]
        weights = _numbers(f"{where}.weights", tree.get("weights", [1] * count), count)
        if min(weights) < 0 or not 0 < sum(weights) < math.inf:
            raise SpecError(f"{where}.weights: none may be negative, and one must be above 0")
        total = math.fsum(weights)
        return [[(ADD if k else SCALE, 0, weight / total)] for k, weight in enumerate(weights)]


def _kind(where: str, tree: Any) -> str:
    if not isinstance(tree, Mapping) or not tree:
        raise SpecError(f"{where}: must be a horizon's name, or a table with {' or '.join(_KEYS)}")
    kind = next((kind for kind in _KEYS if kind in tree), None)
    valid = tuple(_KEYS) if kind is None else _KEYS[kind]
    for key in tree:
        if key not in valid:
            raise SpecError(f"{where}.{key}: unknown key here; {suggest(str(key), valid)}")
    assert kind is not None
    return kind


def _numbers(where: str, given: Any, count: int) -> list[float]:
    fits = isinstance(given, list | tuple) and len(given) == count
    if not fits or not all(isinstance(x, int | float) and math.isfinite(x) for x in given):
        raise SpecError(f"{where}: must be a list of {count} finite numbers, not {given!r}")
    return [float(x) for x in given]


def _place(where: str, name: str, known: list[str], most: int, what: str) -> int:
    if name not in known:
        if len(known) == most:
            raise SpecError(f"{where}: all compositions together may use {most} {what} at most")
        known.append(name)
    return known.index(name)

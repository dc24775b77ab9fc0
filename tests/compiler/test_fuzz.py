"""Seeded random strategies. FBOPS_FUZZ_SEEDS sets how many batches to try."""

import ast
import copy
import os
import random
import warnings

import numpy as np
import pytest

from fbops.compiler.translate import translate
from fbops.errors import StrategyError
from tests.support.translated import API, ROW, Batch, define, run_in_python

SEEDS = range(int(os.environ.get("FBOPS_FUZZ_SEEDS", "1")))
HEAD = """\
TABLE = (3, 1, 4, 1, 5, 9, 2, 6)

def helper(ctx, u, v=2):
    ctx.state.count += 1
    if u > v:
        return u - v
    return v

@fbops.strategy(state={"count": 0, "level": 0.0, "ring": [0.0, 1.0, 2.0]})
def run(ctx):
    a, b, c, k, items = ctx.i, ctx.x, ctx.small, 1, [ctx.j, ctx.y, 2]
"""
TAIL = """\
    for value in (a, b, c, *items, ctx.state.level, ctx.state.count):
        ctx.put_float(value)
"""
LEAVES = "a b c k ctx.j ctx.y ctx.small ctx.state.level ctx.state.count 0 1 -2 3 0.5 -1.5 True"
FORMS = [
    *(f"({{}} {op} {{}})" for op in ["+", "-", "*", "+", "-", "/", "//", "%", "<", ">=", "=="]),
    "({} and {})", "({} or {})", "(not {})", "(-{})", "({} if {} else {})", "({} < {} <= {})",
    "min({}, {})", "max({}, {}, {})", "abs({})", "round({})", "int({})", "math.floor({})",
    "helper(ctx, {})", "helper(ctx, {}, v={})", "items[int({}) % 3 - 1]",
    "ctx.state.ring[round({}) % 3]", "TABLE[int({}) % 8 + (ctx.j > 7)]",
]  # fmt: skip
TARGETS = "a b c a b c ctx.state.level items[ctx.small%3] ctx.state.ring[k%3]"
LOOPS = ["for k in (1, -1):", "for k in range(ctx.small):", "for k in range(ctx.j % 4, 0, -1):"]


def expression(dice, depth=2):
    if depth == 0 or dice.random() < 0.2:
        return dice.choice(LEAVES.split())
    form = dice.choice(FORMS)
    return form.format(*(expression(dice, depth - 1) for _ in range(form.count("{}"))))


def block(dice, depth, in_loop=False):
    for _ in range(dice.randint(1, 3) + (depth == 1) * 2):
        kind, pad = dice.random(), "    " * depth
        if kind < 0.2 and depth < 4:
            for heading in (f"if {expression(dice)}:", "else:")[: dice.randint(1, 2)]:
                yield pad + heading
                yield from block(dice, depth + 1, in_loop)
        elif kind < 0.35 and depth < 3:
            yield pad + dice.choice(LOOPS)
            yield from block(dice, depth + 1, in_loop=True)
        elif kind < 0.45:
            leave = dice.choice(["break", "continue"] * 2 * in_loop + ["return"])
            yield f"{pad}if {expression(dice, 1)} > 2: {leave}"
        elif kind < 0.55:
            yield f"{pad}a, b, c = c, a, {expression(dice)}"
        else:
            operator = dice.choice(["=", "=", "+=", "-="])
            yield f"{pad}{dice.choice(TARGETS.split())} {operator} {expression(dice)}"


def random_source(dice):
    return HEAD + "".join(f"{line}\n" for line in block(dice, 1)) + TAIL


@pytest.mark.parametrize("seed", SEEDS)
def test_random_strategies_behave_as_python(device, seed):
    dice, numbers = random.Random(seed), np.random.default_rng(seed)
    batch = Batch(define(random_source(dice)) for _ in range(40))
    rows = np.zeros(60, ROW)
    rows["i"], rows["j"] = numbers.integers(-9, 10, (2, len(rows)))
    rows["x"], rows["y"] = numbers.normal(0, 3, (2, len(rows))).round(1)
    rows["small"] = numbers.integers(-3, 4, len(rows))
    finished = 0
    for k, strategy in enumerate(batch.strategies):
        pairs = zip(batch.run(k, rows, device)[0], run_in_python(strategy, rows)[0], strict=True)
        for (words, fault), (wanted, error) in pairs:
            if fault and "fit in 64 bits" in fault and error is None:
                break  # Python's ints go on, so the two states part here.
            assert (words, fault is None) == (wanted, error is None), (strategy.source.text, fault)
            finished += bool(words)
    assert finished > 500


SPLINTERS = [
    "None", "'text'", "b''", "...", "1j", "()", "[]", "[[]]", "{}", "{1}", "ctx", "ctx.state",
    "ctx.features", "ctx.state.ring", "ctx.put_int", "items", "items.append", "TABLE", "math", "np",
    "helper", "run", "range", "range(ctx.i)", "range(10**18)", "zip()", "(v for v in items)",
    "lambda: a", "10**400", "2**63", "1e999", "(yield)", "(a := items)", "TABLE[::-1]",
    "np.ones((2, 2))", "np.pi", "ctx.send(a)", "items[1:]", "-(2**63)", "sum", "print",
    "(a, (b, c))",
]  # fmt: skip


def mangle(dice, text):
    """Put odd expressions, or others of its own, in the place of a few in the strategy."""
    tree = ast.parse(text)
    nodes = [
        node
        for statement in tree.body[-1].body
        for node in ast.walk(statement)
        if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store)
    ]
    chosen = set(dice.sample(nodes, dice.randint(1, 2)))

    class Mangler(ast.NodeTransformer):
        def visit(self, node):
            if node not in chosen:
                return self.generic_visit(node)
            if dice.random() < 0.3:
                return copy.deepcopy(dice.choice(nodes))
            return ast.parse(dice.choice(SPLINTERS), mode="eval").body

    return ast.unparse(Mangler().visit(tree))


@pytest.mark.parametrize("seed", SEEDS)
def test_mangled_strategies_compile_or_get_one_message(cpu, seed):
    dice, accepted, refused = random.Random(seed), [], 0
    for _ in range(250):
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                strategy = define(mangle(dice, random_source(dice)))
        except SyntaxError:
            continue
        try:
            translate(strategy, API)
            accepted.append(strategy)
        except StrategyError as error:
            assert str(error).startswith(f"{strategy.source.name}, line ")
            refused += 1
    assert refused > 100
    assert len(accepted) > 15
    cpu.load(Batch(accepted[:25]).source)

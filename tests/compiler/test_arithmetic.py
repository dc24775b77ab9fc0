"""Every operator against Python itself, on the values where C++ and Python part ways."""

import itertools
import math

import numpy as np
import pytest

from tests.support.kernels import assert_compiles_for_gpu
from tests.support.translated import ROW, Batch, assert_same_as_python, define, run_in_python

INTS = [0, 1, -1, 2, -3, 7, 63, 64, 2**31, 2**53 + 1, -(2**53) - 1, 3037000500, 2**63 - 1, -(2**63)]
FLOATS = [
    0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.5, 0.1, 2.675, 7.0, 5e-324, 1e308, 2.0**53, 2.0**63,
    -(2.0**63), math.inf, -math.inf, math.nan,
]  # fmt: skip

# `m` and `n` are ints on some rows and floats on the others.
INT_RESULTS = [
    "i + j", "i - j", "i * j", "i // j", "i % j", "-i", "+i", "~i", "abs(i)", "i + 7", "i - 7",
    "7 - i", "-7 - i", "i * 3", "-3 * i", "i * -1", "i * 0", "i // 4", "i % 4", "i // -4", "i % -4",
    "i // 7", "i % 7", "i // -1", "7 // i", "7 % i", "i // 0", "1 // 0", "i & j", "i | j", "i ^ j",
    "i & 255", "i >> (j % 80)", "i << (j % 80)", "1 << s", "i ** 2", "i ** (j % 70)", "s ** 3",
    "min(i, j)", "max(i, j, 3)", "min(max(i, -5), 5) * 1000", "round(x)", "int(x)", "round(i)",
    "math.floor(x)", "math.ceil(x)", "math.trunc(x)", "round(m)", "int(m)", "round(i, 2)",
    "i < x", "i <= x", "i == x", "x != i", "x < i", "x >= i", "x < y", "x == y", "i < 0.5",
    "i >= 9007199254740992.0", "x > 9007199254740993", "m < n", "m == n", "m > j", "y <= m",
    "i < j <= 7", "0 < x < y", "s < 4", "s > 3", "s == 9", "s != 0", "not x", "not i", "not m",
    "bool(x)", "i and j", "i or j", "(i < j) + (x < y)", "-(i < j)", "(i < j) & (x < y)",
    "i in (1, 2, 7)", "x not in (0.5, 1)", "math.isnan(x)", "math.isinf(x)", "math.isfinite(x)",
    "j != 0 and i % j > 1", "all(v > 0 for v in (i, x))", "any(7 // v for v in (7, i))",
    "i in {1, j}", "sum(divmod(i, 9))",
]  # fmt: skip
FLOAT_RESULTS = [
    "x + y", "x - y", "x * y", "x / y", "x // y", "x % y", "-x", "abs(x)", "i / j", "s / 3",
    "i / x", "x * i", "x // i", "i % x", "x / 0", "x ** 2", "float(i)", "min(x, y)", "max(x, y)",
    "max(0, x)", "-max(0, x)", "min(1, max(-1, x)) * -1", "x or y", "x and i", "x if i > j else j",
    "m / n", "m // n", "m % n", "m * s if -9 < m < 9 else 0", "m + x", "-m if m > -9 else 0",
    "round(x, 2)", "round(x, 0)", "round(x, 9)", "round(m, 1)", "math.sqrt(x)", "math.fabs(i)",
    "math.copysign(x, y)", "2 ** s", "float('inf') * x", "sum([s, x, 1])",
]  # fmt: skip
CLOSE_RESULTS = [
    "math.exp(x)", "math.log(x)", "math.log1p(x)", "math.log(i)", "math.tanh(x)", "x ** y",
    "pow(x, s)", "math.pow(i, s)",
]  # fmt: skip


def strategy_of(expression, put):
    return define(f"""
        @fbops.strategy
        def run(ctx):
            i, j, x, y, s = ctx.i, ctx.j, ctx.x, ctx.y, ctx.small
            m, n = (i if s > 0 else x), (j if s % 2 else y)
            ctx.{put}({expression})
    """)


EXPRESSIONS = INT_RESULTS + FLOAT_RESULTS + CLOSE_RESULTS


@pytest.fixture(scope="module")
def batch():
    return Batch(
        strategy_of(each, "put_int" if each in INT_RESULTS else "put_float") for each in EXPRESSIONS
    )


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(1)

    def pick(values):
        return values[random.integers(len(values))]

    def any_int():
        return int(random.integers(-(2**63), 2**63)) >> int(random.integers(64))

    def any_float():
        return round(random.normal() * 10.0 ** random.integers(-3, 20), random.integers(1, 12))

    pairs = itertools.product
    chosen = [(i, j, pick(FLOATS), pick(FLOATS)) for i, j in pairs(INTS, INTS)]
    chosen += [(pick(INTS), pick(INTS), x, y) for x, y in pairs(FLOATS, FLOATS)]
    chosen += [(i, pick(INTS), x, pick(FLOATS)) for i, x in pairs(INTS, FLOATS)]
    chosen += [(any_int(), any_int(), any_float(), any_float()) for _ in range(400)]
    return np.array([(*row, random.integers(-3, 4)) for row in chosen], ROW)


@pytest.mark.parametrize("expression", INT_RESULTS + FLOAT_RESULTS)
def test_gives_the_bits_that_python_gives(batch, rows, device, expression):
    assert_same_as_python(batch, EXPRESSIONS.index(expression), rows, device)


@pytest.mark.parametrize("expression", CLOSE_RESULTS)
def test_is_close_to_the_math_library(batch, rows, cpu, expression):
    k = EXPRESSIONS.index(expression)
    outcomes, _ = batch.run(k, rows, cpu)
    expected, _ = run_in_python(batch.strategies[k], rows)
    for row, (words, fault), (wanted, error) in zip(rows, outcomes, expected, strict=True):
        assert (fault is None) == (error is None), (row, fault, error)
        got, want = (np.array(each, "i8").view("f8") for each in (words, wanted))
        assert got == pytest.approx(want, rel=1e-12, abs=1e-300, nan_ok=True), row


@pytest.mark.gpu
def test_gpu_bits_and_faults_equal_the_cpus(batch, rows, cpu, gpu):
    for k, expression in enumerate(EXPRESSIONS):
        assert batch.run(k, rows, gpu)[0] == batch.run(k, rows, cpu)[0], expression


@pytest.mark.nvrtc
def test_compiles_for_the_gpu(batch):
    assert_compiles_for_gpu(batch.source)

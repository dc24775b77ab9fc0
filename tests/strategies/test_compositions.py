"""`program`: compositions as bytecode, against the trees that they came from."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from fbops.errors import SpecError
from fbops.strategies.horizons.bytecode import assemble, formula, interpret
from tests.support.horizons import HORIZONS, market, on_market

KELLY = dict(zip(HORIZONS, [0.0, 0.3, 0.1], strict=True))


def random_tree(dice, depth=3):
    kind = dice.choice(["mean", "weighted", "record", "most_confident", "branch", "leaf"])
    if depth == 0 or kind == "leaf":
        return dice.choice(HORIZONS)
    if kind == "record":
        return {"weighted": dice.sample(HORIZONS, dice.randint(1, 3))}
    parts = [random_tree(dice, depth - 1) for _ in range(dice.randint(2, 3))]
    if kind == "branch":
        at = {"at": [-0.5, 1.0][: len(parts) - 1]} if dice.random() < 0.5 else {}
        return {"branch": "regime", "cases": parts, **at}
    if kind == "weighted":
        return {"weighted": parts, "weights": dice.sample([0, 1, 2.5, 7], len(parts))}
    return {kind: parts}


def random_trees(count):
    dice = random.Random(0)
    return list(
        {formula(tree): tree for tree in (random_tree(dice) for _ in range(count))}.values()
    )


def evaluate(tree, edges, regime):
    """The tree's edge, and the horizons that went into it."""
    if isinstance(tree, str):
        return edges[tree], {tree}
    if "branch" in tree:
        at = tree.get("at", np.arange(len(tree["cases"]) - 1) + 0.5)
        case = tree["cases"][np.searchsorted(at, regime, side="right")]
        return (0.0, set()) if math.isnan(regime) else evaluate(case, edges, regime)
    kind, names = next(iter(tree.items()))
    parts = [evaluate(part, edges, regime) for part in names]
    if kind == "most_confident":
        return max(parts, key=lambda part: abs(part[0]))
    weights = [1] * len(parts) if kind == "mean" else tree.get("weights")
    weights = weights or [max(0.05, KELLY[name]) for name in names]
    used = set().union(*(part[1] for part, weight in zip(parts, weights, strict=True) if weight))
    return np.average([part[0] for part in parts], weights=weights), used


@pytest.mark.parametrize("regime", [-1.0, 0.0, 1.0, 2.0, math.nan])
def test_bytecode_gives_what_its_tree_gives(regime):
    trees = random_trees(300)
    code, edges = assemble(trees), dict(zip(HORIZONS, [0.53, -0.71, 0.12], strict=True))
    state = SimpleNamespace(kelly=[KELLY[name] for name in code.horizons])
    ctx = SimpleNamespace(state=state, features={"regime": regime})
    for tree in trees:
        value, among = interpret(ctx, code, formula(tree), [edges[h] for h in code.horizons], 0.05)
        wanted, used = evaluate(tree, edges, regime)
        assert value == pytest.approx(wanted), tree
        # Parts that tie but for rounding may go either way.
        if "most_confident" not in formula(tree)[1:] and "most_confident" not in tree:
            assert {name for h, name in enumerate(code.horizons) if among >> h & 1} == used


def with_regimes(compositions, **params):
    signals = market(1, 4000).signals().to_pandas()
    signals["regime"] = np.array([0, 1, 2, np.nan])[np.arange(len(signals)) // 100 % 4]
    params = {"threshold": 0.1, "max_lots": 20, **params}
    return on_market("program", {"compositions": compositions}, params, signals=signals)


@pytest.fixture(scope="module")
def many():
    first = {"weighted": HORIZONS}
    return with_regimes([first, *(tree for tree in random_trees(2000) if tree != first)])


def test_a_thousand_compositions_share_the_launches_of_one(many, cpu):
    with cpu.counting() as all_of_them:
        metrics = many.metrics()
    variants, many.variants = many.variants, many.variants.slice(7, 1)
    with cpu.counting() as one:
        alone = many.metrics()
    many.variants = variants
    assert metrics.num_rows > 1000
    assert len(set(metrics["pnl"].to_pylist())) > 100
    assert metrics["error"].null_count == metrics.num_rows
    assert alone.equals(metrics.slice(7, 1))
    assert all_of_them.launches == one.launches
    assert many.variants["composition"][0].as_py() == "weighted(p_1s, p_5s, p_30s)"


def test_weighting_by_record_is_the_conviction_strategy(many):
    plain = on_market("conviction", {"horizons": HORIZONS}, many.job.spec.params)
    assert plain.replay(0)["fills"].equals(many.replay(0)["fills"])


def test_the_kernel_fills_as_the_python_does(many):
    names = many.variants["composition"].to_pylist()
    kinds = ("branch", "mean", "most_confident", "*", "weighted(p")
    variant = next(k for k, name in enumerate(names) if all(kind in name for kind in kinds))
    fills = many.replay(variant)["fills"]
    assert fills.num_rows > 50
    assert many.replay(variant, step=True)["fills"].equals(fills)


@pytest.mark.gpu
def test_gpu_bits_equal_cpu_bits(many, gpu):
    assert many.tables(gpu) == many.tables()


def test_compositions_can_be_named_and_chosen():
    named = {"fast": "p_1s", "slow": "p_30s", "both": {"mean": ["p_1s", "p_30s"]}}
    assert with_regimes(named).variants["composition"].to_pylist() == list(named)
    assert with_regimes(named, composition="slow").variants["composition"].to_pylist() == ["slow"]
    with pytest.raises(SpecError, match="did you mean 'slow'"):
        with_regimes(named, composition="slw")


def nested(depth):
    return {"mean": [nested(depth - 1)]} if depth else "a"


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (3, "must be a horizon's name"),
        ({"maen": ["a"]}, r"maen: unknown key here; did you mean 'mean'"),
        ({"mean": ["a"], "weights": [1]}, "weights: unknown key here"),
        ({"mean": []}, "1 or more compositions"),
        ({"mean": ["a", {"most_confident": "b"}]}, r"x\.mean\[1\]\.most_confident: must be a list"),
        ({"weighted": ["a", "b"], "weights": [1]}, "a list of 2 finite numbers"),
        ({"weighted": ["a", "b"], "weights": [1, -1]}, "none may be negative"),
        ({"weighted": ["a", {"maen": 1}], "weights": [1, 0]}, "did you mean 'mean'"),
        ({"weighted": ["a", {"mean": ["b"]}]}, "give `weights`"),
        ({"branch": "r", "cases": ["a"]}, "2 or more compositions"),
        ({"branch": "r", "cases": list("abc"), "at": [1, 1]}, "must rise"),
        ({"mean": list("abcdefghi")}, "8 horizons at most"),
        ({"mean": ["a"] * 33}, "may have 64 instructions"),
        (nested(8), "nest 7 deep at most"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_composition_is_refused_with_its_place(tree, message):
    with pytest.raises(SpecError, match=message) as refused:
        assemble({"x": tree})
    assert str(refused.value).startswith("options.compositions.x")

"""The detector as an entry of `[features]`, and runs that carry on from each other."""

import shutil

import numpy as np
import pandas as pd
import pytest

import fbops
from fbops import DataError, SpecError
from fbops.data.model import NEVER, Chunk
from fbops.data.synthetic import synthetic_market
from fbops.features import AnomalyDetector, anomaly_score
from fbops.features.plan import FeaturePlan
from fbops.pipeline.progress import Progress
from tests.support.anomaly import SMALL, noisy_cycle
from tests.support.features import (
    MINUTE,
    START,
    all_variants,
    assert_same_bits,
    compute,
    make_bars,
    make_book,
    make_plan,
    make_spec,
    make_window,
    run_plan,
)
from tests.support.runs import assert_incomplete, assert_same_results, run_with

ENTRY = {"kind": "anomaly", **SMALL}
VALUES = noisy_cycle(450)
DAYS = [
    make_bars(values, start=START + 24 * 60 * MINUTE * day)
    for day, values in enumerate(np.split(VALUES, 3))
]


def night(folder, bars, device=None, symbol="X", **options):
    plan = make_plan("bars", {"a": {**ENTRY, "state": str(folder), **options}})
    return run_plan(plan, [bars], ["a"], 40, device, [symbol])[0]["a"][0]


def test_on_a_book_it_steps_once_a_second_on_what_came_before():
    spreads = np.random.default_rng(0).integers(1, 6, 300)
    rows = [(k / 3, [(400, 1)], [(400 + spread, 1)]) for k, spread in enumerate(spreads)]
    found = compute({"a": {**ENTRY, "source": "spread"}}, make_book(rows))
    expected = AnomalyDetector(**SMALL).update(spreads[2::3])
    for name, values in zip(("a", "a_raw", "a_likelihood", "a_novelty"), expected, strict=True):
        assert_same_bits(found[name], np.repeat([np.nan, *values[:-1]], 3))


def test_each_value_of_a_swept_source_gets_a_detector_of_its_own(device):
    features = {"lag": {"period": [1, 5]}, "a": {**ENTRY, "source": "lag", "period": "1h"}}
    results = run_plan(make_plan("bars", features), DAYS, rows=30, device=device)
    for found, bars in zip(results, DAYS, strict=True):
        expected = anomaly_score(found["lag"].T, bars["ts_close"], **SMALL, period="1h")
        assert_same_bits(found["a"], expected.T)


def test_each_night_carries_on_from_the_one_before(device, tmp_path):
    scores = [night(tmp_path, bars, device) for bars in DAYS]
    assert_same_bits(np.concatenate(scores), anomaly_score(VALUES, **SMALL))
    newest = max(tmp_path.glob("X_close-*/*.zip"))
    assert_same_bits(
        AnomalyDetector.load(newest).update(VALUES[:50]).score,
        anomaly_score(np.r_[VALUES, VALUES[:50]], **SMALL)[450:],
    )


def test_the_folder_may_be_on_s3(s3_bucket):
    scores = [night(f"{s3_bucket}/detectors", bars) for bars in DAYS]
    assert_same_bits(np.concatenate(scores), anomaly_score(VALUES, **SMALL))


def test_a_day_that_is_run_again_starts_from_no_state_that_saw_it(tmp_path):
    spec = make_spec({"a": {**ENTRY, "state": str(tmp_path)}})
    night(tmp_path, DAYS[0])
    before, scores = FeaturePlan.from_spec(spec, "bars"), night(tmp_path, DAYS[1])
    night(tmp_path, DAYS[2])
    after, windows = FeaturePlan.from_spec(spec, "bars"), list(map(make_window, DAYS))
    assert_same_bits(night(tmp_path, DAYS[1]), scores)
    assert after.identity() == before.identity()
    same = [after.side_input_digest(w) == before.side_input_digest(w) for w in windows]
    assert same == [True, True, False]


def test_warm_up_rows_that_the_state_has_seen_are_not_learned_twice(cpu, tmp_path):
    expected = np.concatenate([night(tmp_path, bars) for bars in DAYS[:2]])
    plan = make_plan("bars", {"a": {**ENTRY, "state": str(tmp_path), "save": False}})
    bars = {name: np.r_[DAYS[0][name][-30:], DAYS[1][name]] for name in DAYS[0]}
    stream = plan.bind(["a"], all_variants(plan)).start([make_window(bars, warmup=30)], [None], cpu)
    found = stream.advance(Chunk(bars, np.array([0, 180]), np.array([-30]), np.array([NEVER])))
    assert_same_bits(found[0, 30:], expected[150:])


def test_a_window_with_no_step_past_its_warm_up_saves_nothing(cpu, tmp_path):
    plan = make_plan("book", {"a": {**ENTRY, "state": str(tmp_path)}})
    book = make_book([(second, [(400, 1)], [(401, 1)]) for second in (0, 1.2, 2.2, 2.4)])
    instrument = make_spec().instrument
    stream = plan.bind(["a"], all_variants(plan)).start(
        [make_window(book, "X", 3)], [instrument], cpu
    )
    found = stream.advance(Chunk(book, np.array([0, 4]), np.array([-3]), np.array([NEVER])))
    assert found[0, -1] == 0 and not list(tmp_path.iterdir())


def test_symbols_and_settings_share_a_folder_but_no_state(tmp_path):
    folder = tmp_path / "state"
    night(folder, DAYS[0])
    assert_same_bits(night(folder, DAYS[1], symbol="../X"), anomaly_score(VALUES[150:300], **SMALL))
    assert_same_bits(
        night(folder, DAYS[1], seed=1), anomaly_score(VALUES[150:300], **SMALL, seed=1)
    )
    assert len(list(folder.glob("*/*.zip"))) == len(list(tmp_path.rglob("*.zip"))) == 3


def test_a_state_can_be_used_without_learning_or_saving(tmp_path):
    night(tmp_path, DAYS[0])
    (tmp_path / "notes.txt").write_text("Other files do no harm.")
    (file,) = tmp_path.rglob("*.zip")
    for options in ({"learn": False}, {"save": False}):
        expected = AnomalyDetector.load(file).update(VALUES[150:300], learn="save" in options)
        assert_same_bits(night(tmp_path, DAYS[1], **options), expected.score)
    assert list(tmp_path.rglob("*.zip")) == [file]
    with pytest.raises(DataError, match="holds no detector for Y"):
        night(tmp_path, DAYS[1], symbol="Y", save=False)


def test_a_state_that_changed_since_the_plan_is_refused(tmp_path):
    night(tmp_path, DAYS[0])
    plan = make_plan("bars", {"a": {**ENTRY, "state": str(tmp_path)}})
    night(tmp_path, DAYS[0] | {"close": -VALUES[:150]})
    with pytest.raises(DataError, match="has changed since the run was planned"):
        run_plan(plan, [DAYS[1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learn": False}, "features.a: with learn = false it needs a state folder"),
        ({"state": "absent", "save": False}, "absent: holds no saved detector"),
        ({"state": __file__}, "state names a folder, and this is a file"),
        ({"state": "absent", "source": "lag"}, "features.a: with a state folder, its source"),
        ({"cells": 99}, "features.a.cells: "),
        ({"matching": 5}, r"features.a: matching \(5\) may not be more than activation \(4\)"),
    ],
)
def test_a_bad_entry_is_named(options, message):
    with pytest.raises((SpecError, DataError), match=message):
        make_plan("bars", {"lag": {"period": [1, 2]}, "a": ENTRY | options})


@fbops.strategy
def calm_quote(ctx, *, limit: float = 0.3):
    for side in (fbops.BUY, fbops.SELL):
        ctx.quote(side, ctx.best(side), 1 if ctx.features.stress < limit else 0)


def test_nightly_runs_of_one_spec_carry_on_resume_and_replay(tmp_path):
    market = synthetic_market(sessions=2, rows=3000).write(tmp_path / "data")
    stress = {**ENTRY, "source": "imbalance", "state": str(tmp_path / "state")}

    def run(day, out):
        data = {"paths": sorted(map(str, (tmp_path / "data").glob("*mbp*")))[day : day + 1]}
        spec = market | {"data": data, "strategy": calm_quote, "features": {"stress": stress}}
        return fbops.run(spec, tmp_path / out, backend="cpu", progress=False)

    fresh = run(1, "fresh").metrics()
    shutil.rmtree(tmp_path / "state")
    run(0, "monday")
    carried_on = run(1, "tuesday")
    assert len(list((tmp_path / "state").rglob("*.zip"))) == 2
    assert carried_on.metrics()["pnl"].item() != fresh["pnl"].item()
    pd.testing.assert_frame_equal(run(1, "tuesday").metrics(), carried_on.metrics())
    fills = fbops.open(tmp_path / "tuesday").replay(variant=0).fills
    assert len(fills) == carried_on.metrics()["fills"].item() > 0


class StopsAfter(Progress):
    def __init__(self, tasks):
        super().__init__()
        self.left = tasks

    def advance(self, work):
        self.left -= bool(work)
        if not self.left:
            raise KeyboardInterrupt


@pytest.fixture
def week(tmp_path):
    """Runs the days from `first` to `stop`, with a folder of detectors."""
    market = synthetic_market(sessions=5, rows=1500).write(tmp_path / "data")
    files = sorted(map(str, (tmp_path / "data").glob("*mbp*")))

    def run(first, stop, out, state="state", progress=None, **settings):
        stress = {**ENTRY, "source": "imbalance", "state": str(tmp_path / state)}
        own = {"strategy": calm_quote, "features": {"stress": stress}, "params": {}}
        spec = market | own | {"data": {"paths": files[first:stop]}}
        return run_with(spec, tmp_path / out, progress, workers=1, **settings)

    return run


def states(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.zip")}


@pytest.mark.parametrize("tasks", [1, 2, 3])
def test_a_run_that_stops_resumes_to_the_clean_results_and_state(week, tmp_path, tasks):
    week(0, 1, "monday")
    shutil.copytree(tmp_path / "state", tmp_path / "clean-state")
    clean = week(1, 4, "clean", "clean-state")
    with pytest.raises(KeyboardInterrupt):
        week(1, 4, "cut", progress=StopsAfter(tasks), task_backtests=1, chunk_rows=300)
    assert_incomplete(tmp_path / "cut", "interrupted")
    assert_same_results(week(1, 4, "cut", chunk_rows=700), clean)
    assert states(tmp_path / "state") == states(tmp_path / "clean-state")
    assert len(states(tmp_path / "state")) == 2


def test_a_run_of_several_days_gives_the_same_again_and_as_its_data_grows(week, tmp_path):
    first = week(0, 3, "first")
    assert_same_results(week(0, 3, "first"), first)
    assert_same_results(week(0, 3, "again"), first)
    grown = week(0, 4, "grown", reuse=tmp_path / "first")
    assert grown.manifest["attempts"][0]["reused_backtests"] == len(first.metrics())
    assert_same_results(week(0, 4, "grown again"), grown)
    assert not grown.metrics().equals(week(0, 4, "from nothing", "empty").metrics())


def test_a_replay_writes_no_state(week, tmp_path):
    run = week(0, 2, "run")
    shutil.rmtree(tmp_path / "state")
    assert len(run.replay(variant=0).fills) == run.metrics().query("variant == 0").fills.sum() > 0
    assert not (tmp_path / "state").exists()

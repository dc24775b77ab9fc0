"""Depth maps against a plain loop, and the depth features against SciPy's filters of the map."""

import numpy as np
import pytest
from scipy import ndimage

from fbops import DataError, SpecError, features
from fbops.data.synthetic import synthetic_bars
from fbops.features.depth import maps
from tests.support.depth import as_frame
from tests.support.features import (
    SECOND,
    START,
    TICK,
    compute,
    make_book,
    make_plan,
    random_book_rows,
    run_plan,
)

ROWS = random_book_rows(600, 3, faults=0.02)
QUIET = [(0.5, [(400, 5), (399, 7)], [(401, 2), (404, 3)]), (2, [(-3, 1)], [(2, 6)])]


def cells(found, image):
    """Each step's sizes by price in ticks."""
    return [{round(found.prices[k] / TICK): row[k] for k in np.flatnonzero(row)} for row in image]


def is_crossed(row):
    return bool(row[1]) and row[1][0][0] >= row[2][0][0]


@pytest.fixture(scope="module")
def whole():
    return features.depth_map(as_frame(ROWS), TICK)


def test_each_step_shows_the_last_sound_book_before_it(whole):
    times = whole.times.astype(np.int64)
    assert times[0] == START + SECOND * (int(ROWS[0][0]) + 1)
    assert set(np.diff(times)) == {SECOND}
    assert times[-2] <= START + round(ROWS[-1][0] * SECOND) < times[-1]
    sound = [row for row in ROWS if not is_crossed(row)]
    assert len(sound) < len(ROWS)
    books = [[r for r in sound if START + round(r[0] * SECOND) < time][-1] for time in times]
    assert cells(whole, whole.bids) == [dict(book[1]) for book in books]
    assert cells(whole, whole.asks) == [dict(book[2]) for book in books]
    assert whole.size[:, 0].any()
    assert whole.size[:, -1].any()


def test_neither_chunks_nor_the_future_change_the_map(whole, monkeypatch):
    monkeypatch.setattr(maps, "CHUNK_ROWS", 7)
    early = features.depth_map(as_frame(ROWS[:300]), TICK, prices=whole.prices[[0, -1]])
    np.testing.assert_array_equal(early.size[:-1], whole.size[: len(early.times) - 1])


def test_a_wider_tick_adds_bids_downwards_and_asks_upwards_also_below_zero():
    found = features.depth_map(as_frame(QUIET), 1.0)
    assert cells(found, found.bids) == [{400: 5, 396: 7}] * 2 + [{-4: 1}]
    assert cells(found, found.asks) == [{404: 5}] * 2 + [{4: 6}]


def test_prices_crop_the_map():
    found = features.depth_map(as_frame(QUIET), TICK, "2s", prices=(100, 100.5))
    assert found.prices.tolist() == [100, 100.25, 100.5]
    assert found.size.tolist() == [[5, 2, 0], [0, 0, 0]]


def test_a_book_that_starts_crossed_starts_empty():
    found = features.depth_map(as_frame([(0, [(5, 1)], [(5, 1)]), (1, [], [(6, 2)])]), TICK)
    assert found.size.tolist() == [[0], [2]]


def test_the_real_hour(real_data):
    found = features.depth_map(real_data / "parity/esh4.mbp-10.csv.zst", 0.25, "10s")
    assert len(found.times) == 360
    assert ((found.bids > 0).sum(axis=1) == 10).all()
    assert not (found.bids * found.asks).any()


def test_bars_have_no_depth_map():
    with pytest.raises(DataError, match="holds bars, and a depth map needs a book"):
        features.depth_map(synthetic_bars(50), TICK)


def test_of_several_books_one_must_be_chosen():
    frame = as_frame(QUIET).assign(symbol=["A", "B"])
    with pytest.raises(DataError, match=r"holds 2 books \(A, B\); choose one"):
        features.depth_map(frame, TICK)
    assert features.depth_map(frame, TICK, symbols="B").size.sum() == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"every": 1}, "every: the duration 1 has no unit"),
        ({"every": "0s"}, "every: must be longer than zero"),
        ({"every": "1ns"}, "needs [0-9,]+ GB.*give a longer `every`"),
        ({"tick": 1e-9, "prices": (0, 1e6)}, "a wider `tick`"),
        ({"tick": 0}, "tick"),
        ({"tick": None}, "tick must be"),
        ({"prices": (3, 2)}, r"prices must be \(lowest, highest\)"),
        ({"prices": 3}, r"prices must be \(lowest, highest\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SpecError, match=message):
        features.depth_map(as_frame(QUIET), **{"tick": TICK, **arguments})


@pytest.mark.gpu
def test_the_gpu_paints_the_same_map_from_a_cudf_frame(whole, gpu):
    import cudf

    found = features.depth_map(cudf.from_pandas(as_frame(ROWS)), TICK)
    assert isinstance(found.bids, gpu.xp.ndarray)
    np.testing.assert_array_equal(found.prices, whole.prices)
    np.testing.assert_array_equal(gpu.host(found.bids), whole.bids)
    np.testing.assert_array_equal(gpu.host(found.asks), whole.asks)


def at_steps(entry, found):
    """The feature `f` on the rows that see a step of the map, and which step each sees."""
    book = make_book(ROWS)
    steps = np.searchsorted(found.times.astype(np.int64), book["ts_recv"], "right") - 1
    seen = (steps >= 0) & ~np.array([is_crossed(row) for row in ROWS])
    return {name: x[seen] for name, x in compute({"f": entry}, book).items()}, steps[seen]


def eroded(image, period):
    least = ndimage.grey_erosion(image, (period, 1), origin=((period - 1) // 2, 0))
    least[: period - 1] = np.nan
    return least


def best_first(found):
    """Each side's name, its image with the best price leftmost, and the columns' ticks."""
    ticks = np.rint(found.prices / TICK)
    return ("bid", found.bids[:, ::-1], ticks[::-1]), ("ask", found.asks, ticks)


@pytest.mark.parametrize(("period", "levels"), [(1, 10), (4, 10), (3, 2)])
def test_persistence_is_the_erosion_of_the_map_along_time(whole, period, levels):
    values, steps = at_steps({"kind": "persistence", "period": period, "levels": levels}, whole)
    shown, stayed = 0, 0
    for side, image, _ in best_first(whole):
        counted = np.cumsum(image > 0, axis=1) <= levels
        counted &= image > 0
        own = [(x * counted).sum(axis=1)[steps] for x in (image, eroded(image, period))]
        np.testing.assert_array_equal(values[f"f_{side}"], own[1])
        np.testing.assert_array_equal(values[f"f_{side}_flicker"], own[0] - own[1])
        shown, stayed = shown + own[0], stayed + own[1]
    np.testing.assert_array_equal(values["f"], stayed / shown)


@pytest.mark.parametrize(("period", "ratio", "min_size"), [(1, 1.5, 0), (3, 1, 0), (2, 0, 20)])
def test_a_wall_is_the_nearest_price_whose_eroded_size_stands_out(whole, period, ratio, min_size):
    entry = {"kind": "walls", "period": period, "ratio": ratio, "min_size": min_size}
    values, steps = at_steps(entry, whole)
    for side, image, ticks in best_first(whole):
        expected = []
        for row, least in zip(image, eroded(image, period), strict=True):
            sizes = np.sort(row[row > 0])
            usual = sizes[len(sizes) // 2] if len(sizes) else 0
            walls = np.flatnonzero((least > 0) & (least >= max(min_size, ratio * usual)))
            expected.append(
                (walls[0] - np.flatnonzero(row)[0], least[walls[0]], ticks[walls[0]])
                if len(walls)
                else (np.nan, 0 * least[0], np.nan)
            )
        found = [values[f"f_{side}_{part}"] for part in ("distance", "size", "price")]
        np.testing.assert_array_equal(np.transpose(found), np.array(expected)[steps])
        assert 0.1 < np.isfinite(found[0]).mean() < 1


@pytest.mark.parametrize(("time_sigma", "price_sigma"), [(2, 3), (0, 1.5), (0.7, 0)])
def test_smoothed_imbalance_is_of_each_side_smoothed_from_its_best_price(
    whole, time_sigma, price_sigma
):
    sigmas = {"time_sigma": time_sigma, "price_sigma": price_sigma}
    values, steps = at_steps({"kind": "smoothed_imbalance", **sigmas}, whole)
    sides = []
    for _, image, _ in best_first(whole):
        smooth = ndimage.gaussian_filter(image, (0, price_sigma), mode="constant", truncate=12)
        at_best = smooth[np.arange(len(image)), (image > 0).argmax(axis=1)]
        sides.append(features.gaussian_filter(at_best, time_sigma, mode="constant", causal=True))
    bids, asks = sides
    np.testing.assert_allclose(values["f"], ((bids - asks) / (bids + asks))[steps], atol=1e-12)


def test_a_wall_keeps_its_price_as_the_market_moves_and_a_flicker_is_none():
    asks = [(402, 5), (403, 5), (404, 5)]
    bids = [
        [(400, 5), (399, 90), (398, 5), (397, 40), (396, 5)],
        [(400, 5), (399, 5), (398, 5), (397, 60), (396, 5)],
        [(401, 5), (400, 5), (399, 90), (398, 5), (397, 50)],
    ]
    book = make_book([(second, side, asks) for second, side in enumerate([*bids, bids[-1]])])
    plan = make_plan("book", {"wall": {"kind": "walls", "period": 3}})
    (found,) = run_plan(plan, [book], lot=5)
    assert {name: values[0, -1] for name, values in found.items() if "bid" in name} == {
        "wall_bid_distance": 4,
        "wall_bid_size": 8,
        "wall_bid_price": 397,
    }
    np.testing.assert_array_equal(found["wall_ask_size"][0], [np.nan, np.nan, np.nan, 0])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "walls", "period": 10**7}, "over 100,000 steps"),
        ({"kind": "smoothed_imbalance", "time_sigma": 1e308}, "over 100,000 steps"),
        ({"kind": "persistence", "levels": 11}, "a book has 10"),
        ({"kind": "walls", "ratio": -1}, "ratio"),
    ],
)
def test_bad_entries_are_named(entry, message):
    with pytest.raises(SpecError, match=f"features.f.*{message}"):
        make_plan("book", {"f": entry})

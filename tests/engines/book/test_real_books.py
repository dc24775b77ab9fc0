import numpy as np
import pandas as pd
import pytest

import fbops
from fbops.data.model import NO_PRICE, PRICE_SCALE
from tests.reference.book import BUY, SELL, Order
from tests.support.backtests import Backtests, busiest_book, script_of

BOOKS = {
    "es": ("book/databento/esh4-20231225.rebuilt.mbp-10.csv.zst", 0.25),
    "es, one level": ("book/databento/esu4-20240701.mbp-1.dbn.zst", 0.25),
    "aapl": ("book/databento/aapl-20241021.mbp-10.csv", 0.01),
    "thin": ("book/databento/dbeq-basic-20240703.mbp-10.dbn.zst", 0.01),
}
FEES = {"maker_fee": -0.1, "taker_fee": 0.3, "taker_fee_bps": 0.2}


@pytest.fixture(scope="module")
def parity_run(real_data, tmp_path_factory):
    spec = {
        "strategy": "quote",
        "data": {"paths": [real_data / "parity/esh4.mbp-10.csv.zst"]},
        "instrument": {"tick": 0.25, "multiplier": 50},
        "windows": {"at_close": "mark"},
        "params": {"offset": [0, 1, 3], "size": 1, "max_position": 5},
        "scenarios": {
            "latency": ["1us", "250us", "5ms"],
            "response_latency": "100us",
            "queue": ["risk_averse", "power:3"],
            **FEES,
        },
    }
    return fbops.run(spec, tmp_path_factory.mktemp("parity"), backend="cpu", progress=False)


@pytest.mark.parametrize("variant", range(18))
def test_quote_gives_the_fills_of_hftbacktest(parity_run, real_data, device, variant):
    row = parity_run.metrics().iloc[variant]
    theirs = pd.read_csv(real_data / "parity/hftbacktest-fills.csv")
    for name in ("queue", "offset", "latency_ns"):
        theirs = theirs[theirs[name] == row[name]]
    fills = parity_run.replay(variant, backend=device.name).fills
    ours = sorted(zip(fills.ts.astype("int64"), fills.side, fills.price, strict=True))
    assert ours == list(zip(theirs.ts, theirs.side, theirs.price, strict=True))
    assert row.fills == len(theirs)


@pytest.mark.parametrize("variant", [0, 5, 7, 17])
def test_a_replay_adds_up_to_its_metrics(parity_run, variant):
    row, replay = parity_run.metrics().iloc[variant], parity_run.replay(variant)
    fills, equity, trades = replay.fills, replay.equity, replay.trades
    lots = fills.side * fills["size"]
    gross = 50 * (lots * (equity.mid.iloc[-1] - fills.price)).sum()
    assert (row.gross_pnl, row.fees) == pytest.approx((gross, fills.fee.sum()))
    assert (row.position, row.volume) == (lots.sum(), fills["size"].sum())
    assert (row.trades, row.wins) == (len(trades), (trades.pnl > 0).sum())
    assert row.max_drawdown == equity.drawdown.max()
    assert replay.orders.filled.sum() == row.volume


@pytest.fixture(scope="module", params=BOOKS)
def market(request, real_data, tmp_path_factory):
    path, tick = BOOKS[request.param]
    columns, depth = busiest_book(real_data / path, tmp_path_factory.mktemp("book"))
    draw, orders = np.random.default_rng(1), []
    two_sided = (columns["bid_px_00"] != NO_PRICE) & (columns["ask_px_00"] != NO_PRICE)
    lot = int(np.median(columns["bid_sz_00"][two_sided]))
    for number, row in enumerate(np.sort(draw.choice(np.flatnonzero(two_sided), 400))):
        side, sent = int(draw.choice([BUY, SELL])), int(columns["ts_recv"][row])
        best = round(columns["bid_px_00" if side == BUY else "ask_px_00"][row] / PRICE_SCALE / tick)
        kind = str(draw.choice(["market", "ioc", "fok", "limit", "post_only", "stop"]))
        order = Order(sent, number, kind, side, int(draw.integers(1, 3 * lot)))
        if kind == "stop":
            order.stop = best + 2 * side
        elif kind != "market":
            order.price = best + side * int(draw.integers(-1, 4))
        last = int(columns["ts_recv"][min(row + 300, len(two_sided) - 1)])
        orders += [order, Order(last, number, "cancel")]
    spec = {
        "strategy": "script",
        "data": {"orders": script_of(orders, tick)},
        "instrument": {"tick": tick},
        "windows": {"at_close": "mark"},
        "scenarios": {"latency": "200us", **FEES},
    }
    return spec, columns, depth


def fills_of(spec, columns, depth):
    return Backtests(spec, columns, depth=depth).replay()["fills"].to_pandas()


def test_no_fill_is_beyond_what_was_shown_or_printed(market):
    _, columns, depth = market
    fills, clock = fills_of(*market), columns["ts_recv"]
    assert fills.maker.sum() > 3 and (~fills.maker).sum() > 30
    fills["ts"], fills["px"] = fills.ts.astype("int64"), (fills.price * PRICE_SCALE).round()
    for (ts, side, price, maker), lots in fills.groupby(["ts", "side", "px", "maker"])["size"]:
        first, end = np.searchsorted(clock, ts), np.searchsorted(clock, ts, side="right")
        rows, other = slice(min(first, end - 1), end), "ask" if side == BUY else "bid"
        there = 0
        for level in range(depth):
            prices, sizes = (columns[f"{other}_{x}_{level:02d}"][rows] for x in ("px", "sz"))
            there += sizes[side * (price - prices) >= 0 if maker else prices == price].sum()
        if maker:
            hits = (columns["side"][rows] == -side) & (side * (price - columns["price"][rows]) >= 0)
            there += columns["size"][rows][hits].sum()
        assert lots.sum() <= there


def test_cash_and_position_follow_from_the_fills(market):
    spec, columns, depth = market
    backtests = Backtests(spec, columns, depth=depth)
    audit, (row,) = backtests.replay(), backtests.metrics().to_pylist()
    fills, mid = audit["fills"].to_pandas(), audit["equity"]["mid"][-1].as_py()
    lots = fills.side * fills["size"]
    assert fills.position.tolist() == lots.cumsum().tolist()
    assert row["position"] == lots.sum()
    assert row["pnl"] == pytest.approx((lots * (mid - fills.price)).sum() - fills.fee.sum())


def test_changing_later_rows_changes_no_earlier_fill(market):
    spec, columns, depth = market
    cut = columns["ts_recv"][len(columns["ts_recv"]) // 2]
    later = columns["ts_recv"] >= cut
    changed = {name: values.copy() for name, values in columns.items()}
    for name, values in changed.items():
        if name != "ts_recv":
            values[later] = values[later][::-1]
    before, after = fills_of(*market), fills_of(spec, changed, depth)
    early = [fills[fills.ts.astype("int64") < cut] for fills in (before, after)]
    assert len(early[0]) > 10 and not before.equals(after)
    pd.testing.assert_frame_equal(*early)

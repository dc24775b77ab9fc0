"""Train a small network on each fold of a file of bars, and evaluate it on the next day.

    python examples/walk_forward_policy.py btc-perp-1m.csv runs/policy

It needs a few weeks of intraday bars, and nothing but NumPy to learn.
"""

import sys

import numpy as np

import fbops
from fbops.policies import Supervised

HORIZON = 4


def fit(train, *, hidden=16, epochs=200, rate=0.05, decay=0.01):
    """One tanh layer that predicts the return over HORIZON bars, by gradient descent."""
    labels = train.future_return_bps(HORIZON)
    known = np.isfinite(labels)
    scale = labels[known].std()
    x, y = train.states[known], labels[known, None] / scale

    rng = np.random.default_rng(train.seed)
    w1, b1 = rng.normal(0, x.shape[1] ** -0.5, (hidden, x.shape[1])), np.zeros(hidden)
    w2 = np.zeros((1, hidden))
    for _ in range(epochs):
        h = np.tanh(x @ w1.T + b1)
        error = (h @ w2.T - y) / len(x)
        back = error @ w2 * (1 - h * h)
        w2 -= rate * (error.T @ h + decay * w2)
        w1 -= rate * (back.T @ x + decay * w1)
        b1 -= rate * back.sum(axis=0)

    weights = {"layers.0.weight": w1, "layers.0.bias": b1, "prediction.weight": w2 * scale}
    return Supervised(weights, activation="tanh")


def spec_for(bars):
    return {
        "name": "walk_forward_policy",
        "engine": "policy",
        "data": {"paths": [bars], "bars": {"every": "15min"}},
        "instrument": {"days_per_year": 365},
        "windows": {"length": "session", "warmup": "100 bars"},
        "features": {
            "last_bar": {"kind": "returns", "period": 1},
            "last_hour": {"kind": "returns", "period": 4},
            "rsi": {"period": 14},
            "stretch": {"kind": "zscore", "period": 48},
            "activity": {"kind": "zscore", "source": "volume", "period": 48},
            "hourly_rsi": {"kind": "rsi", "period": 14, "every": "1h"},
        },
        "policy": {
            "fit": fit,
            "state": {
                "market": ["last_bar", "last_hour", "rsi", "stretch", "activity"],
                "coarse": ["hourly_rsi"],
            },
            "walk_forward": {"train": "10d", "purge": HORIZON, "embargo": 1},
        },
        "params": {"half_bps": [2, 5, 10], "full_bps": 15},
        "scenarios": {"cost_bps": [0.1, 2]},
    }


def main(bars, out=None):
    run = fbops.run(spec_for(bars), out)
    columns = ["half_bps", "cost_bps", "windows", "trades", "gross_pnl", "pnl", "sharpe"]
    print(run.summary()[columns].to_string(index=False))
    print("\nEach day's Sharpe for variant 0, beside two baselines:")
    columns = ["day", "gross_sharpe", "sharpe", "sharpe_buy_and_hold", "sharpe_momentum"]
    print(run.metrics(variants=[0])[columns].to_string(index=False))
    return run


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])

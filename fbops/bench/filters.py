"""The image filters, beside cupyx.scipy.ndimage on a GPU and scipy.ndimage on a CPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from fbops import features
from fbops.bench.case import Bench, Case, Figure, Unavailable
from fbops.errors import RunError

SIDE = 4096
_CPU_SIDE = 1024
_BATCH_SECONDS = 0.01
_MOST_CALLS = 20


def _weights(side: int) -> Any:
    return np.random.default_rng(side).random((side, side)) / side**2


_BOX = np.ones((5, 5), bool)
_DISC = np.hypot(*np.ogrid[-3:4, -3:4]) <= 3
_FILTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "sigma 1": ("gaussian_filter", {"sigma": 1}),
    "sigmas 8 and 2": ("gaussian_filter", {"sigma": (8, 2)}),
    "3 x 3 weights": ("convolve", {"weights": _weights(3)}),
    "9 x 9 weights": ("convolve", {"weights": _weights(9)}),
    "of 3 x 3": ("median_filter", {"size": 3}),
    "of 5 x 5": ("median_filter", {"size": 5}),
    "of 9 x 9": ("median_filter", {"size": 9}),
    "by 3 x 3": ("grey_erosion", {"size": 3}),
    "by 15 x 15": ("grey_erosion", {"size": 15}),
    "by a disc of 29": ("grey_erosion", {"footprint": _DISC}),
    "by a 5 x 5 structure": ("grey_erosion", {"structure": _weights(5), "footprint": _BOX}),
}


def measure_filters(bench: Bench, side: int = SIDE) -> Iterator[Figure]:
    device, peer = bench.device, _peer(bench)
    pixels = np.random.default_rng(0).random((side, side))
    for dtype, (label, (name, arguments)) in product(("float32", "float64"), _FILTERS.items()):
        image, title = device.array(pixels, dtype), f"{name} {label}, {dtype}"
        on_device = {
            key: device.array(value) if isinstance(value, np.ndarray) else value
            for key, value in arguments.items()
        }
        ours = partial(getattr(features, name), image, **on_device)
        theirs = partial(getattr(peer, name), image, **on_device)
        if float(abs(ours() - theirs()).max()) > 16 * np.finfo(dtype).eps:
            raise RunError(f"{title} differs from {peer.__name__}")
        seconds, peer_seconds = _seconds_a_call(bench, ours), _seconds_a_call(bench, theirs)
        yield Figure(
            f"{title}, over {peer.__name__}",
            peer_seconds / seconds,
            "times",
            at_least=1 if device.name == "gpu" else None,
            note=f"{seconds * 1e3:.3g} ms against {peer_seconds * 1e3:.3g} ms",
        )


def _peer(bench: Bench) -> ModuleType:
    if bench.device.name == "gpu":
        from fbops.runtime.gpu_peers import cupy_ndimage

        return cupy_ndimage()
    try:
        return import_module("scipy.ndimage")
    except ImportError:
        raise Unavailable("needs SciPy") from None


def _seconds_a_call(bench: Bench, work: Callable[[], Any]) -> float:
    """Without fbops's counters, which would slow both sides' allocations and our launches."""

    def timed(calls: int) -> float:
        bench.device.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            work()
        bench.device.synchronize()
        return (time.perf_counter() - started) / calls

    calls = min(_MOST_CALLS, int(_BATCH_SECONDS / timed(1)) + 1)
    return statistics.median(timed(calls) for _ in range(3))


def _method(side: int) -> str:
    return (
        f"A random {side:,} x {side:,} image and each kernel, already on the device; mode reflect. "
        f"Whole calls are timed, up to {_MOST_CALLS} in a row, and both sides must give the same "
        "image to rounding."
    )


CASES = [
    Case("filters-cpu", "cpu", _method(_CPU_SIDE), partial(measure_filters, side=_CPU_SIDE)),
    Case("filters-gpu", "gpu", _method(SIDE), measure_filters),
]

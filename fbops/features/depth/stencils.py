"""Launches the filters' kernels on a contiguous 2-D image of float32 or float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fbops.runtime import Array, Device, Source

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
"""In the kernels' order."""
NETWORK_SLOTS = (9, 25, 49)
"""A median takes the smallest sorting network that holds its footprint, if one does."""

_TAP = np.dtype([("down", np.int32), ("right", np.int32), ("weight", np.float64)])
_TILINGS = {"cpu": (16, 1, 8), "gpu": (8, 32, 8)}
"""A thread's pixels, the threads across a tile, and its rows."""
_MEDIAN_TILE = (8, 32)


@dataclass(frozen=True)
class Stencil:
    """The pixels that a filter reads, counted from the one that it writes. There is one or more."""

    down: NDArray[np.int64]
    right: NDArray[np.int64]
    weights: NDArray[np.float64]
    row_mode: str
    column_mode: str
    constant: float


def apply_stencil(
    kernel: Literal["correlate", "erode"], image: Array, stencil: Stencil, device: Device
) -> Array:
    taps = np.empty(len(stencil.weights), _TAP)
    taps["down"], taps["right"], taps["weight"] = stencil.down, stencil.right, stencil.weights
    run, across, tile_rows = tiling = _TILINGS[device.name]
    out = device.xp.empty_like(image)
    device.load(stencil_source(8 * image.itemsize, tiling)).launch(
        kernel,
        _tiles(image, tile_rows, run * across),
        taps=device.array(taps),
        out=out,
        count=len(taps),
        **_bordered(image, stencil),
    )
    return out


def apply_median(image: Array, stencil: Stencil, device: Device) -> Array:
    rows, columns = image.shape
    top, left, count = int(stencil.down.min()), int(stencil.right.min()), len(stencil.down)
    height, width = rows + int(stencil.down.max()) - top, columns + int(stencil.right.max()) - left
    slots = next((slots for slots in NETWORK_SLOTS if slots >= count), 0)
    module = device.load(median_source(8 * image.itemsize, slots))
    keys = device.xp.empty((height, width), f"i{image.itemsize}")
    out = device.xp.empty_like(image)
    module.launch(
        "pad_keys",
        height,
        keys=keys,
        above=-top,
        before=-left,
        width=width,
        **_bordered(image, stencil),
    )
    module.launch(
        "median",
        _tiles(image, *_MEDIAN_TILE),
        keys=keys,
        offsets=device.array((stencil.down - top) * width + stencil.right - left, np.int64),
        out=out,
        rows=rows,
        columns=columns,
        width=width,
        count=count,
    )
    return out


@cache
def stencil_source(bits: int, tiling: tuple[int, int, int] = _TILINGS["gpu"]) -> Source:
    defines = dict(zip(("RUN", "ACROSS", "TILE_ROWS"), tiling, strict=True))
    return Source("depth/stencil.cu", {"PIXEL_BITS": bits, **defines})


@cache
def median_source(bits: int, slots: int) -> Source:
    lines = [f"LOAD({slot})" for slot in range(slots)]
    lines += [f"ORDER({low}, {high})" for low, high in _merge_exchanges(slots)]
    network = {"generated/network.cuh": "\n".join(lines)}
    return Source("depth/median.cu", {"PIXEL_BITS": bits, "SLOTS": slots}, network)


def _merge_exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort: sorted runs of 1, 2, 4... are merged in pairs."""
    run = 1
    while run < count:
        gap = run
        while gap:
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
            gap //= 2
        run *= 2


def _tiles(image: Array, rows: int, columns: int) -> int:
    return int(-(-image.shape[0] // rows) * -(-image.shape[1] // columns))


def _bordered(image: Array, stencil: Stencil) -> dict[str, Array]:
    return {
        "pixels": image,
        "rows": image.shape[0],
        "columns": image.shape[1],
        "row_mode": MODES.index(stencil.row_mode),
        "column_mode": MODES.index(stencil.column_mode),
        "constant": stencil.constant,
    }

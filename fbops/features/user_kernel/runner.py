"""Runs a user's kernel over many series, a chunk at a time.

Each series is laid out after the `lookback` rows that came before the chunk, with missing values
on both sides, and gets an ordinary launch. Nothing in C stops a thread from reading a later row,
or one further back. So rows are then computed again, each from a copy of only what it may read,
and any difference is an error.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fbops.errors import SpecError
from fbops.features.user_kernel.program import Program
from fbops.runtime import Array, Device

_MARGIN = 4096
"""Missing values at both ends of an array, so that a read a little out of bounds does no harm."""
_COPIES_PER_ROW = 1024
"""With a longer lookback, only enough rows are checked to cost this much."""
_COPIES_AT_ONCE = {"cpu": 2**17, "gpu": 2**22}


class Runner:
    """One set of arguments, and what each series needs from its earlier chunks."""

    def __init__(
        self, program: Program, arguments: Mapping[str, Any], series: int, device: Device
    ) -> None:
        self._program = program
        self._device = device
        self._xp = xp = device.xp
        self._module = program.load(device)
        self._inputs = program.declaration.having("input")
        self._outputs = program.declaration.having("output")
        self._lookback = program.lookback(arguments)
        self._tails = [xp.full((series, self._lookback), np.nan, p.dtype) for p in self._inputs]
        self._seen = np.zeros(series, np.int64)
        self._fixed = {program.field(name): value for name, value in arguments.items()}
        for state in program.declaration.having("state"):
            first_values = np.tile(program.options.state or (), (series, 1))
            self._fixed[program.field(state.name)] = device.array(first_values, state.dtype)

    def advance(self, inputs: Sequence[Array], offsets: NDArray[np.int64]) -> list[Array]:
        """float64 arrays in and out, each holding the series end to end."""
        device, xp, lookback = self._device, self._xp, self._lookback
        lengths, rows = np.diff(offsets), xp.arange(int(offsets[-1]))
        starts = _MARGIN + lookback + offsets[:-1] + (lookback + 1) * np.arange(len(lengths))
        series = xp.searchsorted(device.array(offsets), rows, "right") - 1
        places = rows + device.array(starts - offsets[:-1])[series]
        tail_places = device.array(starts)[:, None] + xp.arange(-lookback, 0)
        laid_out = []
        for values, tail in zip(inputs, self._tails, strict=True):
            array = xp.full(int(starts[-1] + lengths[-1]) + _MARGIN, np.nan, tail.dtype)
            with np.errstate(over="ignore"):
                array[tail_places], array[places] = tail, values
            tail[:] = array[tail_places + device.array(lengths)[:, None]]
            laid_out.append(array)

        earlier = np.minimum(self._seen, lookback)
        grids = np.stack([starts - earlier, earlier + lengths, earlier], axis=1)
        block = self._program.block
        blocks = None if self._program.is_running else -(-grids[:, 1] // block) - earlier // block
        outputs = [array[places] for array in self._launch(laid_out, device.array(grids), blocks)]
        if not self._program.is_running:
            own_rows = rows + device.array(self._seen - offsets[:-1])[series]
            self._check(laid_out, places, own_rows, outputs)
        self._seen += lengths
        # Devices disagree on the bits of a NaN that arithmetic makes.
        return [xp.where(xp.isnan(x), np.nan, x.astype(np.float64)) for x in outputs]

    def _launch(
        self, inputs: Sequence[Array], grids: Array, blocks: NDArray[np.int64] | None
    ) -> list[Array]:
        """`blocks` counts those to run of each grid, unless all have one."""
        program = self._program
        outputs = [self._xp.full(len(inputs[0]), np.nan, p.dtype) for p in self._outputs]
        arrays = zip([*self._inputs, *self._outputs], [*inputs, *outputs], strict=True)
        self._module.launch(
            "run_user_kernel",
            len(grids) if blocks is None else int(blocks.sum()),
            program.block,
            program.options.shared_bytes,
            grids=grids,
            first_blocks=None if blocks is None else self._device.array(np.cumsum([0, *blocks])),
            grid_count=len(grids),
            **{program.field(parameter.name): array for parameter, array in arrays},
            **self._fixed,
        )
        return outputs

    def _check(
        self, laid_out: Sequence[Array], places: Array, own_rows: Array, outputs: Sequence[Array]
    ) -> None:
        """`own_rows` counts each row from the start of its series."""
        xp, lookback = self._xp, self._lookback
        width = lookback + 2
        stride = max(1, min(lookback // _COPIES_PER_ROW + 1, len(places) // 16))
        span = stride * max(1, _COPIES_AT_ONCE[self._device.name] // width)
        for first in range(0, len(places), span):
            picked = slice(first, first + span, stride)
            wanted = places[picked] - lookback
            copies = []
            for array in laid_out:
                shape = (len(array) - lookback, lookback + 1)
                stretches = xp.lib.stride_tricks.as_strided(array, shape, array.strides * 2)
                copies.append(xp.full(len(wanted) * width + 2 * _MARGIN, np.nan, array.dtype))
                copies[-1][_MARGIN:-_MARGIN].reshape(-1, width)[:, :-1] = stretches[wanted]
            own = _MARGIN + lookback + width * xp.arange(len(wanted))
            earlier = xp.minimum(own_rows[picked], lookback)
            grids = xp.stack([own - earlier, earlier + 1, earlier], axis=1)
            for alone, output in zip(self._launch(copies, grids, None), outputs, strict=True):
                self._compare(alone[own], output[picked], own_rows[picked])

    def _compare(self, alone: Array, together: Array, own_rows: Array) -> None:
        differs = (alone != together) & ~(self._xp.isnan(alone) & self._xp.isnan(together))
        if differs.any():
            at = int(differs.argmax())
            raise SpecError(
                f"{self._program.where}: row {int(own_rows[at])} is {float(together[at])}, but "
                f"{float(alone[at])} from only that row and the {self._lookback} before it. Thread "
                "i must write row i, from no later row and at most `lookback` earlier ones; a "
                "value that runs on from row to row needs `state`"
            )

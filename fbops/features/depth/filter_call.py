"""Reads the arguments that the filters share, as scipy.ndimage means them."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fbops.errors import DataError, SpecError, suggest
from fbops.features.depth.stencils import MODES, Stencil
from fbops.features.packing import labelled, library_of
from fbops.runtime import Array, device_of

MOST_TAPS = 2**24
_SAME_MODES = {"grid-mirror": "reflect", "grid-constant": "constant", "grid-wrap": "wrap"}


class FilterCall:
    """One call of a filter. Axes are the input's; to the kernels a series is one row."""

    def __init__(
        self, name: str, given: Any, output: Any, mode: Any, cval: Any, axes: Any, causal: bool
    ) -> None:
        self.name, self.causal = name, causal
        self.device = device_of(given)
        self._given, self._output = given, output
        values = self._read(given)
        self._shape: tuple[int, ...] = values.shape
        self._dtype = self._output_dtype(values.dtype)
        is_single = values.dtype == self._dtype == np.float32
        values = self.device.array(values, np.float32 if is_single else np.float64)
        self.image = values if values.ndim == 2 else values[None]
        self.axes = self._read_axes(axes)
        modes = [self._read_mode(each) for each in self.per_axis("mode", mode)]
        self._modes = dict(zip(self.axes, modes, strict=True))
        if causal and self._modes.get(0, "constant") != "constant":
            self._modes[0] = "nearest"  # The others would fill the past from later rows.
        if not isinstance(cval, Real):
            raise self.error(f"cval must be a number, not {cval!r}")
        self._constant = float(cval)

    def error(self, cause: str) -> SpecError:
        return SpecError(f"{self.name}: {cause}")

    def per_axis(self, key: str, given: Any) -> list[Any]:
        """One value for each of `axes`, from one for all or from a sequence."""
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, str) or not isinstance(given, Sequence):
            return [given] * len(self.axes)
        if len(given) != len(self.axes):
            raise self.error(f"{key} has {len(given)} values for {len(self.axes)} axes")
        return list(given)

    def whole(self, key: str, value: Any, least: float = -math.inf) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            bound = f", {least} or more" if least > -math.inf else ""
            raise self.error(f"{key} must be a whole number{bound}, not {value!r}")
        return int(value)

    def size(self, key: str, value: Any) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
            raise self.error(f"{key} must be a number, 0 or more, not {value!r}")
        return float(value)

    def check_taps(self, key: str, count: float) -> None:
        if count > MOST_TAPS:
            raise self.error(f"{key} spans {count:,.0f} pixels, and the most is {MOST_TAPS:,}")

    def kernel(self, key: str, given: Any) -> NDArray[np.float64]:
        """Weights, a footprint or a structure, on the host."""
        values = self._numbers(key, given)
        values = np.asarray(device_of(values).host(values), np.float64)
        if values.ndim != len(self.axes) or not values.size:
            raise self.error(
                f"{key} has the shape {values.shape}; it needs {len(self.axes)} dimensions, "
                f"one for each axis filtered, and none empty"
            )
        return values

    def centres(self, shape: Sequence[int], origin: Any, flipped: bool = False) -> list[int]:
        """On each axis, the place in a kernel that lies over the pixel written."""
        centres = []
        for axis, length, given in zip(
            self.axes, shape, self.per_axis("origin", origin), strict=True
        ):
            centre = length // 2 + self.whole("origin", given)
            if not 0 <= centre < length:
                raise self.error(
                    f"origin {given} lies outside a kernel of {length}; it goes from "
                    f"{-(length // 2)} to {(length - 1) // 2}"
                )
            if self.causal and axis == 0:
                if given:
                    raise self.error("causal=True sets the origin along time; leave that one 0")
                centres.append(length - 1)
            else:
                centres.append(length - 1 - centre if flipped else centre)
        return centres

    def stencil(
        self, chosen: NDArray[np.bool_], weights: NDArray[np.float64], centres: Sequence[int]
    ) -> Stencil:
        """Of the `chosen` places of a kernel over `axes`."""
        places = np.nonzero(chosen) if self.axes else ()
        offsets = {
            axis: place - centre
            for axis, place, centre in zip(self.axes, places, centres, strict=True)
        }
        return self._stencil(offsets, weights[chosen])

    def line(self, axis: int, weights: NDArray[np.float64], centre: int) -> Stencil:
        return self._stencil({axis: np.arange(len(weights)) - centre}, weights)

    def finish(self, result: Array) -> Any:
        """The result in the form that the caller asked for."""
        result = result.reshape(self._shape).astype(self._dtype, copy=result is self.image)
        if isinstance(self._output, self.device.xp.ndarray):
            self._output[...] = result
            return self._output
        return labelled(self._given, result, self.device)

    def _stencil(
        self, offsets: dict[int, NDArray[np.int64]], weights: NDArray[np.float64]
    ) -> Stencil:
        axes = (len(self._shape) - 2, len(self._shape) - 1)
        down, right = (offsets.get(axis, np.zeros(len(weights), np.int64)) for axis in axes)
        row_mode, column_mode = (self._modes.get(axis, "nearest") for axis in axes)
        return Stencil(down, right, weights, row_mode, column_mode, self._constant)

    def _read(self, given: Any) -> Array:
        values = self._numbers("input", given)
        if values.ndim not in (1, 2):
            raise DataError(
                f"{self.name}: input must be an image or a series; it has {values.ndim} dimensions"
            )
        return values

    def _numbers(self, key: str, given: Any) -> Array:
        try:
            if library_of(given) == "pandas":
                given = given.to_numpy(na_value=np.nan) if given.isna().any(axis=None) else given
            elif isinstance(given, np.ma.MaskedArray):
                given = np.where(np.ma.getmaskarray(given), np.nan, given.data)
            is_scalar = not hasattr(given, "__len__") and not hasattr(given, "__dlpack__")
            values = np.asarray(given) if is_scalar else device_of(given).array(given)
            if values.dtype == object:
                values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name}: {key} must hold numbers ({error})") from None
        if values.dtype.kind not in "biuf":
            raise DataError(f"{self.name}: {key} must hold real numbers, not {values.dtype}")
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _output_dtype(self, own: np.dtype[Any]) -> np.dtype[Any]:
        output = self._output
        if output is None:
            return own if own == np.float32 else np.dtype(np.float64)
        if isinstance(output, self.device.xp.ndarray):
            if output.shape != self._shape:
                raise self.error(f"output has the shape {output.shape}, and input {self._shape}")
            output = output.dtype
        if not any(output is kind or _is_dtype(output, kind) for kind in (np.float32, np.float64)):
            raise self.error(
                "output must be float32 or float64, or an array of either on the input's device"
            )
        found: np.dtype[Any] = np.dtype(output)
        return found

    def _read_axes(self, axes: Any) -> list[int]:
        dimensions = len(self._shape)
        if axes is None:
            return list(range(dimensions))
        given = [self.whole("an axis", axis) for axis in np.atleast_1d(axes).tolist()]
        found = [axis % dimensions for axis in given if -dimensions <= axis < dimensions]
        if len(set(found)) != len(given):
            raise self.error(f"axes {axes!r} must be distinct, of an input that has {dimensions}")
        return found

    def _read_mode(self, mode: Any) -> str:
        if mode not in (*MODES, *_SAME_MODES):
            raise self.error(f"unknown mode {mode!r}; {suggest(str(mode), MODES)}")
        return _SAME_MODES.get(mode, str(mode))


def _is_dtype(given: Any, kind: type) -> bool:
    try:
        return not hasattr(given, "__array__") and np.dtype(given) == kind
    except TypeError:
        return False

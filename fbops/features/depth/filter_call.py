"""Reads the arguments that the filters share, as scipy.ndimage means them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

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
        own = np.float32 if values.dtype.type is np.float32 else np.float64
        self._dtype = own if output is None else self._output_dtype()
        is_single = own is self._dtype is np.float32
        values = self.device.array(values, np.float32 if is_single else np.float64)
        self.image = values if values.ndim == 2 else values[None]
        self.axes = self._read_axes(axes)
        modes = [self._read_mode(each) for each in self.per_axis("mode", mode)]
        self._modes = dict(zip(self.axes, modes, strict=True))
        if causal and self._modes.get(0, "constant") != "constant":
            self._modes[0] = "nearest"  # The others would fill the past from later rows.
        cval = cval.tolist() if hasattr(cval, "tolist") else cval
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

    def kernel(self, key: str, given: Any, on_host: bool = True) -> Array:
        """Weights, a footprint or a structure as float64. Leaving them on a GPU spares a wait."""
        values = self._numbers(key, given)
        if values.ndim != len(self.axes) or not values.size:
            raise self.error(
                f"{key} has the shape {values.shape}; it needs {len(self.axes)} dimensions, "
                f"one for each axis filtered, and none empty"
            )
        self.check_taps(key, values.size)
        if on_host:
            values = device_of(values).host(values)
        return values.astype(np.float64, copy=False)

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
        self, weights: Array, centres: Sequence[int], axes: Sequence[int] | None = None
    ) -> Stencil:
        """Of a kernel over `axes`, by default all that are filtered."""
        axes = self.axes if axes is None else axes
        time, price = len(self._shape) - 2, len(self._shape) - 1
        lengths, before = (dict(zip(axes, x, strict=True)) for x in (weights.shape, centres))
        in_order = weights.T if axes == [price, time] else weights
        return Stencil(
            in_order.reshape(lengths.get(time, 1), lengths.get(price, 1)),
            before.get(time, 0),
            before.get(price, 0),
            self._modes.get(time, "nearest"),
            self._modes.get(price, "nearest"),
            self._constant,
        )

    def finish(self, result: Array) -> Any:
        """The result in the form that the caller asked for."""
        if result is self.image or result.dtype != self._dtype:
            result = result.astype(self._dtype)
        if len(self._shape) == 1:
            result = result[0]
        if isinstance(self._output, self.device.xp.ndarray):
            self._output[...] = result
            return self._output
        return labelled(self._given, result, self.device)

    def _read(self, given: Any) -> Array:
        values = self._numbers("input", given)
        if values.ndim not in (1, 2):
            raise DataError(
                f"{self.name}: input must be an image or a series; it has {values.ndim} dimensions"
            )
        return values

    def _numbers(self, key: str, given: Any) -> Array:
        try:
            values = given if type(given) is self.device.xp.ndarray else _as_array(given)
            if values.dtype.kind == "O":
                values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise DataError(f"{self.name}: {key} must hold numbers ({error})") from None
        if values.dtype.kind not in "biuf":
            raise DataError(f"{self.name}: {key} must hold real numbers, not {values.dtype}")
        return values

    def _output_dtype(self) -> type:
        output = self._output
        if isinstance(output, self.device.xp.ndarray):
            if output.shape != self._shape:
                raise self.error(f"output has the shape {output.shape}, and input {self._shape}")
            if isinstance(output, np.ndarray) and not output.flags.writeable:
                raise self.error("output is read-only")
            output = output.dtype
        with suppress(TypeError):
            for kind in (np.float32, np.float64):
                if isinstance(output, str | type | np.dtype) and np.dtype(output).type is kind:
                    return kind
        raise self.error(
            "output must be float32 or float64, or an array of either on the input's device"
        )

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


def _as_array(given: Any) -> Array:
    """On the device where it is, with NaN for what is missing."""
    if library_of(given) == "pandas" and given.isna().any(axis=None):
        return given.to_numpy(na_value=np.nan)
    if isinstance(given, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(given), np.nan, given.data)
    is_scalar = not hasattr(given, "__len__") and not hasattr(given, "__dlpack__")
    return np.asarray(given) if is_scalar else device_of(given).array(given)

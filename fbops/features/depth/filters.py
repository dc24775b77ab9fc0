"""Image filters with the arguments of scipy.ndimage.

Each takes an image or a series as NumPy, pandas, CuPy or cuDF, and answers in the same form on the
same device. float32 stays float32, and any other type becomes float64. A NaN under the kernel gives
NaN. With `causal`, axis 0 is time, and no row of the result depends on a later one.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fbops.features.depth.filter_call import FilterCall
from fbops.features.depth.gaussian import TRUNCATE, gaussian_weights, radius_of
from fbops.features.depth.stencils import apply_median, apply_stencil

_LEAST_SIGMA = 1e-15
_ONE_PASS_TAPS = 25
"""Up to this many, a box is eroded faster at once than along each axis in turn."""


def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    truncate: float = TRUNCATE,
    *,
    radius: Any = None,
    axes: Any = None,
    causal: bool = False,
) -> Any:
    """Smooth with a Gaussian, or one of its derivatives, that has a `sigma` for each axis.

    With `causal`, time takes the half of the bell over this row and earlier ones.

    >>> gaussian_filter([0, 0, 8, 8], 1, causal=True).round(2).tolist()
    [0.0, 0.0, 4.56, 7.33]
    """
    call = FilterCall("gaussian_filter", input, output, mode, cval, axes, causal)
    sigmas = [call.size("sigma", each) for each in call.per_axis("sigma", sigma)]
    orders = [call.whole("order", each, 0) for each in call.per_axis("order", order)]
    radii, truncate = call.per_axis("radius", radius), call.size("truncate", truncate)
    image = call.image
    for axis, width, degree, reach in zip(call.axes, sigmas, orders, radii, strict=True):
        if width <= _LEAST_SIGMA:
            continue
        one_sided = causal and axis == 0
        if one_sided and degree:
            raise call.error("with causal=True, order must be 0 along time")
        wanted = truncate * width if reach is None else call.whole("radius", reach, 0)
        call.check_taps("the Gaussian", 2 * wanted + 1)
        reach = radius_of(width, truncate) if reach is None else int(reach)
        weights = gaussian_weights(width, reach, degree, one_sided)[::-1]
        image = apply_stencil(
            "convolve", image, call.stencil(weights, [reach], [axis]), call.device
        )
    return call.finish(image)


def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    causal: bool = False,
) -> Any:
    """Convolve with any kernel. With `causal`, `weights[k]` takes the row `k` rows back.

    >>> convolve([1, 2, 4, 8], [1, -1], causal=True).tolist()
    [0.0, 1.0, 2.0, 4.0]
    """
    call = FilterCall("convolve", input, output, mode, cval, axes, causal)
    weights = call.kernel("weights", weights, on_host=False)
    stencil = call.stencil(weights, call.centres(weights.shape, origin, flipped=True))
    return call.finish(apply_stencil("convolve", call.image, stencil, call.device))


def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    causal: bool = False,
) -> Any:
    """The median under a box of `size`, or a `footprint`; of an even count, the upper middle.

    With `causal`, the footprint's last row lies on the row that is written.

    >>> median_filter([1, 9, 2, 3], 3).tolist()
    [1.0, 2.0, 3.0, 3.0]
    """
    call = FilterCall("median_filter", input, output, mode, cval, axes, causal)
    chosen = _footprint(call, size, footprint, "size or footprint")
    stencil = call.stencil(chosen, call.centres(chosen.shape, origin))
    if not call.image.size:
        return call.finish(call.image)
    return call.finish(apply_median(call.image, stencil, call.device))


def grey_erosion(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    structure: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
    causal: bool = False,
) -> Any:
    """The least value under a box of `size`, or a `footprint`, each less its `structure`.

    With `causal`, the footprint's last row lies on the row that is written.

    >>> grey_erosion([5, 9, 9, 9, 2], 3, causal=True).tolist()
    [5.0, 5.0, 5.0, 9.0, 2.0]
    """
    call = FilterCall("grey_erosion", input, output, mode, cval, axes, causal)
    if structure is None:
        chosen = _footprint(call, size, footprint, "size, footprint or structure")
        heights = np.zeros(chosen.shape)
    else:
        heights = call.kernel("structure", structure)
        chosen = _footprint(call, heights.shape, footprint, "")
        if chosen.shape != heights.shape:
            raise call.error(f"footprint is {chosen.shape}, and structure {heights.shape}")
        if np.isnan(heights[chosen]).any():
            raise call.error("structure holds NaN; a footprint leaves places out")
    centres = call.centres(chosen.shape, origin)
    image = call.image
    if structure is None and chosen.size > _ONE_PASS_TAPS and chosen.all():
        for axis, side, centre in zip(call.axes, chosen.shape, centres, strict=True):
            if side > 1:
                stencil = call.stencil(np.zeros(side), [centre], [axis])
                image = apply_stencil("erode", image, stencil, call.device)
        return call.finish(image)
    stencil = call.stencil(np.where(chosen, heights, np.nan), centres)
    first = -1
    if structure is not None and image.itemsize == 4:
        first = int(np.isnan(stencil.weights).argmin())
    return call.finish(apply_stencil("erode", image, stencil, call.device, first))


def _footprint(call: FilterCall, size: Any, footprint: Any, choices: str) -> NDArray[np.bool_]:
    """As in SciPy, a footprint wins over a size."""
    if footprint is not None:
        chosen: NDArray[np.bool_] = call.kernel("footprint", footprint).astype(bool)
        if not chosen.any():
            raise call.error("footprint is all zeros")
        return chosen
    if size is None:
        raise call.error(f"give {choices}")
    sides = [call.whole("size", side, 1) for side in call.per_axis("size", size)]
    call.check_taps("size", math.prod(sides))
    return np.ones(sides, bool)

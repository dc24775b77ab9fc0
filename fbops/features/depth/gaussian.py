"""A Gaussian's weights, the same on every machine."""

import math
from decimal import Context, Decimal
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

TRUNCATE = 4.0
_DIGITS = Context(prec=20)


def radius_of(sigma: float, truncate: float = TRUNCATE) -> int:
    return int(truncate * sigma + 0.5)


@lru_cache(maxsize=64)
def gaussian_weights(
    sigma: float, radius: int, order: int = 0, causal: bool = False
) -> NDArray[np.float64]:
    """For the offsets from -`radius` to `radius`, or if `causal` to 0, where they add up to 1."""
    # NumPy's exp differs in the last bit from one processor to another.
    half = [float(_DIGITS.exp(Decimal(-0.5 * (x / sigma) ** 2))) for x in range(-radius, 1)]
    bell = np.array(half if causal else half + half[-2::-1])
    bell /= math.fsum(bell)
    # Each derivative is the bell times a Hermite polynomial.
    scaled = np.arange(-radius, len(bell) - radius) / sigma
    lower, weights = np.zeros_like(bell), bell
    for degree in range(order):
        lower, weights = weights / sigma, (scaled * weights - degree * lower) / sigma
    weights.flags.writeable = False
    return weights

"""Random numbers from a counter, which no version of NumPy and no machine can change."""

import numpy as np
from numpy.typing import NDArray

_STEP = np.uint64(0x9E3779B97F4A7C15)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def random_bits(seed: int, stream: int, count: int) -> NDArray[np.uint64]:
    """SplitMix64. A longer run of one stream starts with the shorter one."""
    key = _mix(_mix(np.array([seed % 2**64], dtype=np.uint64) + _STEP) + np.uint64(stream))
    return _mix(key + np.arange(1, count + 1, dtype=np.uint64) * _STEP)


def bell_curve(seed: int, stream: int, count: int) -> NDArray[np.float64]:
    """Mean 0 and variance 1, as a sum of four uniform numbers."""
    bits = random_bits(seed, stream, count)
    total = np.sum([(bits >> np.uint64(16 * k)) & np.uint64(0xFFFF) for k in range(4)], axis=0)
    return np.asarray((total.astype(np.float64) - 2 * 65535) * (np.sqrt(3.0) / 65536))

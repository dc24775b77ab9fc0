"""The GPU libraries that benchmarks compare fbops with."""

from types import ModuleType


def cupy_ndimage() -> ModuleType:
    from cupyx.scipy import ndimage

    found: ModuleType = ndimage
    return found

import os

import pytest

from fbops.errors import BackendError
from fbops.runtime import nvrtc


def assert_compiles_for_gpu(source):
    """Compile for sm_90, and return the log with its report of registers and spills."""
    try:
        nvrtc.nvrtc_version()
    except BackendError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    cubin = nvrtc.compile_cubin(source, "sm_90")
    assert cubin.binary.startswith(b"\x7fELF")
    return cubin.log

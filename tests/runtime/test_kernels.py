import math
import subprocess
import sys

import numpy as np
import pytest

from fbops.errors import CompileError
from fbops.runtime import Source
from tests.support.kernels import assert_compiles_for_gpu

MATH = """\
#include "common/math.cuh"
struct Args { const f64* x; f64* out; f64 exponent; };
FB_KERNEL(functions, Args) {
  const f64 x = args.x[thread];
  const f64 values[] = {fb::exp(x), fb::log(x), fb::log1p(x), fb::pow(x, args.exponent)};
  for (int k = 0; k < 4; ++k) args.out[4 * thread + k] = fb::canonical(values[k]);
}
"""
BLOCKS = """\
#include "common/prelude.cuh"
struct Args { i64* out; i64 width; };
FB_BLOCK_KERNEL(reverse, Args, 64, 1) {
  i64* shared = reinterpret_cast<i64*>(scratch);
  for (i64 at = lane; at < args.width; at += lanes) shared[at] = block * args.width + at;
  fb::sync();
  for (i64 at = lane; at < args.width; at += lanes) {
    args.out[block * args.width + at] = shared[args.width - 1 - at];
  }
}
"""


def source_of(text):
    return Source("test.cu", generated={"test.cu": text})


def functions(device, x, exponent):
    out = device.xp.zeros((len(x), 4))
    module = device.load(source_of(MATH))
    module.launch("functions", len(x), x=device.array(x), out=out, exponent=exponent)
    return device.host(out)


@pytest.mark.parametrize("exponent", [3.0, -2.0, 0.5, 1.7])
def test_our_functions_are_accurate_and_the_same_on_each_device(device, cpu, exponent):
    draw = np.random.default_rng(0)
    edges = [0.0, 1.0, -1.0, 5e-324, 1e-300, 709.0, 711.0, -750.0, math.inf, math.nan]
    x = np.concatenate([draw.normal(size=500) * 30, np.exp(draw.normal(size=500) * 9), edges])
    ours = functions(device, x, exponent)
    with np.errstate(all="ignore"):
        expected = np.stack([np.exp(x), np.log(x), np.log1p(x), x**exponent], axis=1)
    np.testing.assert_allclose(ours[:, :3], expected[:, :3], rtol=1e-15)
    np.testing.assert_allclose(ours[:, 3], expected[:, 3], rtol=3e-14)
    assert ours.tobytes() == functions(cpu, x, exponent).tobytes()


def test_a_block_shares_memory_and_is_counted(device):
    width, module = 9_000, device.load(source_of(BLOCKS))
    with device.counting() as outer:
        with device.counting() as inner:
            out = device.xp.zeros((3, width), np.int64)
            module.launch("reverse", 3, 0, 8 * width, out=out, width=width)
        reversed_rows = device.host(out)
    assert np.array_equal(reversed_rows[:, ::-1].ravel(), np.arange(3 * width))
    assert inner.launches == outer.launches == 1
    assert inner.kernel_seconds == outer.kernel_seconds > 0
    on_gpu = device.name == "gpu"
    assert (outer.bytes_to_host, outer.pool_peak_bytes >= out.nbytes) == (
        out.nbytes * on_gpu,
        on_gpu,
    )


def test_arguments_are_checked_against_the_struct(cpu):
    module, x = cpu.load(source_of(MATH)), np.zeros(8)
    for arguments, message in [
        ({"x": x, "out": x}, "exponent"),
        ({"x": x.astype("f4"), "out": x, "exponent": 1.0}, "x is float32, not f64"),
        ({"x": x[::2], "out": x, "exponent": 1.0}, "x is not contiguous"),
    ]:
        with pytest.raises(TypeError, match=message):
            module.launch("functions", 1, **arguments)


def test_a_compile_error_carries_the_log_with_file_and_line(device):
    with pytest.raises(CompileError, match=r"test\.cu[:(]4\b.*undeclared_name"):
        device.load(source_of(MATH.replace("args.x[thread]", "undeclared_name")))


@pytest.mark.nvrtc
def test_an_nvrtc_error_carries_its_log():
    with pytest.raises(CompileError, match=r"test\.cu\(4\).*undeclared_name"):
        assert_compiles_for_gpu(source_of(MATH.replace("args.x[thread]", "undeclared_name")))


def test_importing_fbops_loads_neither_cuda_nor_prefect():
    code = (
        "import sys, fbops; print({'cupy', 'cudf', 'cuda.bindings', 'prefect'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from fbops.errors import BackendError, SpecError
from fbops.runtime import Source, choose_backend
from fbops.runtime.cache import cached_binary
from fbops.runtime.host_compiler import find_host_compiler

without_gpu = pytest.mark.skipif(find_spec("cudf") is not None, reason="cuDF is installed")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FBOPS_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def doctor(**environment):
    command = [sys.executable, "-m", "fbops", "doctor"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@without_gpu
def test_auto_says_why_it_fell_back_and_gpu_never_does():
    assert "no GPU: " in str(choose_backend("auto"))
    assert choose_backend("cpu").fallback_reason is None
    with pytest.raises(BackendError, match="is not installed"):
        choose_backend("gpu")


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("FBOPS_BACKEND", "tpu")
    with pytest.raises(SpecError, match="FBOPS_BACKEND: 'tpu' is not one of auto, cpu, gpu"):
        choose_backend()
    assert choose_backend("cpu").device.name == "cpu"


def test_doctor_runs_a_kernel():
    done = doctor()
    assert (done.returncode, "cpu: works" in done.stdout) == (0, True)


def test_doctor_names_a_broken_compiler():
    done = doctor(CXX="no-such-compiler", FBOPS_BACKEND="cpu")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "cpu: does not work: CXX names 'no-such-compiler'" in done.stdout


def test_racing_callers_build_once(cache):
    builds = []

    def build():
        builds.append(1)
        return b"binary"

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cached_binary(["key"], build), range(8))) == {b"binary"}
    assert len(builds) == 1


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_built_again(cache, damage):
    cached_binary(["key"], lambda: b"first")
    (entry,) = (path for path in cache.iterdir() if not path.suffix)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached_binary(["key"], lambda: b"second") == b"second"


def test_a_cache_that_cannot_be_written_is_named(cache):
    cache.write_text("a file")
    with pytest.raises(BackendError, match="set FBOPS_CACHE_DIR"):
        cached_binary(["key"], lambda: b"")


def test_the_key_covers_includes_defines_and_the_compiler(monkeypatch):
    def key(header="", **defines):
        generated = {"a.cu": '#include "b.cuh"', "b.cuh": header}
        return find_host_compiler().cache_key(Source("a.cu", defines, generated))

    keys = [key(), key("// changed"), key(WIDTH=2)]
    monkeypatch.setenv("CXX", f"{sys.executable} -option")
    assert len({*keys, key()}) == 4

"""Compiles a kernel for an NVIDIA GPU. It needs NVRTC, but no GPU and no driver."""

from dataclasses import dataclass
from typing import Any

from fbops.errors import BackendError, CompileError
from fbops.runtime.source import Source

OPTIONS = (
    *("--std=c++17", "--fmad=false", "--ptxas-options=-v"),
    # Helper functions in a user's OpenCL kernel carry no __device__.
    "--device-as-default-execution-space",
)


@dataclass(frozen=True)
class Cubin:
    binary: bytes
    log: str
    """Warnings, and each kernel's registers, stack frame and spills."""


def nvrtc_version() -> str:
    return ".".join(map(str, _call("nvrtcVersion")))


def compile_cubin(source: Source, architecture: str) -> Cubin:
    (program,) = _call("nvrtcCreateProgram", source.text.encode(), b"kernel.cu", 0, [], [])
    try:
        options = [text.encode() for text in (*OPTIONS, f"--gpu-architecture={architecture}")]
        (status,) = _bindings().nvrtcCompileProgram(program, len(options), options)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace").strip()
        if status:
            raise CompileError(f"{source.path}: NVRTC failed for {architecture}:\n{log}")
        return Cubin(_fetch(program, "CUBIN"), log)
    finally:
        _call("nvrtcDestroyProgram", program)


def _fetch(program: object, product: str) -> bytes:
    (size,) = _call(f"nvrtcGet{product}Size", program)
    buffer = bytearray(size)
    _call(f"nvrtcGet{product}", program, buffer)
    return bytes(buffer)


def _call(function: str, *arguments: object) -> list[Any]:
    try:
        status, *results = getattr(_bindings(), function)(*arguments)
    except RuntimeError as error:
        raise BackendError(f"NVRTC does not load: {error}") from error
    if status:
        raise BackendError(f"{function} failed with {status.name}")
    return list(results)


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise BackendError(f"NVRTC is not installed: {error}") from error
    return nvrtc

"""`fbops doctor`."""

import platform
from importlib.metadata import PackageNotFoundError, version

import typer

from fbops._version import __version__
from fbops.errors import BackendError

_PACKAGES = (
    *("numpy", "pandas", "pyarrow", "dask", "distributed", "prefect", "databento-dbn", "ziglang"),
    *("cupy-cuda12x", "cupy-cuda13x", "cudf-cu12", "cudf-cu13", "dask-cuda", "onnxruntime"),
)


def doctor() -> None:
    """Compile and run a kernel on each back end, and say what is installed."""
    from fbops.pipeline.settings import data_cache
    from fbops.runtime import choose_backend
    from fbops.runtime.cache import cache_root

    typer.echo(f"fbops {__version__}, Python {platform.python_version()}, {platform.platform()}")
    typer.echo(f"packages: {', '.join(filter(None, map(_installed, _PACKAGES)))}")
    typer.echo(f"kernel cache: {cache_root() / 'kernels'}")
    typer.echo(f"data cache: {data_cache()}")
    for backend in ("cpu", "gpu"):
        try:
            device = choose_backend(backend).device
        except BackendError as error:
            typer.echo(f"{backend}: does not work: {error}")
            continue
        memory = f"{device.memory_bytes / 1e9:.0f} GB"
        typer.echo(f"{backend}: works: {device.description}, {memory}, {device.compiler}")
    typer.echo(f"back end: {choose_backend()}")


def _installed(package: str) -> str | None:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return None

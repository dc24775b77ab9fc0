"""Whole runs on warm clusters, Parquet in to results written: one GPU, and every CPU core."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from fbops.bench.book import RATE, WINDOW_ROWS, WINDOWS, latencies, quote_spec
from fbops.bench.case import Bench, Case, Figure
from fbops.bench.runs import median_run, tiled_dataset, timed_run
from fbops.pipeline.clusters import cpu_cluster, usable_cores
from fbops.pipeline.settings import Settings
from fbops.pipeline.workers import Workers

_TOTAL_ROWS = 200_000_000
_YEAR_OF_ES_ROWS = 252 * 10_000_000
_GPUS_OF_ESTIMATE = 8
_SHAPES = (
    *((1, rows, variants) for rows in (2**12, 2**16) for variants in (1, 64, 1_024)),
    *((1, WINDOW_ROWS, variants) for variants in (1, 64, 256, 1_024, 4_096)),
    (4, WINDOW_ROWS, 4_096),
)
"""Windows x rows x variants."""


def _large_run(bench: Bench) -> Iterator[Figure]:
    with cpu_cluster(usable_cores()) as writers:
        data = tiled_dataset(bench, writers, WINDOWS, _TOTAL_ROWS // WINDOWS)
        small = tiled_dataset(bench, writers, 1, 1_000)
    with Workers(Settings("gpu", workers=1)) as workers:
        client = workers.client_for(workers.capacity(work=0))
        timed_run(bench, quote_spec() | small, client=client)
        seconds, run = timed_run(bench, quote_spec() | data, client=client)
    counters = run.manifest["counters"]
    work = run.manifest["rows"] * run.manifest["variants"]
    kernel_seconds = counters["kernel_seconds"]
    yield Figure("kernel time", work / kernel_seconds, RATE, note=f"{kernel_seconds:.1f} s")
    yield Figure("Parquet in to results written", work / seconds, RATE, note=f"{seconds:.1f} s")
    yield Figure("end to end over kernel rate", kernel_seconds / seconds, "", at_least=0.5)
    minutes = seconds * _YEAR_OF_ES_ROWS / run.manifest["rows"] / _GPUS_OF_ESTIMATE / 60
    note = "not measured: 252 days of 10M rows at the rate above, shared perfectly"
    yield Figure("estimate for a year of ES on eight GPUs", minutes, "min", note=note)


def _quote_variants(count: int) -> dict[str, Any]:
    """That many of `quote_spec`'s variants: 1, 64, or a multiple of 128."""
    spec = quote_spec()
    params, scenarios = spec["params_file"], spec["scenarios"]
    if count <= len(params):
        return spec | {"params_file": params[:count], "scenarios": {}}
    latency_count = count // len(params) // len(scenarios["queue"])
    return spec | {"scenarios": scenarios | {"latency": latencies(latency_count)}}


def _gpu_against_cpus(bench: Bench) -> Iterator[Figure]:
    cores = usable_cores()
    with cpu_cluster(cores) as on_cpus, Workers(Settings("gpu", workers=1)) as workers:
        clients = {"cpu": on_cpus, "gpu": workers.client_for(workers.capacity(work=0))}
        small = tiled_dataset(bench, on_cpus, cores, 1_000)
        for backend, client in clients.items():
            for variants in (64, 4_096):
                timed_run(bench, _quote_variants(variants) | small, backend=backend, client=client)
        dataset = cache(partial(tiled_dataset, bench, on_cpus))
        for windows, rows, variants in _SHAPES:
            spec = _quote_variants(variants) | dataset(windows, rows)
            repeats = 5 if rows < WINDOW_ROWS else 3 if variants <= 64 else 1
            (cpu_seconds, cpu_run), (gpu_seconds, gpu_run) = (
                median_run(bench, spec, repeats, backend=backend, client=client)
                for backend, client in clients.items()
            )
            if not gpu_run.metrics().equals(cpu_run.metrics()):
                raise AssertionError("the GPU's metrics differ from the CPU's")
            yield Figure(
                f"{windows} x {rows:,} rows x {variants:,} variants, GPU over {cores} CPU workers",
                cpu_seconds / gpu_seconds,
                "x",
                note=f"{gpu_seconds:.3f} s against {cpu_seconds:.3f} s",
            )


CASES = [
    Case(
        "pipeline-gpu",
        "gpu",
        "The 4,096 variants of quote-gpu on the ES hour tiled into 32 windows of 6.25M rows, "
        "stored as a dataset, through `fbops.run` on a warm LocalCUDACluster. One run.",
        _large_run,
    ),
    Case(
        "crossover-gpu",
        "gpu",
        "Growing sweeps of `quote` on windows of 2**12 to 2**20 rows, through `fbops.run` on one "
        "warm GPU worker and on a warm worker for each CPU core. The median of five runs on short "
        "windows, of three up to 64 variants, and otherwise one run. The metrics must be equal.",
        _gpu_against_cpus,
    ),
]

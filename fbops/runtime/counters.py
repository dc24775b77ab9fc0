"""What a device has done, for a run's manifest and for benchmarks."""

from dataclasses import asdict, dataclass


@dataclass
class Counters:
    launches: int = 0
    kernel_seconds: float = 0.0
    compiles: int = 0
    compile_seconds: float = 0.0
    bytes_read: int = 0
    """Decoded from Parquet."""
    read_seconds: float = 0.0
    """On a GPU a read overlaps the kernel before it, and this includes waiting for that."""
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    pool_peak_bytes: int = 0
    """The most device memory in use at once; 0 on the CPU."""

    def __add__(self, other: "Counters") -> "Counters":
        totals = {name: value + getattr(other, name) for name, value in asdict(self).items()}
        peak = max(self.pool_peak_bytes, other.pool_peak_bytes)
        return Counters(**totals | {"pool_peak_bytes": peak})

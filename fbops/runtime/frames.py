"""DataFrames on either device: pandas on the CPU, cuDF on the GPU."""

from importlib import import_module
from typing import Any

import pyarrow as pa

from fbops.runtime.device import Array, Device


def frame_from_arrow(table: pa.Table, device: Device) -> Any:
    if device.name == "cpu":
        return table.to_pandas()
    import cudf

    return cudf.DataFrame.from_arrow(table)


def column_from_array(values: Array, device: Device, *, is_time: bool = False) -> Any:
    """A Series, on the same device. Times are int64 nanoseconds, UTC. cuDF gets NaN as null."""
    library = import_module("pandas" if device.name == "cpu" else "cudf")
    series = library.Series(values)
    return series.astype("datetime64[ns]").dt.tz_localize("UTC") if is_time else series

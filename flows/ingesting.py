"""The flow that adds raw files to a dataset."""

from typing import Any

from prefect import flow, get_run_logger

from fbops.flows.stages import as_task
from fbops.pipeline import api


@flow(name="fbops-ingest", validate_parameters=False, persist_result=False)
def ingest(
    paths: list[str],
    out: str,
    scheduler: str | None = None,
    workers: int | None = None,
    data: dict[str, Any] | None = None,
) -> Any:
    """Ingest as `fbops.ingest` does. `data` holds the keys of `[data]` that say how to read."""
    options = {"scheduler": scheduler, "workers": workers, **(data or {})}
    ingested = as_task("ingest", lambda: api.ingest(paths, out, **options))
    rows = sum(part.rows for part in ingested.added)
    get_run_logger().info(
        "%s: added %d rows; %d of %d files were there already",
        *(out, rows, ingested.known_files, ingested.files),
    )
    return ingested

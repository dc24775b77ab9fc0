"""The flow that runs a spec."""

from typing import Any

from prefect import flow, states

from fbops.flows.stages import FlowProgress, as_task, publish_markdown
from fbops.pipeline.api import Run
from fbops.pipeline.record import Cancelled
from fbops.pipeline.settings import Settings
from fbops.pipeline.stages import run_stages
from fbops.results.ranking import rank
from fbops.spec.load import load_spec


@flow(name="fbops-backtest", validate_parameters=False, persist_result=False)
def backtest(
    spec: Any,
    out: str,
    backend: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    memory: str | None = None,
    reuse: str | None = None,
) -> Any:
    """Run a spec as `fbops.run` does, with a task for each stage and a summary artifact."""
    loaded, settings = load_spec(spec), Settings(backend, None, scheduler, workers, memory, reuse)
    try:
        results = run_stages(loaded, out, settings, FlowProgress(), as_task)
    except Cancelled as cancelled:
        return states.Cancelled(message=str(cancelled))
    as_task("report", lambda: publish_markdown(loaded.name, "summary", rank(results).markdown()))
    return Run(results, loaded)

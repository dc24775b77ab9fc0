"""Drives tasks to their end, and records each as it comes back.

A task that runs out of memory, or takes its worker with it, is tried again in lighter pieces. One
that fails otherwise is halved until the window at fault stands alone, and that is tried once more.
"""

import queue
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fbops.errors import BackendError, FbopsError, RunError, SpecError, StrategyError
from fbops.pipeline.futures import TICK_S, Watch, fetch, submit
from fbops.pipeline.plan import Plan
from fbops.pipeline.planner import Task
from fbops.pipeline.progress import Progress
from fbops.pipeline.settings import data_cache
from fbops.pipeline.task import Order, Outcome, pickled, simulate
from fbops.results.ledger import Cells, Ledger
from fbops.runtime import Counters

_SAME_FOR_EVERY_WINDOW = (BackendError, SpecError, StrategyError)


@dataclass
class Tally:
    """What an attempt has done so far."""

    counters: Counters = field(default_factory=Counters)
    tasks: int = 0
    backtests: int = 0
    retries: int = 0
    failures: dict[int, Outcome] = field(default_factory=dict)
    """By window."""


class Execution:
    def __init__(
        self,
        plan: Plan,
        tasks: Sequence[Task],
        ledger: Ledger,
        backend: str,
        tally: Tally,
        progress: Progress,
    ) -> None:
        self._plan, self._ledger, self._backend = plan, ledger, backend
        self._tally, self._progress = tally, progress
        self._waiting = deque(tasks)
        self._failed_once: set[Task] = set()

    def in_process(self) -> None:
        while self._waiting:
            task = self._waiting.popleft()
            self._settle(task, simulate(self._order(task, travels=False)))

    def on_cluster(self, client: Any, most_at_once: int, watch: Watch) -> None:
        """If it raises, it can be called again with another cluster."""
        running: dict[Any, Task] = {}
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def top_up() -> None:
            while self._waiting and len(running) < most_at_once:
                task = self._waiting.popleft()
                future = submit(client, simulate, self._order(task, travels=True))
                running[future] = task
                future.add_done_callback(ended.put)

        try:
            top_up()
            while running:
                try:
                    future = ended.get(timeout=TICK_S)
                except queue.Empty:
                    watch.check()
                    self._progress.advance(0)
                    continue
                task = running.pop(future)
                top_up()  # Before the result is fetched and written, so that no worker waits.
                self._settle(task, _outcome_of(future))
                future.release()
                top_up()
        finally:
            self._waiting.extend(running.values())
            if running and client.status == "running":
                client.cancel(list(running))

    def _order(self, task: Task, *, travels: bool) -> Order:
        windows = [self._plan.windows[place] for place in task.windows]
        job = self._plan.job.narrowed_to(windows)
        # A slice would carry the whole table's buffers with it.
        variants = self._plan.variants.take(np.arange(task.variants.start, task.variants.stop))
        return Order(
            pickled(job) if travels else job,
            windows,
            variants,
            self._cells(task),
            task.chunk_rows,
            self._backend,
        )

    def _cells(self, task: Task) -> Cells:
        keys = [self._ledger.window_keys[place] for place in task.windows]
        return Cells(keys, task.variants.start, task.variants.stop)

    def _settle(self, task: Task, outcome: Outcome) -> None:
        if outcome.error is None:
            self._ledger.add(self._cells(task), outcome.content)
            self._tally.counters += outcome.counters
            self._tally.tasks += 1
            self._tally.backtests += task.backtests
        elif isinstance(outcome.error, _SAME_FOR_EVERY_WINDOW):
            raise outcome.error
        elif again := self._retries(task, outcome):
            self._waiting.extendleft(reversed(again))
            self._tally.retries += 1
            self._progress.advance(0)
            return
        else:
            self._tally.failures.setdefault(task.windows[0], outcome)
        rows = sum(self._plan.windows[place].rows for place in task.windows)
        self._progress.advance(rows * len(task.variants))

    def _retries(self, task: Task, outcome: Outcome) -> list[Task]:
        if len(task.windows) > 1:
            return task.halves()
        if task.windows[0] in self._tally.failures:
            return []
        if outcome.out_of_memory:
            return task.lighter()
        first_time = task not in self._failed_once
        self._failed_once.add(task)
        return [task] if first_time else []


def _outcome_of(future: Any) -> Outcome:
    from distributed import KilledWorker

    try:
        outcome: Outcome = fetch(future)
    except KilledWorker:
        # What kills a worker each time is most often the system, for taking too much memory.
        return Outcome(error=RunError("its worker died every time"), out_of_memory=True)
    except RunError:
        raise
    except Exception as error:  # `simulate` raises nothing, so the task never got that far.
        raise BackendError(
            f"the Dask cluster could not load a task ({type(error).__name__}: {error}); "
            "its scheduler and workers need the same fbops and libraries as this process"
        ) from None
    return outcome


def failure_of(plan: Plan, failures: dict[int, Outcome]) -> FbopsError:
    """One error for the windows that failed. It counts as bad input only if each of them does."""
    errors = {place: o.error for place, o in sorted(failures.items()) if o.error is not None}
    lines = [f"  {plan.name_of(place)}: {error}" for place, error in errors.items()]
    shown = lines[:3] + [f"  and {len(lines) - 3} more, listed in the manifest"] * (len(lines) > 3)
    if any(data_cache() in line for line in lines):
        shown.append(f"{data_cache()} is only a cache: delete what is damaged, and run again")
    kinds = {type(error) for error in errors.values()}
    others = len(plan.windows) - len(lines)
    kept = f"; the other {others:,} are done, and are kept for the next attempt" if others else ""
    heading = f"{len(lines):,} of {len(plan.windows):,} windows failed{kept}:"
    return (kinds.pop() if len(kinds) == 1 else RunError)("\n".join([heading, *shown]))

"""Features that only copy: a column of the bars, or another series."""

from collections.abc import Sequence
from dataclasses import dataclass

from fbops.data.bars.merge import SUMMED
from fbops.data.model import Kind
from fbops.features.base import (
    Arguments,
    FeatureKind,
    Merge,
    Setting,
    Stepper,
    Steps,
    Task,
    default_source,
)

_PRICE_MERGES: dict[str, Merge] = {"open": "first", "high": "max", "low": "min"}


def bar_merge(column: str) -> Merge:
    """How finer bars make a coarser one's column."""
    return "sum" if column in SUMMED else _PRICE_MERGES.get(column, "final")


class BarColumn(FeatureKind):
    """The column that its one argument, `name`, names."""

    def dataset_columns(self, arguments: Arguments) -> Sequence[str]:
        return (arguments["name"],)

    def start(self, task: Task, settings: Sequence[Setting]) -> Stepper:
        return _Copier(settings)


class Last(FeatureKind):
    """A series as it is: with `every`, as the last completed interval left it."""

    source: str | None = None

    def inputs(self, data: Kind, arguments: Arguments) -> Sequence[str]:
        return (self.source or default_source(data),)

    def start(self, task: Task, settings: Sequence[Setting]) -> Stepper:
        return _Copier(settings)


@dataclass(frozen=True)
class _Copier:
    settings: Sequence[Setting]

    def advance(self, steps: Steps) -> None:
        for setting in self.settings:
            steps.values[setting.outputs[0]] = (
                steps.values[setting.inputs[0]]
                if setting.inputs
                else steps.columns[setting.arguments["name"]]
            )

"""What a detector can be told, as arguments or as keys of its `[features]` entry."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from fbops.errors import SpecError, suggest
from fbops.spec.base import Duration, Section

_Count = Annotated[int, Field(ge=1, le=64)]
_Step = Annotated[float, Field(ge=0, le=1)]
_Permanence = Annotated[float, Field(ge=0.0001, le=1)]

_ORDERED = (
    ("active_columns", "columns"),
    ("matching", "activation"),
    ("activation", "new_synapses"),
    ("new_synapses", "synapses"),
    ("new_synapses", "active_columns"),
)


class Settings(Section):
    resolution: Annotated[float, Field(gt=0)] | None = None
    """The size of a bucket of values. By default it follows the range of the earlier ones."""
    period: Duration | None = None
    """Encode each step's place in a cycle of this length as well."""
    warmup: int = Field(150, ge=2, le=2**31)
    evidence: Literal["both", "memory", "novelty"] = "both"
    alarm_gap: int = Field(30, ge=1, le=2**31)
    """The least steps from one alarm to the next, besides those of the range rule."""
    range_rule: bool = True
    seed: int = Field(0, ge=0, lt=2**63)

    # A synapse names its source cell in 16 bits, and a column's active cells fit in 32.
    columns: int = Field(2048, ge=128, le=2048, multiple_of=128)
    cells: int = Field(32, ge=1, le=32)
    active_columns: _Count = 40
    segments: int = Field(4, ge=1, le=128)
    synapses: _Count = 32

    activation: _Count = 9
    matching: _Count = 7
    new_synapses: _Count = 20
    connected: _Permanence = 0.5
    initial: _Permanence = 0.21
    increment: _Step = 0.1
    decrement: _Step = 0.1
    punishment: _Step = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.period == 0:
            raise ValueError("period must be longer than zero")
        for lesser, greater in _ORDERED:
            low, high = getattr(self, lesser), getattr(self, greater)
            if low > high:
                raise ValueError(f"{lesser} ({low}) may not be more than {greater} ({high})")
        return self


def read_settings(where: str, given: Mapping[str, Any]) -> Settings:
    for name in given:
        if name not in Settings.model_fields:
            hint = suggest(name, Settings.model_fields)
            raise SpecError(f"{where}: unknown setting {name!r}; {hint}")
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
        raise SpecError(": ".join([where, *map(str, first["loc"][:1]), cause])) from None

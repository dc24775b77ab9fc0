"""The `[trades]` table: how the trades engine reads its params, and where a file of trades is."""

from typing import Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import field_validator, model_validator

from fbops.spec.base import Section

StopUnit = Literal["ticks", "price", "percent", "atr"]
Unit = Literal["ticks", "price", "percent", "atr", "r"]


class Trades(Section):
    unit: StopUnit = "ticks"
    """Of the param `stop`, and of the other distances unless they have their own."""
    target_unit: Unit | None = None
    trail_unit: Unit | None = None
    """Of the params `trail_distance` and `trail_arm`."""
    atr: str = "atr"
    """The feature that the unit `atr` multiplies."""
    overlap: bool = False
    """Trade every signal on its own, instead of one position at a time."""
    file: str | None = None
    """A table of trades to take instead of a strategy's entries, relative to the spec."""
    tz: str = "UTC"
    """The zone of the file's times, where they name none."""

    @field_validator("unit", "target_unit", "trail_unit", mode="before")
    @classmethod
    def _in_any_case(cls, unit: object) -> object:
        return unit.lower() if isinstance(unit, str) else unit

    @field_validator("file", mode="before")
    @classmethod
    def _from_a_path(cls, file: object) -> object:
        return file.__fspath__() if hasattr(file, "__fspath__") else file

    @model_validator(mode="after")
    def _zone_exists(self) -> Self:
        try:
            ZoneInfo(self.tz)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(
                f'tz = {self.tz!r} is not a time zone; write one such as "America/Chicago"'
            ) from None
        return self

    @property
    def units(self) -> dict[str, Unit]:
        """The unit of each distance."""
        return {
            "stop": self.unit,
            "target": self.target_unit or self.unit,
            "trail": self.trail_unit or self.unit,
        }

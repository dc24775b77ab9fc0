"""How an engine describes its `ctx` to the translator."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Kind = type[bool] | type[int] | type[float]

Domain = Kind | range | tuple[int, ...]
"""A type, or the only ints that can occur. Known bounds spare the overflow checks."""


@dataclass(frozen=True)
class Method:
    """A method of `ctx`. The C++ one takes every argument, in this order."""

    params: Mapping[str, Domain]
    """An int outside its domain is refused if it is a constant, and is a fault otherwise."""
    defaults: Mapping[str, int | float] = field(default_factory=dict)
    returns: Domain | None = None
    acts: bool = False
    """Whether it can send something, as opposed to only reading."""
    faults: bool = False
    """The C++ method also takes `i32 site, i32& fault`, and fails by setting `fault = site`."""
    fault_text: str = ""


@dataclass(frozen=True)
class ContextApi:
    """The names on `ctx` besides `state` and `features`, and what a strategy returns."""

    attributes: Mapping[str, Domain]
    methods: Mapping[str, Method] = field(default_factory=dict)
    returns: type[int] | None = None
    """With `int`, a strategy that returns None returns 0."""

"""Names for a list in the state, once that list has been assigned anew.

In Python such a name would keep the old items. The state has one place for them, which now holds
the new ones, so reading the name is refused rather than given another meaning.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fbops.compiler.flow import Flow
from fbops.compiler.values import Array, Items, Refusal, Unusable, Value, scalar

_REPLACED = Unusable(
    "is a list in the state that has since been assigned anew; to keep its old items, "
    "copy it first, as in `list(ctx.state.past)`"
)


def forget_names_of(flow: Flow, replaced: Array) -> None:
    def checked(value: Value) -> Value:
        if isinstance(value, Items):
            items = tuple(map(checked, value.items))
            return value if items == value.items else Items(items)
        return _REPLACED if isinstance(value, Array) and _may_lie_in(value, replaced) else value

    flow.variables.update({key: checked(value) for key, value in flow.variables.items()})


@contextmanager
def held(flow: Flow, value: Value) -> Iterator[Callable[[], Value]]:
    """For a value that has no name, and is read after code that may replace it."""
    key = object()

    def read() -> Value:
        if (now := flow.variables.get(key, value)) == _REPLACED:
            raise Refusal(f"this value {_REPLACED.reason}")
        return now

    flow.variables[key] = value
    yield read
    flow.variables.pop(key, None)


def _may_lie_in(part: Array, whole: Array) -> bool:
    if part.base != whole.base or len(part.shape) > len(whole.shape):
        return False
    start, first = scalar(part.offset), scalar(whole.offset)
    return start.high >= first.low and start.low < first.high + math.prod(whole.shape)

"""The `[risk]` table: limits that the book engine holds any strategy to."""

from typing import Any

from fbops.spec.base import Section


class Risk(Section):
    """Each is off unless given, and each can be swept as a param is."""

    position_limit: Any = None
    """Lots."""
    loss_limit: Any = None
    """Money, over one window."""
    max_holding: Any = None
    """A duration."""
    min_price: Any = None
    max_price: Any = None

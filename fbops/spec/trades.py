"""`[trades]`."""

from fbops.spec.base import Section


class Trades(Section):
    pass

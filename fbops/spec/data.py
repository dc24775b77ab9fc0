"""`[data]`."""

from fbops.spec.base import Section


class Data(Section):
    pass

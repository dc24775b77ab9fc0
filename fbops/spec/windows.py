"""`[windows]`."""

from fbops.spec.base import Section


class Windows(Section):
    pass

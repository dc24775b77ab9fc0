"""`[risk]`."""

from fbops.spec.base import Section


class Risk(Section):
    pass

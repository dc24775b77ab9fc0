"""`[policy]`."""

from fbops.spec.base import Section


class Policy(Section):
    pass

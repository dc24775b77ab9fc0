"""`[features]`."""

from fbops.spec.base import Section


class Features(Section):
    pass

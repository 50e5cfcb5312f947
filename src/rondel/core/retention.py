"""How long a tenant's runs and memories are kept."""


def as_retention(retention: object) -> object:
    return retention

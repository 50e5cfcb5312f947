"""A handle is the one credential for a deferred result. It is a secret, followed by the id of its run."""

import os
import re

from rondel.common.ids import digest

PREFIX = "hdl_"
FORM = re.compile(f"{PREFIX}[0-9a-f]{{32}}(run_[0-9a-f]{{27}})")


def new(run_id: str) -> str:
    return f"{PREFIX}{os.urandom(16).hex()}{run_id}"


def wait_of(handle: str) -> str:
    """The id of its wait, which anyone may see."""
    return f"wait_{digest(handle)}"

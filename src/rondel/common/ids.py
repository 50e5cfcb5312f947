"""Ids and digests."""

import hashlib
import json
import os
import time

BATCH_THREAD = "batch"  # How the name of each thread of a batch starts.


def new_id(prefix: str) -> str:
    """Starts with the time, so that an index grows at its end."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{os.urandom(8).hex()}"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

"""What any scheduler must do. These tests run on SQLite, on PostgreSQL and under Temporal."""

import re

_NAMES = re.compile(
    "|".join(
        [
            "a_worker_leaves_other_agents_runs_alone",
        ]
    )
)


def include(test):
    return test.path.name == "test_behaviours.py" or bool(_NAMES.search(test.name))

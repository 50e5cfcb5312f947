from compatibility import surface


def test_nothing_that_was_released_is_gone():
    assert sorted(surface.released() - surface.today()) == []


def test_the_snapshot_has_all_that_is_public():
    new = sorted(surface.today() - surface.released())
    assert new == [], "If these are to stay for good, run: scripts/uv run tests/compatibility/surface.py"

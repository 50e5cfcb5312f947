"""Whether a preview still says what its approver saw."""

from collections.abc import Awaitable, Callable


async def has_changed(seen: str, now: str, preview_again: Callable[[], Awaitable[str]]) -> bool:
    """Words that differ between two previews made one after the other, such as a random id, do not count."""
    if seen == now:
        return False
    before, first, second = seen.split(), now.split(), (await preview_again()).split()
    if first == second or not len(before) == len(first) == len(second):
        return True
    return any(old != new and new == newer for old, new, newer in zip(before, first, second, strict=True))

"""A queue in which tenants take turns, and so do the users of each."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

T = TypeVar("T")

Person = tuple[str, str | None]  # A tenant and a user.
NOBODY: Person = ("", None)


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._tenants: OrderedDict[str, OrderedDict[str | None, deque[T]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def __len__(self) -> int:
        return sum(len(items) for users in self._tenants.values() for items in users.values())

    def add(self, who: Person, item: T) -> None:
        tenant, user = who
        self._tenants.setdefault(tenant, OrderedDict()).setdefault(user, deque()).append(item)

    def pop(self) -> T:
        tenant, users = next(iter(self._tenants.items()))
        user, items = next(iter(users.items()))
        self.discard((tenant, user), first := items[0])
        self.to_the_back((tenant, user))
        return first

    def discard(self, who: Person, item: T) -> None:
        tenant, user = who
        if (users := self._tenants.get(tenant)) and item in users.get(user, ()):
            users[user].remove(item)
            if not users[user]:
                del users[user]
            if not users:
                del self._tenants[tenant]

    def to_the_back(self, who: Person) -> None:
        tenant, user = who
        if users := self._tenants.get(tenant):
            self._tenants.move_to_end(tenant)
            if user in users:
                users.move_to_end(user)

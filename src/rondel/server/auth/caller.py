"""Who is asking, and whose data they may reach."""

from dataclasses import dataclass
from typing import Self

from rondel.server.answers import Problem
from rondel.service.keys import Key
from rondel.service.runs import Person, Reach, View
from rondel.settings.server import Role
from rondel.settings.tenant import DEFAULT_TENANT


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    tenant: str | None  # None for an admin who spans tenants and has named none.
    user: str | None = None  # Set for the role `user`, and for no other.
    id: str = ""  # Of the key or the session. It is logged, so it is never a secret or a person's id.
    name: str | None = None
    agents: tuple[str, ...] | None = None  # The only ones that they may reach. None is all.

    def __post_init__(self) -> None:
        # A missing user or tenant means "all of them" to the runtime.
        if bool(self.user) != (self.role == "user") or not (self.tenant or self.role == "admin"):
            raise ValueError("Only a user has a user, and only an admin may have no tenant.")

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(key.role, key.tenant, key.user, key.id, key.name)

    @property
    def reach(self) -> Reach:
        """For a method of `Runtime`, which then finds nothing of anyone else's."""
        return Reach(user=self.user, tenant=self.tenant)

    @property
    def view(self) -> View:
        """The same, with the role that decides which text is shown."""
        return View(**self.reach, role=self.role)

    @property
    def home(self) -> str:
        """The tenant that they write to."""
        return self.tenant or DEFAULT_TENANT

    @property
    def signature(self) -> str:
        """What a decision records."""
        return self.user or (f"{self.name} ({self.id})" if self.name else self.id or self.role)

    def reaches(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def user_for(self, named: str | None) -> str | None:
        """The user that a request is about, given the one that it names."""
        if self.user is not None and named not in (None, self.user):
            raise Problem(403, "This key acts as one user only. Leave `user` out.")
        return self.user or named

    def about(self, named: str | None) -> Reach:
        """For a list. A user is always a user of one tenant."""
        user = self.user_for(named)
        return Reach(user=user, tenant=self.tenant if user is None else self.home)

    def person(self, named: str | None) -> Person:
        if (user := self.user_for(named)) is None:
            raise Problem(422, "Say whose data this is about, with ?user=ID.")
        return Person(user=user, tenant=self.home)

"""Who is asking, and whose data they may reach."""

from dataclasses import dataclass
from typing import Self

from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.common.signatures import on_behalf
from rondel.server.answers import Problem
from rondel.service.operating.keys import Key
from rondel.service.runs import Person, Reach, View
from rondel.settings.server import ROLES, Role
from rondel.settings.tenant import DEFAULT_TENANT


@dataclass(frozen=True, slots=True)
class Caller:
    """With no `tenant`, an admin spans all tenants, and anyone else is of the default one.

    The role `user` acts as its `user` alone. For staff, `user` is the name that their decisions record.
    """

    role: Role
    tenant: str | None = None
    user: str | None = None
    id: str = ""  # Of the key or the session. It is logged, so it is never a secret or a person's id.
    name: str | None = None
    agents: tuple[str, ...] | None = None  # The only ones that they may reach. None is all.

    def __post_init__(self) -> None:
        checks.choice("A caller's role", self.role, ROLES)
        for what, name in (("A caller's user", self.user), ("A caller's tenant", self.tenant)):
            if name is not None and not 0 < len(checks.text(what, name)) <= limits.NAME_CHARS:
                raise ConfigError(f"{what} must be 1 to {limits.NAME_CHARS:,} characters long.")
        # A missing user or tenant means "all of them" to the runtime.
        if self.role == "user" and self.user is None:
            raise ConfigError("A caller with the role user needs a user.")
        if self.user and (self.role == "service" or (self.role == "admin" and self.tenant is None)):
            raise ConfigError(
                f"A caller with the role {self.role} is not bound to a user. To say who it is, give a name."
            )
        if self.role != "admin" and self.tenant is None:
            object.__setattr__(self, "tenant", DEFAULT_TENANT)
        if self.role != "user" and self.user is not None:
            object.__setattr__(self, "name", self.name or self.user)
            object.__setattr__(self, "user", None)

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(key.role, key.tenant, key.user, key.id, key.name)

    @property
    def reach(self) -> Reach:
        """The `user` and `tenant` arguments that keep a method of `Runtime` to this caller's own data."""
        return Reach(user=self.user, tenant=self.tenant)

    @property
    def view(self) -> View:
        """`reach`, with the role that decides which text is shown."""
        return View(**self.reach, role=self.role)

    @property
    def home(self) -> str:
        """The tenant that they write to."""
        return self.tenant or DEFAULT_TENANT

    @property
    def signature(self) -> str:
        """The name that is recorded with this caller's decisions."""
        return self.user or (f"{self.name} ({self.id})" if self.name else self.id or self.role)

    def signature_for(self, user: str | None) -> str:
        """The same, for what they decide or answer in that user's name."""
        return on_behalf(self.signature, user) if user and not self.user else self.signature

    def reaches(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def user_for(self, named: str | None) -> str | None:
        """The user that a request is about, given the one that it names."""
        if self.user is not None and named not in (None, self.user):
            raise Problem(403, "This key acts as one user only. Leave `user` out.")
        return self.user or named

    def about(self, named: str | None) -> Reach:
        """The `user` and `tenant` to filter a list by, given the user that the request names."""
        user = self.user_for(named)
        return Reach(user=user, tenant=self.tenant if user is None else self.home)

    def person(self, named: str | None) -> Person:
        if (user := self.user_for(named)) is None:
            raise Problem(422, "Say whose data this is about, with ?user=ID.")
        return Person(user=user, tenant=self.home)

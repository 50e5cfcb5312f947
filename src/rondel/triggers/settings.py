"""A trigger's settings."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest
from rondel.core.entries import Identity, RunQueued
from rondel.intake import submission
from rondel.settings import signing
from rondel.settings.agent import AgentSettings
from rondel.triggers.schedule import Schedule
from rondel.triggers.senders import SENDERS

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["wait", "skip", "allow"]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


class Trigger:
    """A schedule (`cron`) or a `webhook` that wakes an agent.

    `input`, `user`, `thread` and the values of `context` are Jinja templates, and `when` is a Jinja
    condition. A schedule gives them `tick`; a webhook gives them `payload` and `event`.
    """

    def __init__(
        self,
        name: str,
        *,
        agent: AgentSettings[Any] | str | None = None,
        input: str | None = None,
        user: str | None = None,
        thread: str | None = None,
        context: Mapping[str, str] | None = None,
        tenant: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        missed: Missed | None = None,
        overlap: Overlap | None = None,
        grace_seconds: float | None = None,
        webhook: Literal["standard", "github", "stripe", "slack"] | None = None,
        secret: str | Sequence[str] | None = None,
        events: Sequence[str] | None = None,
        when: str | None = None,
        trust_delivery_id: bool | None = None,
    ) -> None:
        from rondel.triggers.templates import Template

        if not _NAME.fullmatch(checks.text("A trigger's name", name)):
            raise ConfigError(f"{name!r} cannot name a trigger. Use up to 100 of A-Z, a-z, 0-9, _, . and -.")
        if agent is None:
            raise ConfigError('A trigger needs an agent, such as agent = "support".')
        if (cron is None) == (webhook is None):
            raise ConfigError(
                'A trigger needs either cron = "0 3 * * *" or webhook = "github", and not both.'
            )
        if cron is None:
            _only_for("cron", timezone=timezone, missed=missed, overlap=overlap, grace_seconds=grace_seconds)
        if webhook is None:
            _only_for("webhook", secret=secret, events=events, when=when)
        else:
            checks.choice("webhook", webhook, SENDERS)
        if webhook != "github":
            _only_for('webhook = "github"', trust_delivery_id=trust_delivery_id)
        if cron is not None and input is None:
            raise ConfigError('A cron trigger needs an input, such as input = "Report on {{ tick }}."')

        self.name = name
        self.kind = "webhook" if webhook else "cron"
        self.source = f"{self.kind}:{name}"
        self.agent = agent.name if isinstance(agent, AgentSettings) else checks.text("agent", agent)
        self.tenant = submission.name("tenant", tenant) or submission.DEFAULT_TENANT

        zone = checks.text("timezone", "UTC" if timezone is None else timezone)
        self.schedule = None if cron is None else Schedule(checks.text("cron", cron), zone)
        self.missed = "latest" if missed is None else missed
        self.overlap = "wait" if overlap is None else overlap
        self.grace_seconds = checks.seconds("grace_seconds", 10 if grace_seconds is None else grace_seconds)
        checks.choice("missed", self.missed, get_args(Missed))
        checks.choice("overlap", self.overlap, get_args(Overlap))
        if (missed, overlap) == ("all", "skip"):
            raise ConfigError('overlap = "skip" would drop the ticks that missed = "all" keeps. Use "wait".')

        self.webhook = webhook
        self.secrets = signing.checked("secret", secret, standard=webhook == "standard") if webhook else []
        self.events = None if events is None else _events(events)
        if trust_delivery_id is not None:
            checks.flag("trust_delivery_id", trust_delivery_id)
        self.trust_delivery_id = webhook != "github" or bool(trust_delivery_id)

        known = ("payload", "event") if webhook else ("tick",)
        self._when = None if when is None else Template("when", _as_template(when), known)
        self._input = Template("input", "{{ payload | tojson }}" if input is None else input, known)
        self._user = None if user is None else Template("user", user, known, identifies=True)
        self._thread = None if thread is None else Template("thread", thread, known, identifies=True)
        self._context = {
            key: Template(f"context.{key}", source, known)
            for key, source in checks.table("context", {} if context is None else context).items()
        }
        if self.schedule:
            self.message({"tick": self.schedule.local(next(self.schedule.after(time.time())))})

    def __repr__(self) -> str:
        return f"Trigger({self.name!r})"

    def wants(self, names: Sequence[str], variables: Mapping[str, Any]) -> bool:
        if self.events and not any(fnmatchcase(name, wanted) for name in names for wanted in self.events):
            return False
        return self._when is None or bool(self._when.render(variables))

    def user_of(self, variables: Mapping[str, Any]) -> str | None:
        return submission.name("user", self._user.render(variables).strip()) if self._user else None

    def message(self, variables: Mapping[str, Any]) -> tuple[Identity, RunQueued]:
        """The run for a tick or an event. Blocks, and raises ConfigError where there can be none."""
        thread = self._thread.render(variables).strip() if self._thread else ""
        who = submission.identity(
            self.agent, user=self.user_of(variables), tenant=self.tenant, thread=thread or None
        )
        context = {key: template.render(variables) for key, template in self._context.items()}
        return who, submission.first_entry(
            self._input.render(variables), context or None, trigger=self.source
        )


def by_name(triggers: Sequence[Trigger], agents: Collection[str]) -> dict[str, Trigger]:
    """Checks the triggers against each other and against a runtime's agents."""
    named = checks.named("triggers", triggers, Trigger)
    for trigger in named.values():
        if trigger.agent not in agents:
            raise ConfigError(
                f"The trigger {trigger.name} is for the agent {trigger.agent!r}, which this runtime lacks. "
                + nearest(trigger.agent, agents)
            )
    return named


def _only_for(kind: str, **settings: object) -> None:
    for name, value in settings.items():
        if value is not None:
            raise ConfigError(f"{name} belongs only to a trigger with {kind}. Remove it.")


def _events(events: object) -> list[str]:
    names = [checks.text("Each of events", name) for name in checks.listed("events", events)]
    if not names or not all(names):
        raise ConfigError("events must name at least one event. Leave it out to take them all.")
    return names


def _as_template(condition: str) -> str:
    bare = checks.text("when", condition).strip()
    if bare.startswith("{{") and bare.endswith("}}"):
        bare = bare[2:-2]
    return f"{{% if {bare} %}}yes{{% endif %}}"

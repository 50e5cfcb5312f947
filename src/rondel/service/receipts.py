"""Telling a repeat from a new submission."""

from rondel.service.base import Base
from rondel.store import receipts
from rondel.store.work import load

Attempt = receipts.Attempt
Owner = receipts.Owner


async def arrive(service: Base, owner: Owner, attempt: Attempt) -> receipts.Receipt:
    return await service._db.write(receipts.arrive, owner, attempt)


async def answer(service: Base, tenant: str, fingerprint: str, call: receipts.Receipt) -> None:
    await service._db.write(receipts.answer, tenant, fingerprint, call)


async def has_run(service: Base, tenant: str, agent: str, user: str | None, key: str | None) -> bool:
    return await service._db.read(load.has_run, tenant, agent, user, key)


async def has_retry(service: Base, id: str) -> bool:
    return await service._db.read(load.has_retry, id)

"""What has not reached its target."""

from collections.abc import AsyncIterator

from rondel.service.base import Base
from rondel.settings.delivery import Delivery
from rondel.store.work import deliveries

DeliveryFilter = deliveries.DeliveryFilter

_RESENT_AT_ONCE = 100


async def search(service: Base, which: DeliveryFilter, limit: int, before: str | None) -> list[Delivery]:
    return await service._db.read(deliveries.search, which, limit, before)


async def get(service: Base, which: DeliveryFilter) -> Delivery:
    return await service._db.read(deliveries.get, which)


async def resend(service: Base, which: DeliveryFilter, by: str) -> Delivery:
    due = await service._db.write(deliveries.resend, which, by)
    service._parts.work.wake()
    return due


async def count(service: Base, which: DeliveryFilter) -> int:
    return await service._db.read(deliveries.count, which)


async def resend_all(service: Base, which: DeliveryFilter, by: str) -> AsyncIterator[Delivery]:
    """A few in each transaction, so that runs are not held up. One that fails again is not taken twice."""
    before = None
    while found := await search(service, which, _RESENT_AT_ONCE, before):
        due = await service._db.write(deliveries.resend_each, [one.id for one in found], by)
        service._parts.work.wake()
        for one in due:
            yield one
        before = found[-1].id

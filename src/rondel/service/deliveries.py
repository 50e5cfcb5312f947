"""What has not reached its target."""

from rondel.service.base import Base
from rondel.settings.delivery import Delivery
from rondel.store.work import deliveries

Which = deliveries.Which


async def search(service: Base, which: Which, limit: int, before: str | None) -> list[Delivery]:
    return await service._db.read(deliveries.search, which, limit, before)


async def get(service: Base, which: Which) -> Delivery:
    return await service._db.read(deliveries.get, which)


async def resend(service: Base, which: Which, by: str) -> Delivery:
    due = await service._db.write(deliveries.resend, which, by)
    service._parts.work.wake()
    return due


async def resend_failed(service: Base, which: Which, most: int, by: str) -> list[Delivery]:
    due = await service._db.write(deliveries.resend_failed, which, most, by)
    service._parts.work.wake()
    return due

"""The models that forks name. A journal holds only the name, so each worker finds the model for itself."""

import asyncio
from collections.abc import Callable, Mapping

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.models import local
from rondel.models.endpoint import Endpoint
from rondel.settings.model import Model
from rondel.settings.tenant import Region, Tenant


class Spares:
    def __init__(
        self,
        models: Mapping[str, Model] | Callable[[str], Model] | None,
        env: Mapping[str, str],
        region: Region | None,
    ) -> None:
        """A function lets rondel.toml read a model, and need its key, only when a fork names it."""
        table = {} if models is None or callable(models) else checks.table("models", models)
        if not all(isinstance(one, Model) for one in table.values()):
            raise ConfigError("models must give a Model for each name.")
        self._named = models if callable(models) else lambda name: table.get(name) or Model(name)
        self._env = env
        self._region = region
        self._open: dict[str, Endpoint] = {}
        self._opening = asyncio.Lock()

    def find(self, name: str, tenant: Tenant) -> Endpoint:
        """Connects nothing. Raises ConfigError for a model that is unknown, or barred to the tenant."""
        model = self._named(name)
        if self._region and not _is_among(model, self._region.models):
            raise ConfigError(f"{name} is not among the models of the region {self._region.name}.")
        if tenant.models and not _is_among(model, tenant.models):
            raise ConfigError(
                f"The tenant {tenant.name} has models of its own, and {name} is not one of them."
            )
        if model.provider == "local":
            local.require()
        return self._open.get(name) or Endpoint(model, self._env)

    async def open(self, name: str, tenant: Tenant) -> Endpoint:
        async with self._opening:
            endpoint = self.find(name, tenant)
            if name not in self._open:
                if endpoint.is_local:
                    await asyncio.to_thread(endpoint.start_local)
                endpoint.connect()
                self._open[name] = endpoint
        return endpoint

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()


def _is_among(model: Model, models: list[Model]) -> bool:
    return any(vars(model) == vars(one) for one in models)

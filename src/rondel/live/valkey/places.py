"""Shares a model's places among a fleet's workers, with what any of them learns from a 429.

A worker says how many calls it has in flight and how many wait, and is told how many may go. It says so
again each second. So a Valkey that was restarted soon knows it all, and a dead worker's places come back.
"""

import asyncio
import contextlib
import functools
import math

from rondel.common.secrets import named_as_secret
from rondel.live.valkey.connection import Valkey
from rondel.models.endpoint import Endpoint
from rondel.models.throttle import FORGOTTEN_SECONDS, Throttle

_LEASE_SECONDS = 10
_RENEW_SECONDS = 1
_ASK_AGAIN_SECONDS = 0.025

# KEYS[1] has a field for each worker, and KEYS[2] what was learned. Times are in milliseconds, and a
# limit of 0 is none.
_SCRIPT = """
local me = ARGV[1]
local most, held, wanted, answers, refused_in, pause, lease, memory = unpack(cjson.decode(ARGV[2]))
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local in_flight, workers, since, waiting = held, 1, now, {}
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
    local holds, wants, waits_since, seen = unpack(cjson.decode(fields[i + 1]))
    if seen + lease < now then
        redis.call('HDEL', KEYS[1], fields[i])
    elseif fields[i] ~= me then
        in_flight, workers = in_flight + holds, workers + 1
        -- A worker that waits asks all the time. One that has stopped must not keep a place free.
        if wants > 0 and seen + 1000 > now then waiting[#waiting + 1] = waits_since end
    elseif wants > 0 then
        since = waits_since
    end
end

local learned, era, paused_until = unpack(cjson.decode(redis.call('GET', KEYS[2]) or '[0, 0, 0]'))
if learned > 0 then learned = learned + answers / learned end
local limit = math.min(most > 0 and most or math.huge, learned > 0 and learned or math.huge)
if refused_in >= 0 or pause > 0 then
    paused_until = math.max(paused_until, now + pause)
    -- A call that was sent before the last cut says nothing about the new limit.
    if refused_in >= era then
        learned, era = math.max(1, math.min(limit, in_flight + 1) / 2), era + 1
        limit = learned
    end
    redis.call('SET', KEYS[2], cjson.encode({learned, era, paused_until}), 'PX', memory)
elseif learned > 0 and answers > 0 then
    redis.call('SET', KEYS[2], cjson.encode({learned, era, paused_until}), 'KEEPTTL')
end

-- Workers take turns: one place is left for each that has waited longer.
local free = paused_until > now and 0 or math.floor(limit) - in_flight
for _, theirs in ipairs(waiting) do
    if theirs < since then free = free - 1 end
end
local given = math.max(0, math.min(wanted, math.ceil(free / (#waiting + 1))))
if held + wanted > 0 then
    local state = {held + given, wanted - given, given > 0 and now or since, now}
    redis.call('HSET', KEYS[1], me, cjson.encode(state))
    redis.call('PEXPIRE', KEYS[1], lease)
else
    redis.call('HDEL', KEYS[1], me)
end
return {given, limit < math.huge and math.ceil(limit / workers) or 0, era, math.max(0, paused_until - now)}
"""


def share(server: Valkey, endpoint: Endpoint, source_of_keys: object) -> None:
    """Workers share the places of a model that they reach in the same account, with the same setting."""
    model, target = endpoint.model, endpoint.target
    if not endpoint.is_local:  # Each worker has a local model to itself.
        account = target.base_url, target.api_key, source_of_keys, named_as_secret(model.headers)
        name = server.name("model", endpoint.name, *account, model.concurrency)
        endpoint.throttle.fleet = Places(server, name, endpoint.throttle, model.concurrency)


class Places:
    def __init__(self, server: Valkey, name: str, throttle: Throttle, most: int | None) -> None:
        self.share = math.inf
        self._era = 0
        self._server = server
        self._throttle = throttle
        self._most = most or 0
        self._script = functools.partial(server.client.register_script(_SCRIPT), [name, f"{name}:learned"])
        self._answers, self._refused_in, self._pause = 0, -1, 0.0
        self._changed = asyncio.Event()
        self._telling: asyncio.Task[None] | None = None

    def changed(self) -> None:
        self._changed.set()
        if self._telling is None or self._telling.done():
            self._telling = self._server.start(self._keep_telling())

    def answered(self) -> None:
        self._answers += 1

    def refused(self, pause: float, *, cut: bool) -> None:
        self._refused_in, self._pause = self._era if cut else self._refused_in, max(self._pause, pause)
        self.changed()

    async def _keep_telling(self) -> None:
        throttle = self._throttle
        while self._changed.is_set() or throttle.taken or throttle.wanted:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ASK_AGAIN_SECONDS if throttle.wanted else _RENEW_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            await self._tell()
        self.share = math.inf

    async def _tell(self) -> None:
        throttle = self._throttle
        times = [round(1000 * seconds) for seconds in (self._pause, _LEASE_SECONDS, FORGOTTEN_SECONDS)]
        news = [self._most, throttle.taken, throttle.wanted, self._answers, self._refused_in, *times]
        self._answers, self._refused_in, self._pause = 0, -1, 0.0
        answer = await self._server.ask(lambda: self._script([self._server.id, str(news)]))
        if answer is None:
            self.share = math.inf
            throttle.let_in(throttle.wanted)
            return
        given, share, era, pause = answer
        self.share = share or math.inf
        throttle.era += era != self._era
        self._era = era
        if pause:
            throttle.pause(pause / 1000)
        if throttle.let_in(given) < given:  # Some have given up meanwhile.
            self._changed.set()

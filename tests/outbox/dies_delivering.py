"""`python dies_delivering.py MOMENT ARGUMENTS...` is `rondel ARGUMENTS...`, killed at that moment."""

import os
import signal
import sys

from rondel.cli import main
from rondel.outbox import posting
from rondel.store.work import deliveries

moment = sys.argv.pop(1)
real_fan_out, real_post = deliveries.fan_out, posting.post


def die_if_it_is(now):
    if moment == now:
        os.kill(os.getpid(), signal.SIGKILL)


def fan_out(*arguments):
    real_fan_out(*arguments)
    die_if_it_is("announcing")


async def post(*arguments):
    die_if_it_is("before")
    await real_post(*arguments)
    die_if_it_is("after")


deliveries.fan_out, posting.post = fan_out, post
main()

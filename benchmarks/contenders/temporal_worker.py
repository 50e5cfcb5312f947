"""One contender's worker on Temporal. It answers each line of input with the CPU seconds that it has used."""

import asyncio
import importlib
import sys
import time


async def main(name, *addresses):
    async with importlib.import_module(f"temporal_{name}").worker(*addresses):
        print("ready", flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(time.process_time(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

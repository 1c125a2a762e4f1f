"""Each request races its work against a shutdown event, and the loser is never cancelled."""

import asyncio

loop = asyncio.new_event_loop()
shutdown = asyncio.Event()


async def work():
    await asyncio.sleep(0)
    return 7


async def handle():
    job = asyncio.create_task(work())
    stopper = asyncio.create_task(shutdown.wait())
    await asyncio.wait({job, stopper}, return_when=asyncio.FIRST_COMPLETED)
    return job.result()


def step():
    return loop.run_until_complete(handle())

"""A Dask worker that lives until its parent closes its standard input, or dies."""

import asyncio
import logging
import os
import sys

import dask
from distributed import Worker


async def _serve(scheduler: str, threads: int) -> None:
    worker = await Worker(
        scheduler,
        nthreads=threads,
        host="127.0.0.1",
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
        extensions={},  # as its scheduler has no use for them
        death_timeout=60,
    )
    await asyncio.to_thread(sys.stdin.buffer.read)
    try:
        await asyncio.wait_for(worker.close(executor_wait=False), timeout=2)
    finally:
        os._exit(0)  # without waiting for tasks whose results nobody wants


if __name__ == "__main__":
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set({"distributed.admin.low-level-log-length": 0})
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))

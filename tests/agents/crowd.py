"""Runs many sessions at once."""

import asyncio
import gc


async def all_at_once(coroutines):
    """Nearly all that they make is alive until the end, so collections would only take a third of the time."""
    gc.disable()
    try:
        return await asyncio.gather(*coroutines)
    finally:
        gc.enable()

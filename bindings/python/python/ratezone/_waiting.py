"""Waiting until a call passes. `Wait` chooses each step, and the sleeping is done here."""

import time

from ratezone._native import Decision, Wait, Zone
from ratezone._types import Color, Key, Seconds


def wait(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    timeout: Seconds | None = None,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
    color: Color | None = None,
) -> Decision:
    """Sleeps until the call passes, and gives that decision.

    If it cannot pass within `timeout`, this gives the refusal at once, with nothing charged.
    """
    steps, result = Wait(self, timeout), None
    while result is None:
        decision = self.check(
            key, cost, tier=tier, rate=rate, capacity=capacity, max_delay=steps.left, color=color
        )
        pause, result = steps.after(decision)
        if pause:
            time.sleep(pause)
    return result


async def wait_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    timeout: Seconds | None = None,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
    color: Color | None = None,
) -> Decision:
    """`wait`, without blocking the event loop."""
    import asyncio

    steps, result = Wait(self, timeout), None
    while result is None:
        decision = await self.check_async(
            key, cost, tier=tier, rate=rate, capacity=capacity, max_delay=steps.left, color=color
        )
        pause, result = steps.after(decision)
        if pause:
            await asyncio.sleep(pause)
    return result

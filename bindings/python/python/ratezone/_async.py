"""The calls for asyncio.

In shared memory a call is decided at once, on the event loop. One that would block, as every call
on the socket does, runs in the loop's default executor.
"""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from ratezone._native import Decision, Limiter, Zone
from ratezone._types import Color, Key, Request, Seconds

P = ParamSpec("P")
R = TypeVar("R")


async def in_thread(call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    # Importing asyncio takes longer than all of ratezone, and most programs never come here.
    import asyncio

    return await asyncio.to_thread(call, *args, **kwargs)


async def allow_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
    color: Color | None = None,
) -> bool:
    """`allow`, without blocking the event loop."""
    allowed = self._try_allow(key, cost, tier, rate, capacity, color)
    if allowed is not None:
        return allowed
    return await in_thread(
        self.allow, key, cost, tier=tier, rate=rate, capacity=capacity, color=color
    )


async def check_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
    max_delay: Seconds | None = None,
    color: Color | None = None,
) -> Decision:
    """`check`, without blocking the event loop."""
    decision = self._try_check(key, cost, tier, rate, capacity, max_delay, color)
    if decision is not None:
        return decision
    return await in_thread(
        self.check,
        key,
        cost,
        tier=tier,
        rate=rate,
        capacity=capacity,
        max_delay=max_delay,
        color=color,
    )


async def peek_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
    max_delay: Seconds | None = None,
    color: Color | None = None,
) -> Decision:
    """`peek`, without blocking the event loop."""
    decision = self._try("peek", key, cost, tier, rate, capacity, max_delay, color)
    if decision is not None:
        return decision
    return await in_thread(
        self.peek,
        key,
        cost,
        tier=tier,
        rate=rate,
        capacity=capacity,
        max_delay=max_delay,
        color=color,
    )


async def charge_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
) -> Decision:
    """`charge`, without blocking the event loop."""
    decision = self._try("charge", key, cost, tier, rate, capacity)
    if decision is not None:
        return decision
    return await in_thread(self.charge, key, cost, tier=tier, rate=rate, capacity=capacity)


async def refund_async(
    self: Zone,
    key: Key,
    cost: int = 1,
    *,
    tier: str | None = None,
    rate: str | None = None,
    capacity: int | None = None,
) -> Decision:
    """`refund`, without blocking the event loop."""
    decision = self._try("refund", key, cost, tier, rate, capacity)
    if decision is not None:
        return decision
    return await in_thread(self.refund, key, cost, tier=tier, rate=rate, capacity=capacity)


async def reset_async(self: Zone, key: Key) -> Decision:
    """`reset`, without blocking the event loop."""
    decision = self._try("reset", key, 1)
    return decision if decision is not None else await in_thread(self.reset, key)


async def zone_async(self: Limiter, name: str) -> Zone:
    """`zone`, without blocking the event loop."""
    return await in_thread(self.zone, name)


async def check_all_async(
    self: Limiter, requests: Iterable[Request], *, max_delay: Seconds | None = None
) -> Decision:
    """`check_all`, without blocking the event loop."""
    # An iterator would be empty the second time.
    requests = tuple(requests)
    decision = self._try_check_all(requests, max_delay)
    if decision is not None:
        return decision
    return await in_thread(self.check_all, requests, max_delay=max_delay)


async def check_many_async(
    self: Limiter, requests: Iterable[Request], *, max_delay: Seconds | None = None
) -> list[Decision]:
    """`check_many`, without blocking the event loop."""
    return await in_thread(self.check_many, tuple(requests), max_delay=max_delay)

"""The storage contract of `limits`, written once for the plain and the async storage.

The fixed window is an expiring counter. The moving window is a sliding log. The sliding window
counter is two expiring counters, because `limits` reads both counts and weighs them itself.
"""

import time
from collections.abc import Callable
from hashlib import blake2b
from math import floor
from typing import TypeVar

from ratezone import Decision, Error, UnknownZoneError, Zone
from ratezone.limits._zones import (
    FIXED_WINDOW,
    MAX_COUNT,
    SLIDING_WINDOW_COUNTER,
    Zones,
    moving_window,
)

# A counter is read with no period. Under the longest one, it keeps the end that it has.
_ANY_PERIOD = f"{MAX_COUNT}/732d"

# A zone takes keys of 8,192 bytes, and a character is at most four.
_LONGEST_KEY = 8192 // 4

R = TypeVar("R")


class WouldBlockError(Exception):
    """A call of `EagerWindows` has to be made again, in a thread."""


def _used(decision: Decision) -> int:
    """The count behind `decision`. Without one, the count that gives the zone's `on_error`."""
    if decision.degraded and decision.allowed:
        return 0
    return decision.limit - decision.remaining


def _fitted(key: str) -> str | bytes:
    """`key`, or its digest if a zone might reject it. A remote client may have chosen it."""
    if 0 < len(key) <= _LONGEST_KEY:
        return key
    # No text encodes to this first byte, so no short key can pose as a digest.
    return b"\xff" + blake2b(key.encode("utf-8", "surrogatepass"), digest_size=32).digest()


def _counter(key: str, window: float) -> str:
    """The counter of `key` in one window, which are numbered from the epoch."""
    return f"{key}/{int(window)}"


class Windows:
    """The storage's methods, as calls on its zones."""

    def __init__(self, zones: Zones) -> None:
        self._zones = zones

    def _retrying(self, action: Callable[[], R]) -> R:
        """A daemon that rebuilds its directory keeps only its own zones, so ours are made again."""
        try:
            return action()
        except UnknownZoneError:
            self._zones.forget()
        return action()

    def _call(self, op: str, zone: str, key: str, cost: int, rate: str) -> Decision:
        decision: Decision = self._retrying(
            lambda: getattr(self._zones.open(zone), op)(_fitted(key), cost, rate=rate)
        )
        return decision

    def _reset(self, zones: Callable[[], list[Zone]], key: str) -> None:
        self._retrying(lambda: [zone.reset(_fitted(key)) for zone in zones()])

    def _read(self, zone: str, key: str) -> Decision:
        return self._call("peek", zone, key, 0, _ANY_PERIOD)

    def incr(self, key: str, expiry: int, amount: int) -> int:
        return _used(self._call("charge", FIXED_WINDOW, key, amount, f"{MAX_COUNT}/{expiry}s"))

    def get(self, key: str) -> int:
        return _used(self._read(FIXED_WINDOW, key))

    def get_expiry(self, key: str) -> float:
        # The clock is read last here and below, so that the time is never early.
        return self._read(FIXED_WINDOW, key).reset_after + time.time()

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int) -> bool:
        if limit <= 0:
            return amount <= limit
        return self._call("check", moving_window(limit), key, amount, f"{limit}/{expiry}s").allowed

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        zone, rate = moving_window(limit), f"{limit}/{expiry}s"
        if limit <= 0 or not (used := _used(self._call("peek", zone, key, 0, rate))):
            return time.time(), 0
        # One more than is left fits when the oldest entry ends.
        oldest_ends_in = self._call("peek", zone, key, limit - used + 1, rate).retry_after or 0
        return time.time() + oldest_ends_in - expiry, used

    def acquire_sliding_window_entry(self, key: str, limit: int, expiry: int, amount: int) -> bool:
        while True:
            window, elapsed = divmod(time.time(), expiry)
            previous = _used(self._read(SLIDING_WINDOW_COUNTER, _counter(key, window - 1)))
            room = limit - floor(previous * (expiry - elapsed) / expiry)
            if room <= 0:
                return amount <= room
            entry = (SLIDING_WINDOW_COUNTER, _counter(key, window), amount, f"{room}/{2 * expiry}s")
            allowed = self._call("check", *entry).allowed
            if not allowed or time.time() // expiry == window:
                return allowed
            # The window ended meanwhile, and others may have weighed it without this entry.
            self._call("refund", *entry)

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        window, elapsed = divmod(time.time(), expiry)
        previous = _used(self._read(SLIDING_WINDOW_COUNTER, _counter(key, window - 1)))
        current = _used(self._read(SLIDING_WINDOW_COUNTER, _counter(key, window)))
        left = expiry - elapsed
        return previous, left if previous else 0.0, current, left + expiry

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        window = time.time() // expiry
        for counter in (_counter(key, window - 1), _counter(key, window)):
            self._reset(lambda: [self._zones.open(SLIDING_WINDOW_COUNTER)], counter)

    def clear(self, key: str) -> None:
        self._reset(self._zones.existing, key)

    def reset(self) -> int:
        return self._retrying(lambda: sum(zone.clear() for zone in self._zones.existing()))

    def check(self) -> bool:
        def is_healthy() -> bool:
            zones = self._zones.existing() or [self._zones.open(FIXED_WINDOW)]
            return not any(zone.peek("health").degraded for zone in zones)

        try:
            return self._retrying(is_healthy)
        except Error:
            return False


class EagerWindows(Windows):
    """For an event loop: raises `WouldBlockError` in place of blocking."""

    def _call(self, op: str, zone: str, key: str, cost: int, rate: str) -> Decision:
        opened = self._zones.opened.get(zone)
        try:
            decision = None if opened is None else opened._try(op, _fitted(key), cost, None, rate)
        except UnknownZoneError:
            decision = None
        if decision is None:
            raise WouldBlockError
        return decision

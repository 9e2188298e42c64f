"""The two classes that `limits` registers."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from limits import storage
from limits.aio import storage as aio
from limits.storage.base import TimestampedSlidingWindow

from ratezone import Error
from ratezone._async import in_thread
from ratezone.limits._windows import EagerWindows, Windows, WouldBlockError
from ratezone.limits._zones import Zones

P = ParamSpec("P")
R = TypeVar("R")


class RatezoneStorage(
    storage.Storage,
    storage.MovingWindowSupport,
    storage.SlidingWindowCounterSupport,
    TimestampedSlidingWindow,
):
    """`ratezone://`. The option `size`, such as "64MiB", is the memory of each of its zones."""

    STORAGE_SCHEME = ["ratezone"]  # noqa: RUF012 - the base class declares it

    def __init__(
        self, uri: str | None = None, wrap_exceptions: bool = False, **options: float | str | bool
    ) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions, **options)
        self._windows = Windows(Zones(uri, options.get("size")))

    @property
    def base_exceptions(self) -> type[Exception]:
        return Error

    def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return self._windows.incr(key, expiry, amount)

    def get(self, key: str) -> int:
        return self._windows.get(key)

    def get_expiry(self, key: str) -> float:
        return self._windows.get_expiry(key)

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return self._windows.acquire_entry(key, limit, expiry, amount)

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return self._windows.get_moving_window(key, limit, expiry)

    def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return self._windows.acquire_sliding_window_entry(key, limit, expiry, amount)

    def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return self._windows.get_sliding_window(key, expiry)

    def clear_sliding_window(self, key: str, expiry: int) -> None:
        self._windows.clear_sliding_window(key, expiry)

    def clear(self, key: str) -> None:
        self._windows.clear(key)

    def reset(self) -> int:
        return self._windows.reset()

    def check(self) -> bool:
        return self._windows.check()


class AsyncRatezoneStorage(
    aio.Storage, aio.MovingWindowSupport, aio.SlidingWindowCounterSupport, TimestampedSlidingWindow
):
    """`async+ratezone://`. It shares its zones and options with `RatezoneStorage`."""

    STORAGE_SCHEME = ["async+ratezone"]  # noqa: RUF012 - the base class declares it

    def __init__(
        self, uri: str | None = None, wrap_exceptions: bool = False, **options: float | str | bool
    ) -> None:
        super().__init__(uri, wrap_exceptions=wrap_exceptions, **options)
        zones = Zones(uri, options.get("size"))
        self._windows, self._eager = Windows(zones), EagerWindows(zones)

    @property
    def base_exceptions(self) -> type[Exception]:
        return Error

    async def _run(
        self, method: Callable[Concatenate[Windows, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        try:
            return method(self._eager, *args, **kwargs)
        except WouldBlockError:
            pass
        return await in_thread(method, self._windows, *args, **kwargs)

    async def incr(self, key: str, expiry: int, amount: int = 1) -> int:
        return await self._run(Windows.incr, key, expiry, amount)

    async def get(self, key: str) -> int:
        return await self._run(Windows.get, key)

    async def get_expiry(self, key: str) -> float:
        return await self._run(Windows.get_expiry, key)

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        return await self._run(Windows.acquire_entry, key, limit, expiry, amount)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        return await self._run(Windows.get_moving_window, key, limit, expiry)

    async def acquire_sliding_window_entry(
        self, key: str, limit: int, expiry: int, amount: int = 1
    ) -> bool:
        return await self._run(Windows.acquire_sliding_window_entry, key, limit, expiry, amount)

    async def get_sliding_window(self, key: str, expiry: int) -> tuple[int, float, int, float]:
        return await self._run(Windows.get_sliding_window, key, expiry)

    async def clear_sliding_window(self, key: str, expiry: int) -> None:
        await in_thread(self._windows.clear_sliding_window, key, expiry)

    async def clear(self, key: str) -> None:
        await in_thread(self._windows.clear, key)

    async def reset(self) -> int:
        return await in_thread(self._windows.reset)

    async def check(self) -> bool:
        return await in_thread(self._windows.check)

"""A limit on the calls of a function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ratezone._errors import RateLimitedError
from ratezone._native import Decision, Zone
from ratezone._types import Key, Seconds

F = TypeVar("F", bound=Callable[..., Any])


def limit(
    self: Zone,
    /,
    *,
    key: Key | Callable[..., Key] | None = None,
    cost: int | Callable[..., int] = 1,
    timeout: Seconds | None = 0,
    tier: str | Callable[..., str | None] | None = None,
    rate: str | Callable[..., str | None] | None = None,
    capacity: int | None = None,
) -> Callable[[F], F]:
    """A decorator for functions and coroutine functions. A refused call raises `RateLimitedError`.

    `key`, `cost`, `tier` and `rate` may be functions of the call's arguments. The key defaults to
    the function's full name. A call waits its turn for up to `timeout`, or with no end if None.
    """

    def decorate(function: F) -> F:
        import inspect

        if inspect.isasyncgenfunction(function):
            raise TypeError("limit() cannot wrap an async generator; await wait_async() inside it")
        own_key = _full_name(function) if key is None else key
        options = {"key": own_key, "cost": cost, "tier": tier, "rate": rate}
        computed = {name: option for name, option in options.items() if callable(option)}
        fixed: dict[str, Any] = {**options, "timeout": timeout, "capacity": capacity}

        def arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
            if not computed:
                return fixed
            return fixed | {name: option(*args, **kwargs) for name, option in computed.items()}

        def limited(*args: Any, **kwargs: Any) -> Any:
            _require(self.wait(**arguments(args, kwargs)))
            return function(*args, **kwargs)

        async def limited_async(*args: Any, **kwargs: Any) -> Any:
            _require(await self.wait_async(**arguments(args, kwargs)))
            return await function(*args, **kwargs)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast(F, functools.wraps(function)(limited_async if is_async else limited))

    return decorate


def _full_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__qualname__"):
        raise TypeError(f"{function!r} has no name to use as its key; pass key=")
    # A spawned process knows the main module by another name, and must share its key.
    module = "__main__" if function.__module__ == "__mp_main__" else function.__module__
    return f"{module}.{function.__qualname__}"


def _require(decision: Decision) -> None:
    if not decision:
        raise RateLimitedError(decision)

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, final

from typing_extensions import Self, disjoint_base

from ratezone._types import Color, Config, Key, Outcome, Path, Reason, Request, Seconds, ZoneStats

__all__ = [
    "VERSION",
    "Decision",
    "Limiter",
    "Sandbox",
    "Wait",
    "Zone",
    "connect",
    "connect_now",
    "embedded",
]

_F = TypeVar("_F", bound=Callable[..., Any])

VERSION: str

def connect(
    directory: Path | None = None, transport: Literal["auto", "shared", "socket"] = "auto"
) -> Limiter: ...
def connect_now(directory: Path | None) -> Limiter: ...
def embedded(config: Config, directory: Path | None = None) -> Limiter: ...

@final
class Decision:
    @property
    def outcome(self) -> Outcome: ...
    @property
    def allowed(self) -> bool: ...
    @property
    def limit(self) -> int: ...
    @property
    def remaining(self) -> int: ...
    @property
    def retry_after(self) -> float | None: ...
    @property
    def reset_after(self) -> float: ...
    @property
    def delay(self) -> float: ...
    @property
    def zone(self) -> str: ...
    @property
    def reason(self) -> Reason: ...
    @property
    def color(self) -> Color | None: ...
    @property
    def would_deny(self) -> bool: ...
    @property
    def degraded(self) -> bool: ...
    def as_dict(self) -> dict[str, Any]: ...
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Zone:
    @property
    def name(self) -> str: ...
    def allow(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        color: Color | None = None,
    ) -> bool: ...
    async def allow_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        color: Color | None = None,
    ) -> bool: ...
    def check(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    async def check_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    def peek(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    async def peek_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    def charge(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> Decision: ...
    async def charge_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> Decision: ...
    def refund(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> Decision: ...
    async def refund_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> Decision: ...
    def reset(self, key: Key) -> Decision: ...
    async def reset_async(self, key: Key) -> Decision: ...
    def wait(
        self,
        key: Key,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    async def wait_async(
        self,
        key: Key,
        cost: int = 1,
        *,
        timeout: Seconds | None = None,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        color: Color | None = None,
    ) -> Decision: ...
    def limit(
        self,
        /,
        *,
        key: Key | Callable[..., Key] | None = None,
        cost: int | Callable[..., int] = 1,
        timeout: Seconds | None = 0,
        tier: str | Callable[..., str | None] | None = None,
        rate: str | Callable[..., str | None] | None = None,
        capacity: int | None = None,
    ) -> Callable[[_F], _F]: ...
    def clear(self) -> int: ...
    def _try(
        self,
        op: str,
        key: Key,
        cost: int,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
        color: Color | None = None,
        /,
    ) -> Decision | None: ...

@final
class Limiter:
    @property
    def transport(self) -> Literal["shared", "socket"]: ...
    @property
    def closed(self) -> bool: ...
    def zone(self, name: str) -> Zone: ...
    async def zone_async(self, name: str) -> Zone: ...
    def check_all(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> Decision: ...
    async def check_all_async(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> Decision: ...
    def check_many(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> list[Decision]: ...
    async def check_many_async(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> list[Decision]: ...
    def stats(self, zone: str | None = None) -> dict[str, ZoneStats]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def _try_check_all(
        self, requests: Iterable[Request], max_delay: Seconds | None, /
    ) -> Decision | None: ...

@final
class Wait:
    def __new__(cls, zone: Zone, timeout: Seconds | None) -> Self: ...
    @property
    def left(self) -> float: ...
    def after(self, decision: Decision) -> tuple[float, Decision | None]: ...

@disjoint_base
class Sandbox:
    def __new__(cls, config: Config, *, start: float | None = None) -> Self: ...
    @property
    def limiter(self) -> Limiter: ...
    @property
    def time(self) -> float: ...
    def advance(self, seconds: Seconds) -> None: ...
    def advance_to(self, time: float) -> None: ...
    def step_wall_clock(self, seconds: float) -> None: ...
    def set_degraded(self, degraded: bool) -> None: ...

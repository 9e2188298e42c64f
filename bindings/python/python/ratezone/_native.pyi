from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, final, overload

from typing_extensions import Self, disjoint_base

from ratezone._guards import PendingHold
from ratezone._types import (
    Actual,
    Address,
    Color,
    Config,
    Device,
    Key,
    Order,
    Outcome,
    Path,
    Reason,
    Request,
    Seconds,
    UserId,
    ZoneStats,
)

__all__ = [
    "TOTAL",
    "VERSION",
    "Decision",
    "Digest",
    "Gate",
    "Hold",
    "Limiter",
    "Sandbox",
    "Verdict",
    "Wait",
    "Zone",
    "connect",
    "connect_now",
    "embedded",
]

_F = TypeVar("_F", bound=Callable[..., Any])

TOTAL: Digest
VERSION: str

def connect(
    directory: Path | None = None, transport: Literal["auto", "shared", "socket"] = "auto"
) -> Limiter: ...
def connect_now(directory: Path | None) -> Limiter: ...
def embedded(config: Config, directory: Path | None = None) -> Limiter: ...

@disjoint_base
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
    def threshold(self) -> int | None: ...
    @property
    def degraded(self) -> bool: ...
    def as_dict(self) -> dict[str, Any]: ...
    def __bool__(self) -> bool: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Hold(Decision):
    def settle(self, actual: Actual = None) -> Decision: ...
    async def settle_async(self, actual: Actual = None) -> Decision: ...
    def cancel(self) -> Decision: ...
    async def cancel_async(self) -> Decision: ...
    def release(self) -> Decision: ...
    async def release_async(self) -> Decision: ...
    def token(self) -> str: ...
    async def token_async(self) -> str: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, *_exception: object) -> None: ...
    def __copy__(self) -> Self: ...
    def __deepcopy__(self, memo: object, /) -> Self: ...
    def _try_settle(self, actual: Actual, /) -> Decision | None: ...
    def _try_cancel(self) -> Decision | None: ...
    def _try_release(self) -> Decision | None: ...
    def _owns_slots(self) -> bool: ...
    def _join_event_loop(self) -> None: ...

@final
class Digest:
    def __new__(cls, text: str) -> Self: ...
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
    def attempt(
        self,
        account: Key,
        address: Address,
        *,
        device: Device = None,
        challenged: bool = False,
        risk: float = 0.0,
    ) -> Decision: ...
    async def attempt_async(
        self,
        account: Key,
        address: Address,
        *,
        device: Device = None,
        challenged: bool = False,
        risk: float = 0.0,
    ) -> Decision: ...
    def success(self, account: Key, address: Address, *, device: Device = None) -> Decision: ...
    async def success_async(
        self, account: Key, address: Address, *, device: Device = None
    ) -> Decision: ...
    def reserve(
        self,
        key: Key,
        estimate: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
    ) -> Hold: ...
    def reserve_async(
        self,
        key: Key,
        estimate: int = 1,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
        max_delay: Seconds | None = None,
    ) -> PendingHold: ...
    def acquire(
        self, key: Key, cost: int = 1, *, tier: str | None = None, capacity: int | None = None
    ) -> Hold: ...
    def acquire_async(
        self, key: Key, cost: int = 1, *, tier: str | None = None, capacity: int | None = None
    ) -> PendingHold: ...
    def ban(self, key: Key, duration: Seconds) -> None: ...
    async def ban_async(self, key: Key, duration: Seconds) -> None: ...
    def unban(self, key: Key) -> bool: ...
    async def unban_async(self, key: Key) -> bool: ...
    def override(
        self,
        key: Key,
        duration: Seconds,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> None: ...
    async def override_async(
        self,
        key: Key,
        duration: Seconds,
        *,
        tier: str | None = None,
        rate: str | None = None,
        capacity: int | None = None,
    ) -> None: ...
    def exempt(self, key: Key, duration: Seconds) -> None: ...
    async def exempt_async(self, key: Key, duration: Seconds) -> None: ...
    def restore(self, key: Key) -> bool: ...
    async def restore_async(self, key: Key) -> bool: ...
    def grant(self, key: Key, amount: int) -> Decision: ...
    async def grant_async(self, key: Key, amount: int) -> Decision: ...
    def digest(self, key: Key) -> Digest: ...
    async def digest_async(self, key: Key) -> Digest: ...
    def _try_login(
        self,
        op: str,
        account: Key,
        address: Address,
        device: Device,
        challenged: bool = False,
        risk: float = 0.0,
        /,
    ) -> Decision | None: ...
    def _try_hold(
        self,
        op: str,
        key: Key,
        cost: int,
        tier: str | None,
        rate: str | None,
        capacity: int | None,
        max_delay: Seconds | None,
        /,
    ) -> Hold | None: ...
    def _try_allow(
        self,
        key: Key,
        cost: int,
        tier: str | None,
        rate: str | None,
        capacity: int | None,
        color: Color | None,
        /,
    ) -> bool | None: ...
    def _try_check(
        self,
        key: Key,
        cost: int,
        tier: str | None,
        rate: str | None,
        capacity: int | None,
        max_delay: Seconds | None,
        color: Color | None,
        /,
    ) -> Decision | None: ...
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
    def reserve_all(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> Hold: ...
    def reserve_all_async(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> PendingHold: ...
    def acquire_all(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> Hold: ...
    def acquire_all_async(
        self, requests: Iterable[Request], *, max_delay: Seconds | None = None
    ) -> PendingHold: ...
    def resume(self, token: str) -> Hold: ...
    async def resume_async(self, token: str) -> Hold: ...
    def orders(self, zone: str | None = None) -> list[Order]: ...
    async def orders_async(self, zone: str | None = None) -> list[Order]: ...
    def stats(self, zone: str | None = None) -> dict[str, ZoneStats]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...
    def _try_hold_all(
        self, op: str, requests: Iterable[Request], max_delay: Seconds | None, /
    ) -> Hold | None: ...
    def _resume(self, token: str, decision: Decision | None, /) -> Hold: ...
    def _try_check_all(
        self, requests: Iterable[Request], max_delay: Seconds | None, /
    ) -> Decision | None: ...

@final
class Verdict:
    @property
    def allowed(self) -> bool: ...
    @property
    def status(self) -> int | None: ...
    @property
    def decision(self) -> Decision | None: ...
    @property
    def client_address(self) -> str: ...
    @property
    def _is_plain(self) -> bool: ...
    @property
    def _has_headers(self) -> bool: ...
    @property
    def _holds_slots(self) -> bool: ...
    @property
    def _warning(self) -> str | None: ...
    @property
    def _delay(self) -> float: ...
    def __bool__(self) -> bool: ...
    @staticmethod
    def _of(decision: Decision) -> Verdict: ...
    def _end_delay(self) -> None: ...
    def _headers(self, status: int, /) -> list[tuple[str, str]]: ...
    def _with_headers(self, message: dict[str, Any], /) -> dict[str, Any]: ...
    def _refusal(self, accept: str | bytes, /) -> tuple[int, str, list[tuple[str, str]], bytes]: ...
    def _try_release(self) -> bool: ...
    def _release(self) -> None: ...

@final
class Gate:
    def __new__(cls, limiter: Limiter, protocol: str, holds_delayed: bool) -> Self: ...
    @overload
    def check(
        self,
        request: dict[str, Any],
        may_block: Literal[True],
        user: UserId = None,
        tier: str | None = None,
        route: str | None = None,
        /,
    ) -> Verdict: ...
    @overload
    def check(
        self,
        request: dict[str, Any],
        may_block: Literal[False],
        user: UserId = None,
        tier: str | None = None,
        route: str | None = None,
        /,
    ) -> Verdict | None: ...
    def client_address(
        self, request: dict[str, Any], may_block: bool, /
    ) -> tuple[str, str | None] | None: ...
    @overload
    def wants(self, may_block: Literal[True], /) -> tuple[bool, bool]: ...
    @overload
    def wants(self, may_block: Literal[False], /) -> tuple[bool, bool] | None: ...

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

"""The types of arguments and results."""

from collections.abc import Mapping
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

from ratezone._native import Zone

Outcome: TypeAlias = Literal["allow", "delay", "challenge", "deny"]
Reason: TypeAlias = Literal[
    "within_limit", "over_limit", "never_fits", "exempt", "blocked", "dry_run", "degraded"
]
Color: TypeAlias = Literal["green", "yellow", "red"]

KeyPart: TypeAlias = str | bytes | int | IPv4Address | IPv6Address
Key: TypeAlias = KeyPart | tuple[KeyPart, ...]
Seconds: TypeAlias = float | timedelta
Path: TypeAlias = str | PathLike[str]
Config: TypeAlias = Path | Mapping[str, object]


class Arguments(TypedDict, total=False):
    """The arguments of `Zone.check`, for one request of `check_all` or `check_many`."""

    cost: int
    tier: str | None
    rate: str | None
    capacity: int | None
    max_delay: Seconds | None
    color: Color | None


Request: TypeAlias = tuple[str | Zone, Key] | tuple[str | Zone, Key, int | Arguments]


class ZoneStats(TypedDict):
    """One zone's settings, fill and counters, as `ratectl stats --json` gives them."""

    algorithm: str
    rate: str
    limit: int
    dry_run: bool
    size: int
    keys: int
    live_keys: int
    rated_keys: int
    max_keys: int
    allowed: int
    delayed: int
    denied: int
    would_deny: int
    degraded: int
    evicted: int

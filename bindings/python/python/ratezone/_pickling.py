"""A pickled limiter or zone is its address, so that a spawned process reaches the same usage."""

from typing import Literal, TypeAlias

from ratezone._native import Limiter, Zone, connect
from ratezone._types import Path

Address: TypeAlias = tuple[Path | None, Literal["shared", "socket"]]


def limiter(address: Address) -> Limiter:
    return connect(*address)


def zone(address: Address, name: str) -> Zone:
    return limiter(address).zone(name)

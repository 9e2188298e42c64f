"""Keys and traffic as users have them, for C and Python. `src/inputs.rs` has the same for Rust."""

import random
import string
import uuid
from collections.abc import Iterator
from ipaddress import IPv6Address
from typing import NamedTuple

KEYS = 10_000
ROUTES = ["GET /search", "POST /v1/orders", "GET /v1/items"]
FULL_ZONE_KEYS = 160_000
"""What a zone of the default size is rated for."""

Key = str | int | tuple[str, str]


class Input(NamedTuple):
    name: str
    kind: str
    """The zone's `key` setting."""
    keys: int
    """How many keys the zone is sized for."""
    traffic: list[Key]
    is_flood: bool = False
    """Whether each key is for one call only, in a zone that `filling` has left with no room."""

    def zone(self) -> str:
        """Slow enough that a key is still live when its turn comes again, as a peer's keys are."""
        size = max(10, -(-self.keys // 16_000))
        return f'{{ rate = "1/day", capacity = 1000000000, key = "{self.kind}", size = "{size}m" }}'

    def filling(self) -> int:
        """How much of the traffic goes before any is timed."""
        return 2 * self.keys if self.is_flood else len(self.traffic)


def user(number: int) -> str:
    """Distinct for each number, and with no pattern."""
    return f"user:{number * 0x9E3779B1 % 2**32}"


def inputs(flood_calls: int) -> Iterator[Input]:
    """Each is made when it is asked for. A flood has new keys for `flood_calls` timed calls."""
    draw = random.Random(11)

    def texts(length: int) -> list[str]:
        letters = string.ascii_letters + string.digits
        return ["".join(draw.choices(letters, k=length)) for _ in range(KEYS)]

    for length in (4, 12, 20, 64, 200):
        yield Input(f"text of {length} bytes", "text", KEYS, [*texts(length)])
    yield Input("secret tokens", "secret", KEYS, [*texts(43)])
    yield Input("mail addresses", "email", KEYS, [f"{name}@example.org" for name in texts(9)])
    yield Input(
        "a route and a token", "text", KEYS, [(draw.choice(ROUTES), it) for it in texts(43)]
    )
    bits = [draw.getrandbits(128) for _ in range(KEYS)]
    yield Input("UUIDs", "text", KEYS, [str(uuid.UUID(int=it)) for it in bits])
    yield Input("integers", "text", KEYS, [it % 10**9 for it in bits])
    yield Input(
        "IPv6, as text", "ip", KEYS, [str(IPv6Address(0x2001 << 112 | it >> 16)) for it in bits]
    )
    # A key's share of the traffic is inverse to its rank.
    count = 1_000_000
    zipf: list[Key] = [user(int(count ** draw.random())) for _ in range(count)]
    yield Input("Zipf traffic", "text", count, zipf)
    new: list[Key] = [user(number) for number in range(2 * FULL_ZONE_KEYS + flood_calls)]
    yield Input("a full zone, every key new", "text", FULL_ZONE_KEYS, new, is_flood=True)

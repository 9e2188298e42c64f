"""What is timed. Each contender runs the loop that its user would write, over a list of keys.

Every limit is far above what a run can use, so that every timed call passes and writes its key.
A cooldown has no such limit, so its calls are refusals.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import limits
import redis

import ratezone
import ratezone.limits

COUNT, PERIOD = 1_000_000_000, 3600
ITEM = limits.RateLimitItemPerSecond(COUNT, PERIOD)

Loop = Callable[[Sequence[Any]], object]


@dataclass(frozen=True)
class Contender:
    name: str
    loop: Loop
    """Makes one call for each key, and gives something true if the last one passed."""
    most_keys: int | None = None
    """Larger key sets are left out."""
    fill: Loop | None = None
    """Stores the keys, where `loop` would take a minute over that."""


def size_for(keys: int) -> str:
    return f"{max(10, keys // 15_000 + 1)}MiB"


def config_for(keys: int) -> str:
    # Slow enough that a key is still live when its turn comes again, as the peers' keys are.
    return f"""
        zones.api = {{ rate = "1/day", capacity = {COUNT}, size = "{size_for(keys)}" }}
        zones.signin = {{ algorithm = "login", size = "32MiB" }}
        zones.mail = {{ algorithm = "cooldown", gap = "1day" }}
        zones.spend = {{ algorithm = "budget", rate = "{COUNT * 1000}/month" }}
        zones.jobs = {{ algorithm = "concurrency", limit = 4 }}
    """


def looping(call: str, subject: object, passed: str = "result", *, is_async: bool = False) -> Loop:
    """Compiles a loop of its own for `call`, so that the interpreter specialises it for that."""
    source = (
        f"{'async ' if is_async else ''}def loop(keys, subject=subject, item=item):\n"
        f"    for key in keys:\n        result = {call}\n    return {passed}"
    )
    names: dict[str, Any] = {"subject": subject, "item": ITEM}
    exec(source, names)
    loop: Callable[..., Any] = names["loop"]
    if is_async:
        events = asyncio.new_event_loop()
        return lambda keys: events.run_until_complete(loop(keys))
    return loop


def fixed_window(uri: str) -> Loop:
    """The fixed window is the fastest strategy of `limits`."""
    storage = limits.storage.storage_from_string(uri)
    return looping("subject.hit(item, key)", limits.strategies.FixedWindowRateLimiter(storage))


def redis_filler(socket: Path) -> Loop:
    """Stores the counters that `limits` would."""

    def fill(keys: Sequence[str]) -> None:
        with redis.Redis(unix_socket_path=str(socket)) as store:
            for start in range(0, len(keys), 10_000):
                store.mset({f"LIMITS:{ITEM.key_for(it)}": 1 for it in keys[start : start + 10_000]})
            before = store.dbsize()
            fixed_window(f"redis+unix://{socket}")(keys[:1])
            assert store.dbsize() == before, "limits names its counters in another way"

    return fill


def floodgate() -> Any:
    return import_module("floodgate").FixedMapping(COUNT, timedelta(seconds=PERIOD))


def fastest(zone: ratezone.Zone) -> list[Contender]:
    """The calls that are timed on every input."""
    return [
        Contender("allow", looping("subject.allow(key)", zone)),
        Contender("check", looping("subject.check(key)", zone)),
        Contender("floodgate-rs", looping("subject.trigger(key)", floodgate(), "result is None")),
    ]


def guards(directory: Path) -> list[Contender]:
    limiter = ratezone.connect(directory, "shared")
    login = "subject.attempt(key, '192.0.2.7') and subject.success(key, '192.0.2.7')"
    login_async = login.replace("subject", "await subject").replace("(key", "_async(key")
    calls = [
        ("attempt + success", "signin", login),
        ("attempt + success, async", "signin", login_async),
        ("cooldown, refused", "mail", "subject.check(key).limit"),
        ("budget, check", "spend", "subject.check(key)"),
        ("reserve + settle", "spend", "subject.reserve(key, 5).settle(3)"),
        (
            "reserve + settle, async",
            "spend",
            "await (await subject.reserve_async(key, 5)).settle_async(3)",
        ),
        ("acquire + release", "jobs", "subject.acquire(key).release()"),
        (
            "acquire + release, async",
            "jobs",
            "await (await subject.acquire_async(key)).release_async()",
        ),
    ]
    return [
        Contender(name, looping(call, limiter.zone(zone), is_async="await" in call), 10_000)
        for name, zone, call in calls
    ]


def contenders(keys: int, directory: Path, redis_socket: Path) -> list[Contender]:
    shared = ratezone.connect(directory, "shared").zone("api")
    socket = ratezone.connect(directory, "socket").zone("api")
    # Its native class, which is faster than the public subclass.
    rust_py = import_module("rust_py_rate_limit._core").RateLimiter(COUNT, PERIOD)
    awaited = "await subject.check_async(key)"
    return [
        *fastest(shared),
        Contender("rust-py-rate-limit", looping("subject.allow(key)", rust_py)),
        # Its timer thread walks every key 100 times a second.
        Contender("limits, memory", fixed_window("memory://")),
        Contender(
            "limits, Redis",
            fixed_window(f"redis+unix://{redis_socket}"),
            fill=redis_filler(redis_socket),
        ),
        Contender(
            "limits, ratezone", fixed_window(f"ratezone://{directory}?size={size_for(keys)}")
        ),
        Contender("allow_async", looping("await subject.allow_async(key)", shared, is_async=True)),
        Contender("check_async", looping(awaited, shared, is_async=True)),
        Contender("check, socket", looping("subject.check(key)", socket)),
        Contender("check_async, socket", looping(awaited, socket, is_async=True)),
        *guards(directory),
    ]

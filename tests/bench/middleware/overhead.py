"""Times one route bare and under each limiter, in turns, and prints what each limiter adds.

The applications are called as a server calls them, with no socket, which would only add noise.
Every request passes, and comes with a browser's headers from one of 1,000 addresses. The peers use
memory storage and the fixed window, which are their fastest, in each way of installing them.
"""

import argparse
import asyncio
import gc
import io
import platform
import tempfile
import threading
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import flask
import flask_limiter
import flask_limiter.util
import slowapi
import slowapi.middleware
import slowapi.util
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import ratezone
import ratezone.asgi
import ratezone.wsgi
import tables

TARGET = 0.1
RATE = "1000000000/hour"
ADDRESSES = [f"198.51.{number // 250}.{number % 250}" for number in range(1000)]
HEADERS = {
    "host": "example.com",
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "accept": "application/json",
    "accept-language": "en-GB,en;q=0.5",
    "accept-encoding": "gzip, deflate, br",
    "referer": "https://example.com/",
    "cookie": "session=0123456789abcdef",
    "connection": "keep-alive",
}

Turn = Callable[[], tuple[int, int]]
"""Makes one request from each address, and gives the last one's status and number of headers."""


def asgi_turn(app: Any) -> Turn:
    headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    scope = {"type": "http", "method": "GET", "path": "/api/items", "root_path": ""}
    common = scope | {"query_string": b"", "headers": headers, "server": ("10.0.0.1", 80)}
    started: dict[str, Any] = {}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        nonlocal started
        if message["type"] == "http.response.start":
            started = message

    async def requests() -> tuple[int, int]:
        for address in ADDRESSES:
            await app(common | {"client": (address, 4711)}, receive, send)
        return started["status"], len(started["headers"])

    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(requests())


def wsgi_turn(app: Any) -> Turn:
    common: dict[str, Any] = {
        f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()
    }
    common |= {"REQUEST_METHOD": "GET", "SCRIPT_NAME": "", "PATH_INFO": "/api/items"}
    common |= {"QUERY_STRING": "", "wsgi.url_scheme": "http", "wsgi.input": io.BytesIO()}
    started: tuple[str, list[Any]] = ("", [])

    def start_response(status: str, headers: list[Any], exc_info: object = None) -> None:
        nonlocal started
        started = status, headers

    def requests() -> tuple[int, int]:
        for address in ADDRESSES:
            body = app(common | {"REMOTE_ADDR": address}, start_response)
            b"".join(body)
            body.close()
        return int(started[0][:3]), len(started[1])

    return requests


def ours(directory: str, with_headers: bool) -> ratezone.Limiter:
    config = {
        "http": {"ratelimit_headers": with_headers},
        "zones": {"api": {"rate": "1/day", "capacity": 1_000_000_000, "key": "ip"}},
        "rules": [{"prefix": "/api/", "limits": [{"zone": "api"}]}],
    }
    return ratezone.embedded(config, directory)


def starlette_app(*middleware: Middleware, limiter: Any = None, decorate: bool = False) -> Turn:
    async def items(request: Request) -> PlainTextResponse:
        return PlainTextResponse("ok")

    route = Route("/api/items", limiter.limit(RATE)(items) if decorate else items)
    app = Starlette(routes=[route], middleware=middleware)
    app.state.limiter = limiter
    return asgi_turn(app)


def asgi_field(directory: str, with_headers: bool) -> dict[str, Turn]:
    def peer(*limits: Any) -> slowapi.Limiter:
        key = slowapi.util.get_remote_address
        return slowapi.Limiter(key, default_limits=list(limits), headers_enabled=with_headers)

    own = Middleware(ratezone.asgi.RateLimitMiddleware, ours(directory, with_headers))
    theirs = Middleware(slowapi.middleware.SlowAPIASGIMiddleware)
    return {
        "bare": starlette_app(),
        "ratezone": starlette_app(own),
        "slowapi, middleware": starlette_app(theirs, limiter=peer(RATE)),
        "slowapi, decorator": starlette_app(limiter=peer(), decorate=True),
    }


def wsgi_field(directory: str, with_headers: bool) -> dict[str, Turn]:
    def flask_app(install: Callable[[flask.Flask, Callable[[], str]], Any] | None = None) -> Any:
        def items() -> str:
            return "ok"

        app = flask.Flask(__name__)
        app.get("/api/items")(items if install is None else install(app, items))
        return app

    def peer(app: flask.Flask, *limits: Any) -> flask_limiter.Limiter:
        key = flask_limiter.util.get_remote_address
        options: Any = {"storage_uri": "memory://", "headers_enabled": with_headers}
        return flask_limiter.Limiter(key, app=app, default_limits=list(limits), **options)

    own = ratezone.wsgi.RateLimitMiddleware(flask_app(), ours(directory, with_headers))
    return {
        "bare": wsgi_turn(flask_app()),
        "ratezone": wsgi_turn(own),
        "Flask-Limiter, default limit": wsgi_turn(
            flask_app(lambda app, it: peer(app, RATE) and it)
        ),
        "Flask-Limiter, decorator": wsgi_turn(flask_app(lambda app, it: peer(app).limit(RATE)(it))),
    }


def race(field: dict[str, Turn], with_headers: bool, rounds: int) -> dict[str, float]:
    """The median microseconds of this thread's CPU time that each adds to the bare route."""
    _, bare_headers = field["bare"]()
    for name, turn in field.items():
        status, headers = turn()
        if status != 200 or (headers > bare_headers) != (with_headers and name != "bare"):
            raise SystemExit(f"{name} answered {status} with {headers} headers")
    times: dict[str, list[float]] = {name: [] for name in field}
    for _ in range(rounds):
        for name, turn in field.items():
            gc.collect()
            start = time.thread_time_ns()
            turn()
            times[name].append((time.thread_time_ns() - start) / 1000 / len(ADDRESSES))
            # A peer's timer thread must not run in the next contender's turn.
            for thread in threading.enumerate():
                if isinstance(thread, threading.Timer):
                    thread.join()
    bare = times.pop("bare")
    added = {name: [a - b for a, b in zip(each, bare, strict=True)] for name, each in times.items()}
    return {"bare": median(bare)} | {name: median(each) for name, each in added.items()}


def report(title: str, columns: list[dict[str, float]], target: float | None) -> None:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    tables.heading(
        f"{title} on {python}: microseconds a request", "Limiter", "No headers", "With headers"
    )
    for name in columns[0]:
        sign = "" if name == "bare" else "+"
        tables.row(name, *(f"{column[name]:{sign}.2f}" for column in columns))
    peers = [name for name in columns[0] if name not in ("bare", "ratezone")]
    shares = [column["ratezone"] / min(column[name] for name in peers) for column in columns]
    tables.row("ratezone / the fastest peer", *(f"{share:.3f}" for share in shares))
    default = columns[1]["ratezone"] / min(columns[0][name] for name in peers)
    tables.row("the same, with headers only ours", "", f"{default:.3f}")
    if target is not None:
        tables.row("target", *(tables.verdict(target, is_met=it <= target) for it in shares))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=31, help="turns for each contender")
    rounds = parser.parse_args().rounds
    gc.disable()
    with tempfile.TemporaryDirectory(prefix="rz-", dir="/dev/shm") as directory:
        for title, field, target in (("ASGI", asgi_field, TARGET), ("WSGI", wsgi_field, None)):
            columns = [race(field(directory, each), each, rounds) for each in (False, True)]
            report(title, columns, target)


if __name__ == "__main__":
    main()

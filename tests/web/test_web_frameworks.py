"""The middleware's options and the FastAPI dependency, in this process."""

import asyncio
import time
from typing import Annotated
from wsgiref.validate import validator

import flask
import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response, WebSocket
from fastapi.responses import PlainTextResponse, StreamingResponse

import ratezone
import ratezone.asgi
import ratezone.wsgi
from ratezone.fastapi import RequestRefusedError, rate_limit, require
from web_support import CONFIG, START


@pytest.fixture(params=["shared", "socket"])
def limiter(daemon, request):
    served = daemon('trusted_proxies = ["10.0.0.0/8"]' + CONFIG, "--manual-clock", START)
    with ratezone.connect(served.directory, request.param) as limiter:
        yield limiter


def get(app, *paths, **headers):
    async def ask():
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://site") as client:
            return [await client.get(path, headers=headers) for path in paths]

    return asyncio.run(ask())


def codes(responses):
    return [response.status_code for response in responses]


def call(app, incoming="http.request", **scope):
    """The messages that `app` sends for one scope."""
    sent = []

    async def receive():
        return {"type": incoming}

    async def send(message):
        sent.append(message)

    asyncio.run(app({"type": "http", "method": "GET", "path": "/few"} | scope, receive, send))
    return sent


def with_any_page(app):
    @app.get("/job/fails")
    async def fails():
        raise ZeroDivisionError

    app.get("/items/{number}")(lambda number: number)
    app.get("/{page}")(lambda page: page)
    return app


def test_asgi_callbacks_give_the_user_the_tier_and_the_refusal(limiter):
    async def user(scope):
        return int(Request(scope).headers.get("user", 0)) or None

    app = with_any_page(FastAPI())
    app.add_middleware(
        ratezone.asgi.RateLimitMiddleware,
        limiter=limiter,
        user=user,
        tier=lambda scope: Request(scope).headers.get("tier"),
        on_refusal=lambda scope, verdict: PlainTextResponse(verdict.decision.zone, verdict.status),
    )
    assert codes(get(app, *["/user"] * 5, user="1", tier="pro")) == [200] * 4 + [429]
    assert codes(get(app, *["/user"] * 3)) == [200, 200, 429]
    *passed, refusal = get(app, *["/user"] * 3, user="2", tier="unheard of")
    assert codes(passed) == [200, 200]
    assert (refusal.text, refusal.headers["Retry-After"]) == ("users", "43200")
    assert codes(get(app, "/job/fails", "/job")) == [500, 200]


def test_asgi_changes_no_message_of_the_applications_and_takes_lists_for_pairs(limiter):
    start = {"type": "http.response.start", "status": 200, "headers": ((b"a", b"b"),)}

    async def app(scope, receive, send):
        await send(start)

    limited = ratezone.asgi.RateLimitMiddleware(app, limiter)
    for _ in range(2):
        (sent,) = call(limited, headers=([b"host", b"site"],), client=["192.0.2.1", 1])
        assert [name for name, _ in sent["headers"]] == [b"a", b"ratelimit", b"ratelimit-policy"]
    assert start["headers"] == ((b"a", b"b"),)
    assert call(limited, type="lifespan") == [start]


def test_a_websocket_is_closed_where_the_server_can_send_no_status(limiter):
    limiter.zone("few").charge("192.0.2.1", 3)
    limited = ratezone.asgi.RateLimitMiddleware(None, limiter)
    sent = call(limited, "websocket.connect", type="websocket", client=("192.0.2.1", 1))
    assert [message["type"] for message in sent] == ["websocket.close"]


def test_a_path_meets_the_same_rule_with_its_root_or_without(limiter):
    limited = ratezone.asgi.RateLimitMiddleware(with_any_page(FastAPI()), limiter)

    async def app(scope, receive, send):
        await limited(scope | {"root_path": "/shop"}, receive, send)

    assert codes(get(app, "/cart", "/shop/cart", "/cart", "/shop/cart")) == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("client", "forwarded", "expected"),
    [
        (("192.0.2.1", 5), "203.0.113.9", "192.0.2.1"),
        (("192.0.2.1", 5), "192.0.2.1:5, 203.0.113.9", "192.0.2.1"),
        (("10.1.1.1", 5), "203.0.113.9, 192.0.2.1", "192.0.2.1"),
        # Port 0 is uvicorn's doing.
        (("192.0.2.1", 0), "192.0.2.1", "192.0.2.1"),
        (("203.0.113.9", 0), "203.0.113.9, 192.0.2.1", "192.0.2.1"),
        (("203.0.113.9", 0), "203.0.113.9, 192.0.2.1, 10.1.1.1", "192.0.2.1"),
    ],
)
def test_the_address_behind_a_proxy_on_another_host(limiter, client, forwarded, expected):
    scope = {"type": "http", "client": client, "server": ("10.9.9.9", 80)}
    request = Request(scope | {"headers": [(b"x-forwarded-for", forwarded.encode())]})
    assert asyncio.run(ratezone.client_address_async(request, limiter)) == expected
    assert ratezone.client_address(request, limiter) == expected


def test_mistakes_are_named(limiter):
    with pytest.raises(TypeError, match=r"ratezone\.connect"):
        ratezone.asgi.RateLimitMiddleware(None, limiter.zone("few"))
    with pytest.raises(TypeError, match="scope"):
        ratezone.client_address("192.0.2.1")
    with pytest.raises(TypeError, match="a user id must be"):
        call(ratezone.asgi.RateLimitMiddleware(None, limiter, user=lambda scope: 1.5))
    limiter.close()
    with pytest.raises(ratezone.ClosedError):
        call(ratezone.asgi.RateLimitMiddleware(None, limiter))


def test_the_dependency_knows_the_user_and_the_route_and_charges_once(limiter):
    def user(user: Annotated[str | None, Header()] = None):
        return user

    limits = [Depends(rate_limit(limiter, user=user, tier=lambda: "pro")) for _ in range(2)]
    app = with_any_page(FastAPI(dependencies=limits))
    *passed, refusal = get(app, *(f"/items/{number}" for number in range(4)))
    assert [it.headers["RateLimit"].split(";")[1] for it in passed] == ["a=2", "a=1", "a=0"]
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "28800")
    assert refusal.headers["Content-Type"] == "application/problem+json"
    for name in ("ann", "bob"):
        assert codes(get(app, *["/user"] * 5, user=name)) == [200] * 4 + [429]
    assert codes(get(app, "/job/fails", "/job")) == [500, 200]
    assert [it["name"] for it in app.openapi()["paths"]["/job/fails"]["get"]["parameters"]] == [
        "user"
    ]


def test_the_dependency_holds_its_slot_while_streaming_and_takes_a_handler(limiter):
    app, router = FastAPI(), APIRouter(dependencies=[Depends(rate_limit(limiter))])
    app.add_exception_handler(RequestRefusedError, lambda *_: PlainTextResponse("later", 503))

    def slots_left():
        yield str(limiter.zone("jobs").peek("127.0.0.1").remaining)

    router.get("/job")(lambda: StreamingResponse(slots_left()))
    router.get("/few")(lambda: None)
    app.include_router(router)
    assert [it.text for it in get(app, "/job", "/job", *["/few"] * 4)] == [
        *["0", "0"],
        *["null"] * 3,
        "later",
    ]


@pytest.mark.parametrize("has_dependency", [True, False])
def test_require_answers_the_refusal_of_a_routes_own_call(limiter, has_dependency):
    app = FastAPI(dependencies=[Depends(rate_limit(limiter))] * has_dependency)

    @app.get("/own")
    def own():
        with require(limiter.zone("jobs").acquire("ann")) as hold:
            assert hold.allowed
            require(limiter.zone("jobs").peek("ann"))

    for refusal in get(app, "/own", "/own"):
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert ("problem+json" in refusal.headers["Content-Type"]) == has_dependency
    assert limiter.zone("jobs").peek("ann").remaining == 1


@pytest.mark.parametrize("path", ["/hold", "/async-hold", "/decorated"])
def test_the_dependency_answers_a_refused_block_or_function(limiter, path):
    app, jobs = FastAPI(dependencies=[Depends(rate_limit(limiter))]), limiter.zone("jobs")
    entered = []

    @app.get("/hold")
    def hold():
        with jobs.acquire("ann"):
            entered.append(path)

    @app.get("/async-hold")
    async def async_hold():
        async with jobs.acquire_async("ann"):
            entered.append(path)

    @app.get("/decorated")
    @limiter.zone("site").limit(key="192.0.2.7", cost=101)
    def decorated():
        entered.append(path)

    with jobs.acquire("ann"):
        (refusal,) = get(app, path)
    zone = "site" if path == "/decorated" else "jobs"
    assert (refusal.status_code, refusal.json()["violated-policies"], entered) == (429, [zone], [])


def test_the_dependency_leaves_a_refused_block_to_the_applications_handler(limiter):
    app, jobs = FastAPI(dependencies=[Depends(rate_limit(limiter))]), limiter.zone("jobs")
    app.add_exception_handler(ratezone.RateLimitedError, lambda *_: Response(status_code=418))

    @app.get("/hold")
    def hold():
        with jobs.acquire("ann"):
            pass

    with jobs.acquire("ann"):
        assert [answer.status_code for answer in get(app, "/hold")] == [418]


def test_the_dependency_refuses_a_websocket(limiter):
    app = FastAPI(dependencies=[Depends(rate_limit(limiter))])

    @app.websocket("/socket")
    async def socket(connection: WebSocket):
        await connection.accept()

    scope = {"type": "websocket", "path": "/socket", "headers": [], "query_string": b""}
    scope["extensions"] = {"websocket.http.response": {}}
    firsts = [call(app, "websocket.connect", **scope)[0] for _ in range(4)]
    assert [message.get("status") for message in firsts] == [None, None, None, 429]


def test_wsgi_callbacks_give_the_user_the_tier_and_the_refusal(limiter):
    app = flask.Flask(__name__)
    app.get("/<page>")(lambda page: ratezone.client_address(flask.request))
    limited = ratezone.wsgi.RateLimitMiddleware(
        app.wsgi_app,
        limiter,
        user=lambda environ: environ.get("HTTP_USER"),
        tier=lambda environ: environ.get("HTTP_TIER"),
        on_refusal=lambda environ, verdict: flask.Response("later", 503, {"Retry-After": "5"}),
        hold_delayed=True,
    )
    app.wsgi_app = validator(limited)

    def ask(path, times, **headers):
        return [app.test_client().get(path, headers=headers, buffered=True) for _ in range(times)]

    assert codes(ask("/user", 5, user="ann", tier="pro")) == [200] * 4 + [503]
    passed, _, refusal = ask("/user", 3, user="bob")
    assert (passed.text, refusal.headers.getlist("Retry-After")) == ("127.0.0.1", ["5"])
    assert codes(ask("/job", 2)) == [200, 200]
    started = time.monotonic()
    assert codes(ask("/brisk", 3)) == [200] * 3
    assert time.monotonic() - started >= 0.15


def test_wsgi_frees_the_slot_when_the_application_raises(limiter):
    limited = ratezone.wsgi.RateLimitMiddleware(lambda environ, start: 1 / 0, limiter)
    environs = [{"REQUEST_METHOD": "GET", "PATH_INFO": "/job"} for _ in range(2)]
    for environ in environs:
        with pytest.raises(ZeroDivisionError):
            limited(environ, None)

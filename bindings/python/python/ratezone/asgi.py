"""Applies the `[[rules]]` of the configuration to an ASGI application.

app = RateLimitMiddleware(app, ratezone.connect())
"""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias, TypeVar

from ratezone import _http
from ratezone._http import VERDICT, client_address
from ratezone._native import Gate, Limiter, Verdict
from ratezone._types import UserId

__all__ = ["RateLimitMiddleware", "client_address"]

_T = TypeVar("_T")
_Scope: TypeAlias = MutableMapping[str, Any]
_Send: TypeAlias = Callable[[Any], Awaitable[None]]
_Receive: TypeAlias = Callable[[], Awaitable[Any]]
_App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]
_OfScope: TypeAlias = Callable[[_Scope], _T | Awaitable[_T]]

_REQUESTS = frozenset({"http", "websocket"})
_STARTS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})
_BODIES = frozenset({"http.response.body", "http.response.pathsend", "http.response.zerocopysend"})


class RateLimitMiddleware:
    """Decides each request and WebSocket handshake before `app` sees it.

    `user`, `tier` and `route` are functions of the scope. `on_refusal(scope, verdict)` gives the
    ASGI application, such as a Starlette response, that answers a refusal, or None for the usual
    answer. Each may be a coroutine function.
    """

    def __init__(
        self,
        app: _App,
        limiter: Limiter,
        *,
        user: _OfScope[UserId] | None = None,
        tier: _OfScope[str | None] | None = None,
        route: _OfScope[str | None] | None = None,
        on_refusal: Callable[[_Scope, Verdict], _App | Awaitable[_App | None] | None] | None = None,
    ) -> None:
        self.app = app
        self._gate = Gate(_http.require_limiter(limiter), "asgi", True)
        self._user, self._tier, self._route = user, tier, route
        self._has_callbacks = not (user is None and tier is None and route is None)
        self._on_refusal = on_refusal

    async def __call__(self, scope: Any, receive: _Receive, send: _Send) -> None:
        # A request that simply passes takes this one frame, and one for each message.
        if scope["type"] not in _REQUESTS:
            return await self.app(scope, receive, send)
        verdict = None if self._has_callbacks else self._gate.check(scope, False)
        if verdict is None:
            verdict = await self._check(scope)
            is_plain = verdict._is_plain
        elif not (is_plain := verdict._is_plain):
            _http.warn(verdict._warning)
        scope[VERDICT] = verdict
        if is_plain:
            if verdict._has_headers:
                send = _adding_headers(send, verdict)
            return await self.app(scope, receive, send)
        if not verdict:
            return await self._refuse(scope, receive, send, verdict)
        try:
            await _http.sit_out_delay(verdict)
            await self.app(scope, receive, _releasing(_adding_headers(send, verdict), verdict))
        finally:
            await _http.release(verdict)

    async def _check(self, scope: Any) -> Verdict:
        user = tier = route = None
        wants_user, wants_route = await _http.wants(self._gate)
        if self._user is not None and wants_user:
            user = await _http.resolved(self._user(scope))
        if self._tier is not None:
            tier = await _http.resolved(self._tier(scope))
        if self._route is not None and wants_route:
            route = await _http.resolved(self._route(scope))
        return await _http.check_async(self._gate, scope, user, tier, route)

    async def _refuse(self, scope: Any, receive: _Receive, send: _Send, verdict: Verdict) -> None:
        if self._on_refusal is not None:
            answer = await _http.resolved(self._on_refusal(scope, verdict))
            if answer is not None:
                await answer(scope, receive, _adding_headers(send, verdict))
                return
        await _send_refusal(scope, receive, send, verdict)


async def _send_refusal(scope: Any, receive: _Receive, send: _Send, verdict: Verdict) -> None:
    kind = "http.response"
    if scope["type"] == "websocket":
        kind = "websocket.http.response"
        if (await receive())["type"] != "websocket.connect":
            return
        if kind not in (scope.get("extensions") or ()):
            # The server answers 403, and can send no other status.
            return await send({"type": "websocket.close", "code": 1013})
    status, _, lines, body = verdict._refusal(_http.accept_of(scope))
    headers = [(name.lower().encode(), value.encode()) for name, value in lines]
    await send({"type": f"{kind}.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.body", "body": b"" if scope.get("method") == "HEAD" else body})


def _adding_headers(send: _Send, verdict: Verdict) -> _Send:
    if not verdict._has_headers:
        return send

    async def send_with_headers(message: Any) -> None:
        await send(verdict._with_headers(message) if message["type"] in _STARTS else message)

    return send_with_headers


def _releasing(send: _Send, verdict: Verdict) -> _Send:
    """Frees the slots just before the last bytes go, in time for the client's next request."""
    if not verdict._holds_slots:
        return send

    async def send_and_release(message: Any) -> None:
        if message["type"] in _BODIES and not message.get("more_body"):
            await _http.release(verdict)
        await send(message)

    return send_and_release

"""Applies the `[[rules]]` of the configuration as a FastAPI dependency.

    app = FastAPI(dependencies=[Depends(rate_limit(ratezone.connect(), user=current_user_id))])

Unlike the middleware, it knows the route, and takes the user and the tier from other dependencies.
"""

from collections.abc import AsyncIterator, Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Response
from starlette.requests import HTTPConnection

from ratezone import _http
from ratezone._errors import RateLimitedError
from ratezone._http import VERDICT, client_address
from ratezone._native import Decision, Gate, Limiter, Verdict

__all__ = ["RequestRefusedError", "client_address", "rate_limit", "require", "send_refusal"]

_CHECKED = "ratezone.dependency"

_Decided = TypeVar("_Decided", bound=Decision)


class RequestRefusedError(HTTPException):
    """A refusal. Register a handler for it to send an answer of your own."""

    def __init__(self, verdict: Verdict) -> None:
        status, phrase, _, _ = verdict._refusal(b"")
        super().__init__(status, phrase, dict(verdict._headers(status)))
        self.verdict = verdict


async def send_refusal(request: HTTPConnection, error: RequestRefusedError) -> Response:
    """The usual handler of `RequestRefusedError`."""
    status, _, headers, body = error.verdict._refusal(_http.accept_of(dict(request.scope)))
    return Response(body, status, dict(headers))


def require(decision: _Decided) -> _Decided:
    """Gives back a decision or a hold that allows, and else raises `RequestRefusedError`."""
    if not decision:
        raise RequestRefusedError(Verdict._of(decision))
    return decision


def _handlers(scope: Any) -> dict[Any, Any]:
    handlers: dict[Any, Any] = scope.get("starlette.exception_handlers", ({},))[0]
    return handlers


def _handle_refusals(scope: Any) -> None:
    # Where Starlette keeps its handlers elsewhere, it answers as for any HTTPException.
    _handlers(scope).setdefault(RequestRefusedError, send_refusal)


def rate_limit(
    limiter: Limiter,
    *,
    user: Callable[..., Any] | None = None,
    tier: Callable[..., Any] | None = None,
) -> Callable[..., AsyncIterator[Verdict]]:
    """A dependency that gives the `Verdict`, or raises `RequestRefusedError`.

    `user` and `tier` are dependencies, which give the user's id and the name of a tier, or None.
    A `RateLimitedError` from the route, as of a refused hold, becomes a `RequestRefusedError` too,
    unless the application has a handler for it.
    """
    gate = Gate(_http.require_limiter(limiter), "asgi", True)
    # A dependency costs FastAPI more than the decision does, so none stands in for an absent one.
    given = {"user": user, "tier": tier}

    async def limit(
        connection: HTTPConnection, response: Response, **known: Any
    ) -> AsyncIterator[Verdict]:
        scope: Any = connection.scope
        if (earlier := scope.get(_CHECKED)) is not None and earlier[0] is limiter:
            yield earlier[1]
            return
        route = getattr(scope.get("route"), "path", None)
        verdict = await _http.check_async(gate, scope, route=route, **known)
        scope[VERDICT], scope[_CHECKED] = verdict, (limiter, verdict)
        if not verdict:
            _handle_refusals(scope)
            raise RequestRefusedError(verdict)
        try:
            await _http.sit_out_delay(verdict)
            status = getattr(scope.get("route"), "status_code", None) or 200
            response.headers.update(dict(verdict._headers(status)))
            yield verdict
        except RequestRefusedError:
            _handle_refusals(scope)
            raise
        except RateLimitedError as error:
            if not _handlers(scope).keys().isdisjoint(type(error).__mro__):
                raise
            _handle_refusals(scope)
            raise RequestRefusedError(Verdict._of(error.decision)) from error
        finally:
            await _http.release(verdict)

    *fixed, _ = signature(limit).parameters.values()
    injected = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[Any, Depends(dependency)])
        for name, dependency in given.items()
        if dependency is not None
    ]
    vars(limit)["__signature__"] = Signature([*fixed, *injected])
    return limit

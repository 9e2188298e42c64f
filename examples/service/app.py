"""A service with a login, a reset mail, two tiers and a paid upstream. See ratezone.toml."""

from typing import Annotated

import httpx
from fastapi import BackgroundTasks, Body, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator

import accounts
import ratezone
from accounts import User
from ratezone.fastapi import rate_limit, require

limiter = ratezone.connect()
signin, mail = limiter.zone("signin"), limiter.zone("mail")
upstream = httpx.Client(transport=httpx.HTTPTransport(uds="upstream.sock"), timeout=30)

# Lower-case ASCII, so that no two accounts are one key of the login zone.
Email = Annotated[
    str, Body(embed=True, pattern="^[!-~]+@[!-~]+$", max_length=254), AfterValidator(str.lower)
]
Text = Annotated[str, Body(min_length=1)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def visitor(bearer: Bearer) -> User | None:
    # It does not raise, so that a request with a bad token is counted too, by its address.
    return accounts.owner("session", bearer.credentials) if bearer else None


Visitor = Annotated[User | None, Depends(visitor)]


async def user_id(user: Visitor) -> str | None:
    return user.email if user else None


async def user_tier(user: Visitor) -> str | None:
    return user.tier if user else None


async def signed_in(user: Visitor) -> User:
    if user is None:
        raise HTTPException(401, "Log in first.", {"WWW-Authenticate": "Bearer"})
    return user


# This applies the [[rules]] to every route, and answers the routes' own refusals.
app = FastAPI(dependencies=[Depends(rate_limit(limiter, user=user_id, tier=user_tier))])


@app.exception_handler(RequestValidationError)
async def name_the_mistakes(_: Request, error: RequestValidationError) -> JSONResponse:
    # FastAPI's own answer repeats the input, which may be a password.
    return JSONResponse({"detail": [[it["loc"], it["msg"]] for it in error.errors()]}, 422)


@app.post("/login")
def log_in(request: Request, email: Email, password: Text) -> dict[str, str]:
    address = ratezone.client_address(request)
    require(signin.attempt(email, address))  # A failure until `success`, for any name.
    if not accounts.password_is_right(email, password):
        raise HTTPException(401, "Wrong email or password.")
    signin.success(email, address)
    return {"token": accounts.issue("session", email)}


@app.post("/forgot", status_code=202)
def forgot(email: Email, afterwards: BackgroundTasks) -> dict[str, str]:
    afterwards.add_task(mail_a_code, email)  # So neither the answer nor its time tells who exists.
    return {"detail": "If that is an account, a code is in its mail."}


def mail_a_code(email: str) -> None:
    if accounts.exists(email) and mail.allow(email):
        # Send a real mail here, and keep the code out of the log.
        print(f"Mail to {email}: your code is {accounts.issue('reset', email)}", flush=True)


@app.post("/reset", status_code=204)
def reset(code: Text, password: Annotated[str, Body(min_length=15)]) -> None:
    user = accounts.owner("reset", code)
    if user is None:
        raise HTTPException(403, "That code is wrong, used or too old.")
    accounts.set_password(user.email, password)
    signin.reset(user.email)  # Opens an account that guesses have slowed or locked.
    mail.reset(user.email)


@app.get("/api/me")
def me(user: Annotated[User, Depends(signed_in)]) -> dict[str, str | int]:
    left = limiter.zone("spend").peek(user.email, tier=user.tier).remaining
    return {"tier": user.tier or "free", "cents_left": left}


@app.post("/api/complete")
def complete(
    user: Annotated[User, Depends(signed_in)],
    prompt: Text,
    max_words: Annotated[int, Body(ge=1, le=1000)] = 50,
) -> dict[str, str | int]:
    # The most that the call can cost, and a slot: both, or neither and the answer is 429.
    with limiter.reserve_all(
        [("spend", user.email, {"cost": max_words, "tier": user.tier}), ("calls", user.email)]
    ) as hold:
        try:
            order = {"prompt": prompt, "max_words": max_words}
            answer = upstream.post("http://upstream/complete", json=order).raise_for_status().json()
        except httpx.HTTPError as error:
            if isinstance(error, httpx.ConnectError):
                hold.cancel()  # Nothing was sent. After any other failure we may be billed.
            raise HTTPException(502, "The upstream failed.") from error
        hold.settle(answer["cents"])
    return {"text": answer["text"], "cents": answer["cents"]}

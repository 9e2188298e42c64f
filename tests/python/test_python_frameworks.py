"""Flask-Limiter under real gunicorn, and slowapi."""

import asyncio
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import slowapi
from fastapi import FastAPI, Request, Response
from limits.strategies import STRATEGIES
from slowapi.errors import RateLimitExceeded

import ratezone.limits  # noqa: F401
from python_support import HERE, running
from support import PATIENCE, wait_until


def answers_of_gunicorn(scratch, storage_uri, *options):
    """The statuses of 1,000 requests to four workers."""
    socket, hooks = scratch / "http.sock", scratch / "hooks.py"
    hooks.write_text(
        f"post_worker_init = lambda worker: open(f'{scratch}/ready-{{worker.pid}}', 'w').close()"
    )
    command = [sys.executable, "-m", "gunicorn", "--workers=4", f"--bind=unix:{socket}", *options]
    command += [f"--config={hooks}", f"--pythonpath={HERE}", "--no-control-socket", "flask_app:app"]
    with running(*command, env=os.environ | {"STORAGE_URI": storage_uri}, cwd=scratch) as server:
        try:
            wait_until(lambda: len(list(scratch.glob("ready-*"))) == 4, "all workers are up")
            transport = httpx.HTTPTransport(uds=str(socket))
            client = httpx.Client(transport=transport, timeout=PATIENCE, trust_env=False)
            with client, ThreadPoolExecutor(8) as pool:
                responses = list(pool.map(client.get, ["http://localhost/"] * 1000))
        finally:
            server.terminate()
            server.wait(PATIENCE)
    assert len({response.headers["Worker"] for response in responses}) > 1
    return Counter(response.status_code for response in responses)


def test_four_gunicorn_workers_pass_exactly_100_of_1000_with_no_daemon(scratch):
    assert answers_of_gunicorn(scratch, "ratezone://") == {200: 100, 429: 900}


def test_four_preloaded_workers_pass_exactly_100_of_1000_beside_a_daemon(scratch, daemon):
    served = daemon()
    answers = answers_of_gunicorn(scratch, f"ratezone://{served.directory}", "--preload")
    assert answers == {200: 100, 429: 900}
    assert served.stats()["limits.fixed-window"]["live_keys"] == 1


@pytest.mark.parametrize("strategy", sorted(STRATEGIES))
def test_slowapi_refuses_past_the_limit_and_sends_its_headers(strategy):
    app = FastAPI()
    app.add_exception_handler(RateLimitExceeded, slowapi._rate_limit_exceeded_handler)
    app.state.limiter = limiter = slowapi.Limiter(
        lambda: "everyone", storage_uri="ratezone://", strategy=strategy, headers_enabled=True
    )

    @app.get("/")
    @limiter.limit("3/year")
    async def limited(request: Request):
        return Response()

    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return [await client.get("http://localhost/") for _ in range(4)]

    responses = asyncio.run(ask())
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert [response.headers["X-RateLimit-Remaining"] for response in responses] == list("2100")

"""The shared vectors, through every form of the Python calls."""

import asyncio
import inspect

import pytest

import ratezone
from python_support import on_both_transports
from support import vectors

ARGUMENTS = ("cost", "tier", "rate", "capacity", "max_delay", "color")


def request(line):
    key = tuple(line["key"]) if isinstance(line["key"], list) else line["key"]
    return line["zone"], key, {name: line[name] for name in ARGUMENTS if name in line}


def plain(result):
    if isinstance(result, list):
        return [plain(each) for each in result]
    return result.kind if isinstance(result, ratezone.Error) else result.as_dict()


def call(limiter, step, suffix):
    method = step.get("op", "check") + suffix
    if "requests" in step:
        return getattr(limiter, method)([request(line) for line in step["requests"]])
    zone, key, arguments = request(step)
    return getattr(limiter.zone(zone), method)(key, **arguments)


@on_both_transports
@pytest.mark.parametrize("suffix", ["", "_async"], ids=["plain", "async"])
def test_every_vector_gives_its_decision(daemon, transport, suffix):
    shared = vectors.load()
    served = daemon(shared.config, "--manual-clock", shared.start)

    async def replay(limiter):
        now = shared.start
        for step in shared.steps:
            if step["t"] != now:
                served.set_time(now := step["t"])
            try:
                result = call(limiter, step, suffix)
                result = await result if inspect.isawaitable(result) else result
            except ratezone.Error as error:
                result = error.results or error
            vectors.assert_step(step, plain(result))

    with ratezone.connect(served.directory, transport) as limiter:
        assert limiter.transport == transport
        asyncio.run(replay(limiter))

"""wait(), the decorator, and that nothing holds the GIL or the event loop while it waits."""

import asyncio
import inspect
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from limits import parse
from limits.aio.strategies import FixedWindowRateLimiter
from limits.storage import storage_from_string

import ratezone
import ratezone.limits
from python_support import on_both_transports, running, state_of, stopped, zones
from support import PATIENCE, wait_until


@pytest.fixture
def sandbox(ratezone_sandbox):
    queue = {"algorithm": "leaky-bucket", "rate": "1/m", "burst": 5}
    return ratezone_sandbox(zones(api={"rate": "1/m", "capacity": 2}, queue=queue), start=0)


@pytest.fixture(params=["plain", "async"])
def wait(request):
    if request.param == "plain":
        return ratezone.Zone.wait
    return lambda *args, **kwargs: asyncio.run(ratezone.Zone.wait_async(*args, **kwargs))


@pytest.mark.parametrize(("zone", "times"), [("api", [0, 0, 60]), ("queue", [0, 60, 120])])
def test_a_wait_ends_just_when_the_call_passes(sandbox, wait, zone, times):
    for expected in times:
        decision = wait(sandbox.zone(zone), "ann")
        assert (decision.outcome, decision.delay, sandbox.time) == ("allow", 0, expected)


def test_a_wait_that_cannot_end_in_time_is_refused_at_once_and_uncharged(sandbox, wait):
    api = sandbox.zone("api")
    assert wait(api, "ann", 2)
    assert wait(api, "ann", timeout=59.9).retry_after == 60
    assert wait(api, "ann", 3).reason == "never_fits"
    assert sandbox.time == 0
    assert wait(api, "ann", timeout=60)


@on_both_transports
def test_waits_on_the_real_clock_keep_to_the_rate(daemon, transport, wait):
    served = daemon('zones.api = { rate = "50/s", capacity = 1 }')
    api = ratezone.connect(served.directory, transport).zone("api")
    start = time.monotonic()
    assert all(wait(api, "ann") for _ in range(6))
    assert time.monotonic() - start >= 0.1


def test_ctrl_c_interrupts_a_wait(scratch):
    program = """if True:
        import signal, sys, ratezone
        signal.signal(signal.SIGINT, signal.default_int_handler)
        api = ratezone.embedded({"zones": {"api": {"rate": "1/day"}}}, sys.argv[1]).zone("api")
        try:
            print(api.allow("ann"), flush=True)
            api.wait("ann")
        except KeyboardInterrupt:
            print("interrupted")
    """
    with running(sys.executable, "-c", program, scratch) as waiter:
        assert waiter.stdout.readline() == "True\n"
        wait_until(lambda: state_of(waiter.pid) == "S", "it sleeps")
        waiter.send_signal(signal.SIGINT)
        assert waiter.communicate(timeout=PATIENCE)[0] == "interrupted\n"


def test_ctrl_c_interrupts_a_connect_that_waits_for_a_daemon(scratch, monkeypatch):
    monkeypatch.setenv("RATEZONE_WAIT", "1h")
    program = """if True:
        import ratezone, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("ready", flush=True)
            ratezone.connect(sys.argv[1])
        except KeyboardInterrupt:
            print("interrupted")
    """
    with running(sys.executable, "-c", program, scratch) as waiter:
        assert waiter.stdout.readline() == "ready\n"
        wait_until(lambda: state_of(waiter.pid) == "S", "it sleeps")
        waiter.send_signal(signal.SIGINT)
        assert waiter.communicate(timeout=PATIENCE)[0] == "interrupted\n"


def test_connect_waits_for_a_daemon_as_long_as_it_is_told(scratch, daemon, monkeypatch):
    monkeypatch.setenv("RATEZONE_WAIT", "soon")
    with pytest.raises(ratezone.Error, match="RATEZONE_WAIT"):
        ratezone.connect(scratch / "run")
    monkeypatch.setenv("RATEZONE_WAIT", "200ms")
    started = time.monotonic()
    with pytest.raises(ratezone.NoDaemonError):
        ratezone.connect(scratch / "run")
    assert time.monotonic() - started >= 0.2
    monkeypatch.setenv("RATEZONE_WAIT", f"{PATIENCE}s")
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(ratezone.connect, scratch / "run")
        daemon(directory=scratch / "run")
        assert connecting.result().zone("api").allow("ann")


def test_an_async_wait_lets_other_tasks_run_and_can_be_cancelled(scratch):
    api = ratezone.embedded(zones(api="1/day"), scratch).zone("api")

    async def main():
        assert await api.wait_async("ann")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(api.wait_async("ann"), 0.02)

    asyncio.run(main())


def test_the_decorator_raises_with_the_decision_and_keeps_the_function_as_it_was(sandbox):
    @sandbox.zone("api").limit(key=lambda user, **_: user, cost=lambda _, pages=1: pages)
    def export(user, pages=1):
        """Exports."""
        return f"{user} {pages}"

    assert (export("ann", pages=2), export("bob")) == ("ann 2", "bob 1")
    with pytest.raises(ratezone.RateLimitedError, match=r"'api' .* after 60.0 seconds") as caught:
        export("ann")
    assert caught.value.decision.retry_after == 60
    assert (export.__name__, export.__doc__) == ("export", "Exports.")
    assert list(inspect.signature(export).parameters) == ["user", "pages"]


def test_the_decorator_waits_if_asked_and_gives_each_function_a_key_of_its_own(sandbox):
    patient = sandbox.zone("api").limit(timeout=None)

    @patient
    def plain():
        return sandbox.time

    @patient
    async def awaited():
        return sandbox.time

    assert inspect.iscoroutinefunction(awaited)
    assert [plain() for _ in range(3)] == [0, 0, 60]
    assert [asyncio.run(awaited()) for _ in range(3)] == [60, 60, 120]


def test_the_decorator_refuses_what_it_would_have_to_block_the_event_loop_for(sandbox):
    async def stream():
        yield

    with pytest.raises(TypeError, match="wait_async"):
        sandbox.zone("api").limit()(stream)


# A call that held the GIL or the loop would keep the test from continuing the daemon, and so
# would end by timing out, with a degraded decision or an error.


@pytest.mark.parametrize(
    "call",
    [
        "api.allow('a') and api.peek('a').remaining == 4",
        "not api.check('a').degraded",
        "not api.wait('a').degraded",
        "not limiter.check_all([(api, 'a')]).degraded",
        "not limiter.check_many([(api, 'a')])[0].degraded",
        "limiter.zone('other')",
        "limiter.stats()",
        "ratezone.connect(directory, 'socket')",
    ],
)
def test_other_threads_run_while_a_call_waits_on_a_stopped_daemon(daemon, call):
    served = daemon('zones.api.rate = "5/day"\nzones.other.rate = "5/day"')
    limiter = ratezone.connect(served.directory, "socket")
    names = {"limiter": limiter, "api": limiter.zone("api"), "directory": served.directory}
    with ThreadPoolExecutor(1) as pool:
        thread = pool.submit(threading.get_native_id).result()
        with stopped(served):
            names["started"] = started = []
            result = pool.submit(eval, f"started.append(1) or {call}", {**names, **globals()})
            wait_until(lambda: started and waits_on_a_socket(thread), "the call waits")
            assert not result.done()
        assert result.result()
    assert served.stats()["api"]["degraded"] == 0


def waits_on_a_socket(thread):
    """Whether it sleeps while this thread leaves the GIL free."""
    return all(time.sleep(0.005) or state_of(thread) == "S" for _ in range(3))


def test_the_event_loop_runs_while_calls_wait_on_a_stopped_daemon(daemon):
    served = daemon('zones.api.rate = "50/day"\nzones.other.rate = "5/day"')
    limiter = ratezone.connect(served.directory, "socket")
    api = limiter.zone("api")

    @api.limit()
    async def limited():
        return True

    async def main():
        with stopped(served):
            on_a_key = ["allow", "check", "peek", "charge", "refund", "reset", "wait"]
            calls = [getattr(api, f"{name}_async")(name) for name in on_a_key]
            calls += [limiter.check_all_async([("other", "a")]), limiter.zone_async("other")]
            calls += [limiter.check_many_async([(api, "a")]), limited()]
            tasks = [asyncio.create_task(call) for call in calls]
            finished, _ = await asyncio.wait(tasks, timeout=0.05)
            assert not finished
        return await asyncio.gather(*tasks)

    results = asyncio.run(main())
    assert all(results)
    assert not any(getattr(result, "degraded", False) for result in results)
    assert served.stats()["api"]["allowed"] == 5


def test_in_shared_memory_an_async_call_needs_no_thread(sandbox, scratch):
    def at_once(coroutine):
        with pytest.raises(StopIteration) as finished:
            coroutine.send(None)
        return finished.value.value

    api = sandbox.zone("api")
    assert at_once(api.allow_async("ann")) is True
    assert at_once(sandbox.limiter.check_all_async([("api", "ann")]))
    assert not at_once(api.check_async("ann"))
    window = FixedWindowRateLimiter(storage_from_string(f"async+ratezone://{scratch}"))
    assert asyncio.run(window.hit(parse("1/day")))
    assert not at_once(window.hit(parse("1/day")))

"""The storage for the `limits` package."""

import asyncio
import hashlib
import inspect
import random
import sys
import time
from types import SimpleNamespace

import limits.aio.strategies
import limits.errors
import pytest
from limits import parse
from limits.storage import MemoryStorage, storage_from_string
from limits.strategies import STRATEGIES

import ratezone
import ratezone.limits
from python_support import race, running, zones
from support import PATIENCE, wait_until

START = 1_767_225_600
each_strategy = pytest.mark.parametrize("strategy", sorted(STRATEGIES))


class Awaiting:
    """Calls an async object's methods from plain code."""

    def __init__(self, subject, loop):
        self.subject, self.loop = subject, loop

    def __getattr__(self, name):
        method = getattr(self.subject, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *args, **kwargs: self.loop.run_until_complete(method(*args, **kwargs))


@pytest.fixture(params=["plain", "async"])
def open_window(request):
    """`open_window(strategy, directory)` gives a strategy and its storage."""
    loop = asyncio.new_event_loop()

    def make(strategy, directory, **options):
        if request.param == "plain":
            storage = storage_from_string(f"ratezone://{directory}", **options)
            return STRATEGIES[strategy](storage), storage
        storage = storage_from_string(f"async+ratezone://{directory}", **options)
        window = limits.aio.strategies.STRATEGIES[strategy](storage)
        return Awaiting(window, loop), Awaiting(storage, loop)

    yield make
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()


@pytest.fixture
def clock(daemon, monkeypatch):
    """A daemon's manual clock, which `time.time` follows."""
    served = daemon('zones.clock = { rate = "1/ms", capacity = 1 }', "--manual-clock", START)
    ticks = ratezone.connect(served.directory).zone("clock")
    clock = SimpleNamespace(now=START, directory=served.directory)

    def advance(seconds):
        # On a manual clock, a wait moves the time.
        ticks.charge("clock", round(seconds * 1000))
        assert ticks.wait("clock") and ticks.reset("clock")
        clock.now += seconds

    clock.advance = advance
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


@each_strategy
def test_it_gives_the_answers_and_times_of_the_memory_storage(
    clock, open_window, monkeypatch, strategy
):
    # Its clean-up thread races with a clock that jumps, and it is right without it.
    monkeypatch.setattr(MemoryStorage, "_MemoryStorage__expire_events", lambda _: None)
    ours, _ = open_window(strategy, clock.directory)
    memory = STRATEGIES[strategy](storage_from_string("memory://"))
    items, chance, answers = [parse("3/10 seconds"), parse("20/minute")], random.Random(1), set()
    for step in range(600):
        # The two differ at the very instant when an entry ends, so no two steps are a period apart.
        clock.advance(chance.choice([0, 0, 0, 0, 1, 1, 2, 7]) + 0.001)
        call, cost = (chance.choice(items), chance.choice("ab")), chance.choice([1, 1, 2, 5])
        method = chance.choice(["hit", "hit", "hit", "test"])
        answer = getattr(ours, method)(*call, cost=cost)
        assert answer == getattr(memory, method)(*call, cost=cost), step
        answers.add(answer)
        got, expected = ours.get_window_stats(*call), memory.get_window_stats(*call)
        assert got.remaining == expected.remaining, step
        if got.remaining < call[0].amount:
            assert got.reset_time == pytest.approx(expected.reset_time, rel=0, abs=1e-4), step
    assert answers == {True, False}


def test_the_counter_is_plain_and_ends_a_period_after_its_first_increment(clock, open_window):
    _, storage = open_window("fixed-window", clock.directory)
    clock.advance(17)
    assert (storage.get("k"), storage.get_expiry("k")) == (0, START + 17)
    assert storage.incr("k", 60) == 1
    clock.advance(59)
    assert storage.incr("k", 60, amount=10**12) == 10**12 + 1
    assert (storage.get("k"), storage.get_expiry("k")) == (10**12 + 1, START + 77)
    clock.advance(1)
    assert (storage.get("k"), storage.incr("k", 60)) == (0, 1)


@each_strategy
@pytest.mark.parametrize("limit", [0, 1, 8, 9, 1000, 10**9])
def test_limits_of_every_size_are_exact(clock, open_window, strategy, limit):
    window, item = open_window(strategy, clock.directory, size="8MiB")[0], parse(f"{limit}/year")
    assert limit == 0 or window.hit(item, cost=limit)
    assert not window.hit(item)
    assert window.get_window_stats(item).remaining == 0


def test_an_entry_that_straddles_two_windows_is_counted_once(clock, monkeypatch):
    storage = storage_from_string(f"ratezone://{clock.directory}")
    readings = [START + 59.9]
    monkeypatch.setattr(time, "time", lambda: readings.pop() if readings else START + 60)
    assert storage.acquire_sliding_window_entry("k", 5, 60)
    assert storage.get_sliding_window("k", 60) == (0, 0, 1, 120)


@each_strategy
def test_clear_and_reset_reach_what_another_storage_counted(clock, open_window, strategy):
    (window, _), item = open_window(strategy, clock.directory), parse("1/day")
    other_window, other = open_window(strategy, clock.directory)
    assert all(window.hit(item, key) for key in "abc")
    clock.advance(5)
    other_window.clear(item, "a")
    assert [window.test(item, key) for key in "abc"] == [True, False, False]
    assert other.check()
    assert other.reset() == 2
    assert all(window.hit(item, key) for key in "abc")


@each_strategy
def test_processes_with_no_daemon_pass_exactly_the_limit_and_store_no_key(scratch, strategy):
    program = f"""if True:
        import limits, ratezone.limits
        storage = limits.storage.storage_from_string("ratezone://{scratch}/run")
        window = limits.strategies.STRATEGIES["{strategy}"](storage)
        print("ready", flush=True)
        open(0).read()
        print(sum(window.hit(limits.parse("100/year"), "hunter2") for _ in range(100)))
    """
    assert sum(race([[sys.executable, "-c", program]] * 3)) == 100
    assert not any(b"hunter2" in file.read_bytes() for file in (scratch / "run").iterdir())


@each_strategy
def test_long_keys_are_limited_cleared_and_kept_apart(clock, open_window, strategy):
    (window, _), item = open_window(strategy, clock.directory), parse("1/day")
    keys = ["x" * 9000 + "a", "x" * 9000 + "b", "\N{GRINNING FACE}" * 2100, "\ud800" * 9000]
    assert [window.hit(item, key) for key in keys * 2] == [True] * 4 + [False] * 4
    assert window.get_window_stats(item, keys[0]).remaining == 0
    window.clear(item, keys[0])
    assert [window.test(item, key) for key in keys] == [True, False, False, False]


def test_a_short_key_cannot_pose_as_a_long_one(scratch):
    storage, long = storage_from_string(f"ratezone://{scratch}"), "x" * 9000
    digest = hashlib.blake2b(long.encode(), digest_size=32)
    keys = [long, digest.hexdigest(), "\xff" + digest.digest().decode("latin-1"), ""]
    assert [storage.incr(key, 60) for key in keys] == [1] * 4


@pytest.mark.parametrize("first_call", ["hit", "clear", "reset", "check"])
def test_its_zones_come_back_after_the_daemon_rebuilds_the_directory(
    daemon, open_window, first_call
):
    served, item = daemon(), parse("2/day")
    window, storage = open_window("fixed-window", served.directory)
    assert window.hit(item)
    witness = ratezone.connect(served.directory).zone("limits.fixed-window")

    def is_gone():
        try:
            witness.peek("k")
        except ratezone.UnknownZoneError:
            return True
        return False

    (served.directory / "ratezone.control").unlink()
    served.ratectl("reload")
    wait_until(is_gone, "the zone has gone")
    if first_call == "clear":
        window.clear(item)
    elif first_call == "reset":
        assert storage.reset() == 0
    elif first_call == "check":
        assert storage.check()
    assert [window.hit(item) for _ in range(3)] == [True, True, False]


def test_it_does_not_wait_for_a_daemon(scratch, monkeypatch):
    monkeypatch.setenv("RATEZONE_WAIT", "1h")
    program = f"""if True:
        import limits, ratezone.limits
        storage = limits.storage.storage_from_string("ratezone://{scratch}/run")
        print(storage.reset(), storage.incr("k", 60))
    """
    with running(sys.executable, "-c", program) as worker:
        assert worker.communicate(timeout=PATIENCE)[0] == "0 1\n"


def test_a_bad_size_is_an_error_even_if_the_zone_exists(scratch):
    assert storage_from_string(f"ratezone://{scratch}").incr("k", 60) == 1
    with pytest.raises(ratezone.ConfigError, match="plenty"):
        storage_from_string(f"ratezone://{scratch}?size=plenty").incr("k", 60)


@pytest.mark.parametrize("query", ["", "?size=64MiB"])
def test_a_zone_that_the_daemon_defines_is_used_as_it_is(daemon, open_window, query):
    served = daemon("""
        [zones."limits.fixed-window"]
        algorithm = "fixed-window"
        aligned = false
        rate = "1/s"
        key = "secret"
        size = "1MiB"
    """)
    window, _ = open_window("fixed-window", f"{served.directory}{query}")
    assert [window.hit(parse("2/day")) for _ in range(3)] == [True, True, False]
    stats = served.stats()["limits.fixed-window"]
    assert (stats["size"], stats["live_keys"]) == (1 << 20, 1)


def test_the_size_in_the_uri_resizes_the_zone_and_keeps_its_usage(scratch):
    assert storage_from_string(f"ratezone://{scratch}").incr("k", 60) == 1
    assert storage_from_string(f"ratezone://{scratch}?size=1MiB").incr("k", 60) == 2
    assert ratezone.connect(scratch).stats()["limits.fixed-window"]["size"] == 1 << 20


@each_strategy
@pytest.mark.parametrize("on_error", ["allow", "deny"])
def test_with_no_decision_it_follows_on_error(ratezone_sandbox, monkeypatch, strategy, on_error):
    counter = {"algorithm": "fixed-window", "aligned": False, "rate": "1/s", "on_error": on_error}
    log = {"algorithm": "sliding-log", "rate": "8/s", "on_error": on_error}
    names = {"limits.fixed-window": counter, "limits.sliding-window-counter": counter}
    sandbox = ratezone_sandbox(zones(**names, **{"limits.moving-window.8": log}))
    monkeypatch.setattr("ratezone.limits._zones.connect_now", lambda _: sandbox.limiter)
    storage = storage_from_string("ratezone://")
    window, item = STRATEGIES[strategy](storage), parse("5/day")
    with sandbox.degraded():
        assert window.hit(item) == window.test(item) == (on_error == "allow")
        assert not storage.check()
    assert storage.check()


@pytest.mark.parametrize(
    ("uri", "message"),
    [("ratezone://tmp/zones", "names a host"), ("ratezone://?sise=1m", r"only one is \?size")],
)
def test_a_bad_uri_says_what_to_write(uri, message):
    with pytest.raises(limits.errors.ConfigurationError, match=message):
        storage_from_string(uri)


def test_errors_are_wrapped_on_request(scratch, open_window):
    ratezone.embedded(zones(**{"limits.fixed-window": "1/s"}), scratch)
    with pytest.raises(ratezone.ConfigError, match='set algorithm = "fixed-window"'):
        open_window("fixed-window", scratch)[1].incr("k", 60)
    with pytest.raises(limits.errors.StorageError):
        open_window("fixed-window", scratch, wrap_exceptions=True)[1].incr("k", 60)

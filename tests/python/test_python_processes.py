"""One limit over threads, forked and spawned processes, and other languages."""

import copy
import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import ratezone
from python_support import HERE, on_both_transports, race, zones
from support import BINARIES, PATIENCE, ROOT

# No unit comes back while a test runs.
CONFIG = 'zones.api = {{ rate = "1/day", capacity = {} }}'


def count_passes(zone, calls=500):
    return sum(zone.allow("key") for _ in range(calls))


@on_both_transports
def test_threads_that_share_a_zone_pass_exactly_the_limit(daemon, transport):
    api = ratezone.connect(daemon(CONFIG.format(1000)).directory, transport).zone("api")
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(count_passes, [api] * 8)) == 1000


@on_both_transports
def test_forked_children_use_the_zone_that_their_parent_is_using(daemon, transport):
    api = ratezone.connect(daemon(CONFIG.format(1000)).directory, transport).zone("api")
    context = multiprocessing.get_context("fork")
    counts = context.Queue()
    children = [context.Process(target=lambda: counts.put(count_passes(api))) for _ in range(4)]
    total = count_passes(api, 10)
    for child in children:
        child.start()
    total += count_passes(api) + sum(counts.get(timeout=PATIENCE) for _ in children)
    for child in children:
        child.join()
    assert total == 1000


@on_both_transports
def test_a_zone_and_a_limiter_can_be_sent_to_spawned_processes(daemon, transport):
    limiter = ratezone.connect(daemon(CONFIG.format(1000)).directory, transport)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert sum(pool.map(count_passes, [limiter.zone("api")] * 4)) == 1000
        assert pool.submit(getattr, limiter, "transport").result() == transport
        assert pool.submit(limiter.check_all, [("api", "key")]).result().reason == "over_limit"


@on_both_transports
def test_a_limiter_and_its_zone_that_are_pickled_together_stay_together(daemon, transport):
    limiter = ratezone.connect(daemon(CONFIG.format(9)).directory, transport)
    pickled = pickle.dumps((limiter.zone("api"), limiter))
    (api, first), (_, second) = pickle.loads(pickled), pickle.loads(pickled)
    second.close()
    assert first.check_all([(api, "key")]).remaining == 8
    assert copy.copy(api).check("key").remaining == 7
    assert copy.copy(first).transport == transport


@on_both_transports
def test_closing_a_limiter_under_other_threads_stops_them_cleanly(daemon, transport):
    limiter = ratezone.connect(daemon().directory, transport)
    api, busy = limiter.zone("api"), threading.Barrier(5)

    def work():
        busy.wait()
        with pytest.raises(ratezone.ClosedError):
            while True:
                api.check("key"), limiter.check_many([("api", "key")] * 50)

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work) for _ in range(4)]
        busy.wait()
        limiter.stats()
        limiter.close()
        assert [worker.result() for worker in workers] == [None] * 4


def test_racing_embedded_starts_share_one_limit_that_ratectl_reads(scratch, ratectl):
    config = zones(api={"rate": "1/day", "capacity": 100})
    program = f"""if True:
        import ratezone
        print("ready", flush=True)
        open(0).read()
        api = ratezone.embedded({config}, {str(scratch / "run")!r}).zone("api")
        print(sum(api.allow("key") for _ in range(50)))
    """
    assert sum(race([[sys.executable, "-c", program]] * 8)) == 100
    stats = json.loads(ratectl("--runtime-dir", scratch / "run", "stats", "--json").stdout)
    assert (stats["zones"]["api"]["allowed"], stats["zones"]["api"]["denied"]) == (100, 300)


def test_c_python_and_rust_racing_on_one_key_pass_exactly_the_limit(daemon, scratch):
    c, rust = scratch / "c", BINARIES / "test-racer"
    linking = [f"-L{BINARIES}", "-lratezone", f"-Wl,-rpath,{BINARIES}"]
    subprocess.run(["cc", "-Iinclude", "tests/c/racer.c", *linking, "-o", c], cwd=ROOT, check=True)

    # Above what any two languages ask for, so that each must have had its share.
    limit, calls = 260_000, {"shared": 100_000, "socket": 3000}
    served = daemon(CONFIG.format(limit))
    counts = race(
        [*program, served.directory, transport, "api", "key", calls[transport]]
        for program in ([c], [rust], [sys.executable, HERE / "racer.py"])
        for transport in calls
    )
    assert sum(counts) == limit
    assert served.stats()["api"]["denied"] == 3 * sum(calls.values()) - limit

"""Times ratezone and its peers in turns, in one process, and prints medians and ratios."""

import argparse
import gc
import itertools
import platform
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import Any

from contenders import Contender, config_for, contenders, fastest, floodgate

import ratezone
import tables
from inputs import Input, Key, inputs

# (ours, a peer, the least ratio wanted)
RATIOS = [
    ("allow", "floodgate-rs", 2),
    ("allow", "rust-py-rate-limit", 2),
    ("check", "limits, memory", 20),
    ("check", "limits, Redis", 400),
    ("limits, ratezone", "limits, memory", None),
    ("limits, ratezone", "limits, Redis", None),
]
TURN_SECONDS = 0.03
SEQUENCE = 1_000_000
CALLS_PER_TURN = 50_000
FLOOD_CALLS_PER_TURN = 10_000
TAIL_CALLS = 200_000

Medians = dict[str, float]


@contextmanager
def server(command: Sequence[str | Path], socket: Path, log: Path) -> Iterator[None]:
    with log.open("a") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not socket.exists():
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.01)
            yield
        finally:
            process.terminate()


def turn(contender: Contender, keys: Sequence[Key]) -> float:
    """Nanoseconds a call, with the loop around it."""
    start = time.perf_counter_ns()
    passed = contender.loop(keys)
    elapsed = time.perf_counter_ns() - start
    if not passed:
        raise SystemExit(f"{contender.name} refused a call")
    # A peer's timer thread must not run in the next contender's turn.
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()
    return elapsed / len(keys)


def race(field: list[Contender], key_count: int, rounds: int) -> Medians:
    # Strings are made in the order of use, as a server has each request's key fresh in the cache.
    numbers = random.Random(1).choices(range(key_count), k=SEQUENCE)
    sequence = [f"user:{number:09}" for number in numbers]
    everyone = [f"user:{number:09}" for number in range(key_count)]
    calls = {}
    for contender in field:
        if contender.fill:
            contender.fill(everyone)
        # The socket's keys are those that shared memory has filled in.
        elif "socket" not in contender.name:
            turn(contender, everyone)
        calls[contender.name] = int(TURN_SECONDS * 1e9 / turn(contender, sequence[:500])) + 1
    times: dict[str, list[float]] = {contender.name: [] for contender in field}
    positions = random.Random(2)
    for _ in range(rounds):
        for contender in field:
            count = min(calls[contender.name], SEQUENCE // 4)
            start = positions.randrange(SEQUENCE - count)
            times[contender.name].append(turn(contender, sequence[start : start + count]))
    return {name: median(each) for name, each in times.items()}


def measure(key_count: int, rounds: int) -> Medians:
    with tempfile.TemporaryDirectory(prefix="rz-", dir="/dev/shm") as name:
        home = Path(name)
        config, directory, redis = home / "zones.toml", home / "run", home / "redis.sock"
        config.write_text(config_for(key_count))
        daemon: list[str | Path] = ["ratezoned", "--config", config, "--runtime-dir", directory]
        store = ["redis-server", "--port", "0", "--unixsocket", str(redis), "--save", ""]
        log = home / "log"
        with server(daemon, directory / "ratezone.sock", log), server(store, redis, log):
            field = contenders(key_count, directory, redis)
            field = [each for each in field if key_count <= (each.most_keys or key_count)]
            return race(field, key_count, rounds)


def report(results: dict[int, Medians]) -> None:
    columns, counts = list(results.values()), [f"{count} keys" for count in results]
    python = f"{platform.python_implementation()} {platform.python_version()}"
    tables.heading(f"{python}, with Redis on a Unix socket: ns a call", "Call", *counts)
    for name in dict.fromkeys(name for column in columns for name in column):
        tables.row(name, *(f"{column[name]:.1f}" if name in column else "" for column in columns))
    tables.heading("Times as fast as the peers", "Calls", *counts, "Geometric mean", "Target")
    for ours, peer, target in RATIOS:
        ratios = [column[peer] / column[ours] for column in columns]
        mean = geometric_mean(ratios)
        verdict = "" if target is None else tables.verdict(target, is_met=mean >= target)
        tables.row(f"{ours} / {peer}", *(f"{ratio:.2f}" for ratio in (*ratios, mean)), verdict)


def stretches(keys: Input) -> Iterator[Sequence[Key]]:
    """The keys of each turn."""
    step = FLOOD_CALLS_PER_TURN if keys.is_flood else CALLS_PER_TURN
    traffic = keys.traffic * -(-step // len(keys.traffic))
    starts = range(keys.filling() if keys.is_flood else 0, len(traffic), step)
    return (traffic[at : at + step] for at in itertools.cycle(starts))


def tail(call: Callable[[Any], object], turns: Iterator[Sequence[Key]]) -> list[str]:
    """p50, p99 and p99.9 of single calls, each with a reading of the clock in it."""
    times, clock = list[int](), time.perf_counter_ns
    for key in itertools.islice(itertools.chain.from_iterable(turns), TAIL_CALLS):
        start = clock()
        call(key)
        times.append(clock() - start)
    cuts = quantiles(times, n=1000)
    return [f"{cuts[index]:.0f}" for index in (499, 989, 998)]


def race_on(keys: Input, zone: ratezone.Zone, rounds: int) -> tuple[list[float], list[str]]:
    """The time of each of the fastest calls, and the tails of `check` and of its peer."""
    field, turns, peer = fastest(zone), stretches(keys), floodgate()
    filling = keys.traffic[: keys.filling()]
    for contender in field:
        turn(contender, filling)
    for key in filling:
        peer.trigger(key)
    times = [[turn(contender, next(turns)) for contender in field] for _ in range(rounds)]
    medians = [median(each) for each in zip(*times, strict=True)]
    return medians, [*tail(zone.check, turns), *tail(peer.trigger, turns)]


def report_inputs(rounds: int) -> None:
    title = (
        "Inputs from Python: ns a call, and how many times as long floodgate-rs takes as allow()"
    )
    tables.heading(title, "Keys", "Count", "`allow()`", "`check()`", "floodgate-rs", "Ratio")
    ratios, tails = [], {}
    for keys in inputs(3 * rounds * FLOOD_CALLS_PER_TURN + 2 * TAIL_CALLS):
        with tempfile.TemporaryDirectory(prefix="rz-", dir="/dev/shm") as home:
            Path(home, "zones.toml").write_text(f"zones.bench = {keys.zone()}")
            with ratezone.embedded(Path(home, "zones.toml"), home) as limiter:
                times, tails[keys.name] = race_on(keys, limiter.zone("bench"), rounds)
        ratios.append(times[2] / times[0])
        tables.row(keys.name, str(keys.keys), *(f"{it:.1f}" for it in times), f"{ratios[-1]:.2f}")
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f}x against floodgate-rs")

    cuts = ("p50", "p99", "p99.9")
    columns = [f"{name} {cut}" for name in ("`check()`", "floodgate-rs") for cut in cuts]
    tables.heading("Single calls from Python: ns, with a reading of the clock", "Keys", *columns)
    for name, cells in tails.items():
        tables.row(name, *cells)
    tables.row("`id()` in place of either", *tail(id, itertools.repeat(range(1000))) * 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[1, 10_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=15, help="turns for each contender")
    arguments = parser.parse_args()
    gc.disable()
    report({count: measure(count, arguments.rounds) for count in arguments.keys})
    report_inputs(arguments.rounds)


if __name__ == "__main__":
    main()

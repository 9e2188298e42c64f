"""Times ratezone and its peers in turns, in one process, and prints medians and ratios."""

import argparse
import gc
import platform
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

from contenders import Contender, config_for, contenders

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

Medians = dict[str, float]


@contextmanager
def server(command: Sequence[str | Path], socket: Path) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while not socket.exists():
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} did not start")
                time.sleep(0.01)
            yield
        finally:
            process.terminate()


def turn(contender: Contender, keys: Sequence[str]) -> float:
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
        # The socket's keys are those that shared memory has filled in.
        if "socket" not in contender.name:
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
        with server(daemon, directory / "ratezone.sock"), server(store, redis):
            field = contenders(key_count, directory, redis)
            field = [each for each in field if key_count <= (each.most_keys or key_count)]
            return race(field, key_count, rounds)


def report(results: dict[int, Medians]) -> None:
    def row(title: str, cells: Sequence[str]) -> None:
        print(f"{title:<38}" + "".join(f"{cell:>12}" for cell in cells))

    columns = list(results.values())
    row("ns a call, median; keys:", [f"{count:,}" for count in results])
    for name in dict.fromkeys(name for column in columns for name in column):
        row(name, [f"{column[name]:,.1f}" if name in column else "-" for column in columns])
    print()
    row("times as fast; keys:", [*(f"{count:,}" for count in results), "geo. mean", "target"])
    for ours, peer, target in RATIOS:
        ratios = [column[peer] / column[ours] if peer in column else None for column in columns]
        if measured := [ratio for ratio in ratios if ratio is not None]:
            mean = geometric_mean(measured)
            verdict = "" if target is None else f"{target}, {'met' if mean >= target else 'MISSED'}"
            cells = ["-" if ratio is None else f"{ratio:.2f}" for ratio in (*ratios, mean)]
            row(f"{ours} / {peer}", [*cells, verdict])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[1, 10_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=15, help="turns for each contender")
    arguments = parser.parse_args()
    print(f"{platform.python_implementation()} {platform.python_version()}; Redis on a Unix socket")
    gc.disable()
    report({count: measure(count, arguments.rounds) for count in arguments.keys})


if __name__ == "__main__":
    main()

"""Times checks, guards and the HTTP call from Rust, and from C through both libraries.

The contenders share one processor, one set of zones and the same keys, and take short turns, so
that noise falls on all alike. A ratio is the median of each round's own ratio. Each
contender is started several times, since one process can be lucky in where its memory lies.
"""

import contextlib
import itertools
import math
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

import tables
from inputs import KEYS, Input, Key, inputs, user

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve() / "release"

SIZES = {1: "1MiB", 10_000: "10MiB", 1_000_000: "80MiB"}
# A login is an attempt and a success; a reserve is settled; an acquire is given back.
GUARDS = {
    "login": 'algorithm = "login", address_rate = "1000000000/s"',
    "reserve": 'algorithm = "budget", rate = "1000000000000/month"',
    "acquire": 'algorithm = "concurrency", limit = 4',
}
RULE = 'rules = [{ prefix = "/api/", limits = [{ zone = "bench" }] }]'
CHECKS = ("allow", "check")
TURNS_PER_START = 3
CALLS_PER_TURN = 50_000
FLOOD_CALLS_PER_TURN = 5_000

Contenders = dict[str, "subprocess.Popen[str]"]


class Case(NamedTuple):
    keys: Input
    calls: tuple[str, ...]
    form: str
    zone: str


def build(scratch: Path) -> dict[str, Path]:
    cargo = "cargo build --quiet --locked --release -p ratezone-ffi --lib --example contender"
    subprocess.run(cargo.split(), cwd=ROOT, check=True)
    programs = {"Rust": RELEASE / "examples/contender"}
    libraries = {
        "C shared": [f"-L{RELEASE}", "-lratezone", f"-Wl,-rpath,{RELEASE}"],
        "C static": [f"{RELEASE}/libratezone.a", "-lpthread", "-ldl", "-lm"],
    }
    for name, library in libraries.items():
        programs[name] = scratch / name.replace(" ", "-")
        source = [f"-I{ROOT}/include", f"{HERE}/contender.c"]
        subprocess.run(["cc", "-O2", *source, *library, "-o", programs[name]], check=True)
    return programs


def line_of(key: Key) -> str:
    return "\t".join(key) if isinstance(key, tuple) else str(key)


def turn(contender: "subprocess.Popen[str]", call: str, keys: range, calls: int) -> float:
    """Nanoseconds a call."""
    assert contender.stdin and contender.stdout
    print(call, "bench", keys.start, len(keys), calls, file=contender.stdin, flush=True)
    nanoseconds, allowed = map(int, contender.stdout.readline().split())
    if allowed != calls:
        raise SystemExit(f"only {allowed} of {calls} calls were allowed")
    return nanoseconds / calls


@contextlib.contextmanager
def started(programs: dict[str, Path], arguments: list[str]) -> Iterator[Contenders]:
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        yield {
            name: stack.enter_context(
                subprocess.Popen([program, *arguments], stdin=pipe, stdout=pipe, text=True)
            )
            for name, program in programs.items()
        }


def stretches(keys: Input) -> Iterator[tuple[range, int]]:
    """The keys of each turn, and its number of calls."""
    count = len(keys.traffic)
    if keys.is_flood:
        starts = range(keys.filling(), count, FLOOD_CALLS_PER_TURN)
        return ((range(at, at + starts.step), starts.step) for at in starts)
    length = min(count, CALLS_PER_TURN)
    starts = range(0, count, length)
    return itertools.cycle((range(at, at + length), CALLS_PER_TURN) for at in starts)


def measure(programs: dict[str, Path], case: Case) -> None:
    times = {call: {name: list[float]() for name in programs} for call in case.calls}
    filling, turns = range(case.keys.filling()), stretches(case.keys)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        rules = RULE if "http" in case.calls else ""
        Path(home, "config").write_text(f"zones.bench = {case.zone}\n{rules}")
        Path(home, "keys").write_text("".join(f"{line_of(key)}\n" for key in case.keys.traffic))
        arguments = [f"{home}/config", f"{home}/run", f"{home}/keys", case.form]
        for order in itertools.permutations(programs):
            with started(programs, arguments) as contenders:
                # This also maps the zone's pages into each process.
                for contender in contenders.values():
                    turn(contender, case.calls[0], filling, len(filling))
                for call, name in itertools.product(case.calls, order * TURNS_PER_START):
                    times[call][name].append(turn(contenders[name], call, *next(turns)))
    for call, each in times.items():
        medians = [f"{statistics.median(turns):.1f}" for turns in each.values()]
        rust = each.pop("Rust")
        ratios = [
            f"{statistics.median(c / r for c, r in zip(turns, rust, strict=True)):.2f}"
            for turns in each.values()
        ]
        tables.row(f"`{call}`", case.keys.name, str(case.keys.keys), *medians, *ratios)


def plain_cases() -> Iterator[Case]:
    def texts(count: int) -> Input:
        return Input("text", "text", count, [user(number) for number in range(count)])

    def addresses(count: int) -> Input:
        traffic: list[Key] = [str(IPv4Address(10 << 24 | number)) for number in range(count)]
        return Input("IPv4", "ip", count, traffic)

    def zone(keys: Input) -> str:
        return f'{{ rate = "1000000000/s", key = "{keys.kind}", size = "{SIZES[keys.keys]}" }}'

    for form, make in (("text", texts), ("ipv4", addresses)):
        yield from (Case(keys, CHECKS, form, zone(keys)) for keys in map(make, SIZES))
    for call, settings in GUARDS.items():
        yield Case(texts(KEYS), (call,), "text", f"{{ {settings} }}")
    keys = addresses(KEYS)
    yield Case(keys, ("http",), "ipv4", zone(keys))


def varied_cases(contenders: int) -> Iterator[Case]:
    turns = math.factorial(contenders) * TURNS_PER_START * len(CHECKS) * contenders
    forms = {str: "text", int: "integer", tuple: "pair"}
    for keys in inputs(turns * FLOOD_CALLS_PER_TURN):
        yield Case(keys, CHECKS, forms[type(keys.traffic[0])], keys.zone())


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        programs = build(Path(scratch))
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        columns = ["Call", "Keys", "Count", *programs, "Shared / Rust", "Static / Rust"]
        for title, cases in (("C", plain_cases()), ("Inputs from C", varied_cases(len(programs)))):
            tables.heading(f"{title}: ns a call", *columns, words=2)
            for case in cases:
                measure(programs, case)


if __name__ == "__main__":
    main()

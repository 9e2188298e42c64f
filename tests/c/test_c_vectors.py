"""tests/vectors.json, written out as C calls and run under Valgrind."""

import itertools
import json
import re
from decimal import Decimal

import pytest

from c_programs import HERE, IN_BUILD, TRANSPORTS, VALGRIND, compile_c, meeting, talking
from support import ROOT, vectors

VECTORS = vectors.load()
MOMENTS = [(t, list(steps)) for t, steps in itertools.groupby(VECTORS.steps, lambda s: s["t"])]
HEADER = (ROOT / "include/ratezone.h").read_text()
ERRORS = {int(n): word.lower() for word, n in re.findall(r"RATEZONE_ERROR_(\w+) = (\d+)", HEADER)}
NEVER = 2**64 - 1


def string(text):
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'


def key(value):
    if isinstance(value, list):
        parts = ", ".join(map(key, value))
        return f"ratezone_key_parts((ratezone_key[]){{{parts}}}, {len(value)})"
    return f"ratezone_key_bytes({string(value)}, {len(value.encode())})"


def options(call):
    spellings = {
        "tier": string,
        "rate": string,
        "capacity": str,
        "max_delay": lambda seconds: int(Decimal(str(seconds)) * 10**9),
        "color": lambda color: f"RATEZONE_COLOR_{color.upper()}",
    }
    fields = [f".{name} = {spell(call[name])}" for name, spell in spellings.items() if name in call]
    return f"&(ratezone_options){{{', '.join(fields)}}}" if fields else "NULL"


def arguments(call):
    target = f"zone({string(call['zone'])}), {key(call['key'])}"
    return (
        target
        if call.get("op") == "reset"
        else f"{target}, {call.get('cost', 1)}u, {options(call)}"
    )


def statement(step):
    op = step.get("op", "check")
    if "requests" not in step:
        return f"one(ratezone_{op}({arguments(step)}, &decision), &decision);"
    shared = {name: step[name] for name in step.keys() & {"max_delay"}}
    each = ", ".join(f"{{{arguments(shared | request)}, true}}" for request in step["requests"])
    requests = f"(ratezone_request[]){{{each}}}, {len(step['requests'])}"
    if op == "check_many":
        return f"many({requests});"
    return f"one(ratezone_check_all(limiter, {requests}, &decision), &decision);"


def in_seconds(got):
    if isinstance(got, list):
        return list(map(in_seconds, got))
    if isinstance(got, int):
        return ERRORS[got]
    times = {name: None if got[name] == NEVER else got[name] / 1e9 for name in vectors.TIMES}
    return got | times | {"color": got["color"] or None}


@pytest.fixture(scope="module")
def replayer(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vectors")
    lines = [line for _, steps in MOMENTS for line in ['meet("time");', *map(statement, steps)]]
    (directory / "steps.inc").write_text("\n".join(lines) + "\n")
    return compile_c(HERE / "vectors.c", directory / "vectors", [f"-I{directory}", *IN_BUILD])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_vectors_pass_through_c(replayer, daemon, transport):
    server = daemon(VECTORS.config, "--manual-clock", VECTORS.start)
    with talking(*VALGRIND, replayer, server.directory, transport) as process:
        for time, steps in MOMENTS:
            with meeting(process, "time"):
                server.set_time(time)
            for step in steps:
                vectors.assert_step(step, in_seconds(json.loads(process.stdout.readline())))

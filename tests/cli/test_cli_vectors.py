"""The vectors through `ratectl replay`, and through its calls on both transports."""

import json

import pytest

from support import vectors

VECTORS = vectors.load()
ARGUMENTS = ("cost", "tier", "rate", "capacity", "max_delay", "color")

# The command line has one exit status for every kind of error, so the message must tell them apart.
ERROR_WORDS = {
    "unknown_zone": ["unknown zone"],
    "invalid_key": ["key"],
    "invalid_argument": ARGUMENTS,
}


def check(step, lines):
    decisions = [json.loads(line) for line in lines]
    if step.get("op") != "check_many":
        (decisions,) = decisions
    vectors.assert_step(step, decisions)


def check_error(step, result):
    assert (result.returncode, result.stdout) == (2, ""), step
    assert any(word in result.stderr for word in ERROR_WORDS[step["error"]]), (step, result.stderr)


def trace_line(step):
    line = {"max_delay": 0} | step
    if "requests" in step:
        line["requests"] = [{"max_delay": 0} | request for request in step["requests"]]
    return json.dumps(line) + "\n"


@pytest.fixture
def replay(ratectl, scratch):
    config = scratch / "zones.toml"
    config.write_text(VECTORS.config, encoding="utf-8")
    return lambda steps, **options: ratectl(
        "replay",
        "--config",
        config,
        "--each",
        "-",
        input="".join(map(trace_line, steps)),
        **options,
    )


def test_the_vectors_pass_in_a_replay(replay):
    steps = [step for step in VECTORS.steps if "expect" in step]
    lines = iter(replay(steps).stdout.splitlines())
    for step in steps:
        count = len(step["requests"]) if step.get("op") == "check_many" else 1
        check(step, [next(lines) for _ in range(count)])
    assert next(lines, None) is None


def test_each_wrong_vector_ends_a_replay(replay):
    for step in VECTORS.steps:
        if "error" in step:
            check_error(step, replay([step], status=None))


def command(step):
    """The words of `step`, or None if the command line cannot say it."""
    op = step.get("op", "check").replace("_", "-")
    if "requests" not in step:
        options = [f"--{name.replace('_', '-')}={step[name]}" for name in ARGUMENTS if name in step]
        parts = step["key"] if isinstance(step["key"], list) else [step["key"]]
        return [op, *options, "--", step["zone"], *parts]
    words = [op, "--"]
    for request in step["requests"]:
        if set(request) - {"zone", "key", "cost"} or isinstance(request["key"], list):
            return None
        words += [f"{request['zone']}={request.get('cost', 1)}", request["key"]]
    return words


def test_the_vectors_pass_as_commands(daemon, connect, transport):
    server = daemon(VECTORS.config, "--manual-clock", VECTORS.start)
    client, said = connect(server), 0
    for step in VECTORS.steps:
        server.set_time(step["t"])
        words = command(step)
        if words is None or any("\0" in word for word in words):
            # Later steps count on what this one charges.
            vectors.assert_step(step, client.play(step))
            continue
        said += 1
        result = server.ratectl("--json", transport, *words, status=None)
        if "error" in step:
            check_error(step, result)
        else:
            lines = result.stdout.splitlines()
            check(step, lines)
            assert result.returncode == int(not all(json.loads(line)["allowed"] for line in lines))
    assert said >= 0.95 * len(VECTORS.steps)

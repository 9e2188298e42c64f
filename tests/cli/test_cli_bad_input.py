"""Bad input gets a message that names its cause, and changes nothing."""

import pytest

from support.programs import run

CONFIG = """
[zones.api]
rate = "5/m"
size = "32k"
tiers.pro = { rate = "50/m" }

[zones.window]
algorithm = "fixed-window"
rate = "5/m"
size = "32k"
"""
RATE = 'rate = "1/s"\n'


def assert_says(result, *words):
    assert result.stdout == ""
    assert [word for word in words if word not in result.stderr] == [], result.stderr


WRONG_ZONES = {
    "unknown key": ('rat = "1/s"', 2, ['"rat"', 'did you mean "rate"']),
    "no rate": ("", 1, ["rate is missing", '"100/s"']),
    "zero rate": ('rate = "0/s"', 2, ["zero", "above 0"]),
    "rate as a number": ("rate = 5", 2, ['"100/s"']),
    "unknown period": ('rate = "5/fortnight"', 2, ["5/fortnight", '"100/s"']),
    "not TOML": ('rate = "1/s', 2, ["not valid TOML"]),
    "unknown algorithm": (RATE + 'algorithm = "leaky"', 3, ['"leaky-bucket"']),
    "another algorithm's key": (RATE + "burst = 3", 3, ["burst", "capacity", '"leaky-bucket"']),
    "a window's capacity": (RATE + 'algorithm = "sliding-log"\ncapacity = 3', 4, ["max_limit"]),
    "negative capacity": (RATE + "capacity = -1", 3, ["-1", "whole number from 1"]),
    "tiny size": (RATE + 'size = "1k"', 3, ["32KiB"]),
    "wrong network": (RATE + 'key = "ip"\nblock = [\n"10.0.0.0/33"]', 5, ["/33", "/24"]),
    "missing list": (RATE + 'block_file = "gone.txt"', 3, ["gone.txt", "No such file"]),
}


@pytest.mark.parametrize(("zone", "line", "words"), WRONG_ZONES.values(), ids=WRONG_ZONES)
def test_a_wrong_configuration_is_given_its_line_and_remedy(scratch, zone, line, words):
    config = scratch / "zones.toml"
    config.write_text(f"[zones.api]\n{zone}\n")
    for command in (
        ["ratectl", "validate", config],
        ["ratectl", "replay", "--config", config, "-"],
        ["ratezoned", "--config", config, "--runtime-dir", scratch / "run"],
    ):
        assert_says(run(*command, status=2), f"{config}:{line}: ", *words)
    assert list(scratch.iterdir()) == [config]


def test_a_missing_file_is_named(scratch):
    config, missing = scratch / "zones.toml", scratch / "missing"
    config.write_text(CONFIG)
    for command in (
        ["ratectl", "validate", missing],
        ["ratectl", "replay", "--config", config, missing],
        ["ratezoned", "--config", missing, "--runtime-dir", scratch / "run"],
    ):
        assert_says(run(*command, status=2), str(missing), "No such file")


WRONG_CALLS = {
    "unknown zone": (["check", "apo", "k"], ['"apo"', '"api"']),
    "unknown zone's statistics": (["stats", "apo"], ['"apo"', '"api"']),
    "empty key": (["check", "api", ""], ["key is empty"]),
    "empty standard input": (["check", "api", "-"], ["key is empty"]),
    "long key": (["check", "api", "k" * 8193], ["too long", "8192"]),
    "key too long for a frame": (["check", "api", "k" * 70_000], ["too long", "8192"]),
    "17 parts": (["check", "api", *"k" * 17], ["17 parts", "16"]),
    "negative cost": (["charge", "api", "k", "--cost", "-1"], ["-1", "whole number from 0"]),
    "fractional cost": (["check", "api", "k", "--cost", "1.5"], ["1.5", "whole number from 0"]),
    "overflowing cost": (["refund", "api", "k", "--cost", 2**64], [str(2**63 - 1)]),
    "unknown tier": (["check", "api", "k", "--tier=pri"], ['"pri"', '"pro"']),
    "zero rate": (["check", "api", "k", "--rate=0/s"], ["zero", "above 0"]),
    "tier and rate": (["check", "api", "k", "--rate=1/s", "--tier=pro"], ["not both"]),
    "a window's capacity": (["check", "window", "k", "--rate=1/s", "--capacity=2"], ["leave it"]),
    "a bucket's colour": (["check", "api", "k", "--color=red"], ["srtcm", "leave it out"]),
    "one of all": (["check-all", "api", "k", "window", ""], ["key is empty"]),
    "one of many": (["check-many", "api", "k", "window", ""], ["key is empty"]),
    "cost of one of many": (["check-many", "api", "k", "window=-1", "k"], ["whole number"]),
    "zone with no key": (["check-all", "api", "k", "window"], ['"window"', "no key"]),
    "17 at once": (["check-all", *["api", "k"] * 17], ["16", "17"]),
}


@pytest.mark.parametrize(("command", "words"), WRONG_CALLS.values(), ids=WRONG_CALLS)
def test_a_wrong_call_changes_nothing(frozen, transport, command, words):
    server = frozen(CONFIG)
    server.ratectl("check", "api", "k")
    before = server.stats()
    assert_says(server.ratectl(transport, *command, status=2), *words)
    assert server.stats() == before
    assert "3 of 5" in server.ratectl("check", "api", "k").stdout


def test_a_long_key_on_standard_input_is_refused_and_not_cut(frozen):
    server = frozen(CONFIG)
    server.ratectl("check", "api", "-", input="k" * 8192 + "\r\n")
    for key in ("k" * 8193, "k" * 8192 + "\r\nmore"):
        assert_says(server.ratectl("check", "api", "-", input=key, status=2), "too long")


WRONG_LINES = {
    "not JSON": (b"GET /", "JSON Lines"),
    "not UTF-8": (b"\xff", "UTF-8"),
    "no time": (b'{"zone": "api", "key": "k"}', '"t" is missing'),
    "milliseconds": (b'{"t": 1767225600123, "zone": "api", "key": "k"}', "not milliseconds"),
    "no key": (b'{"t": 1, "zone": "api"}', '"key" is missing'),
    "fractional key": (b'{"t": 1, "zone": "api", "key": 1.5}', "whole number"),
    "unknown op": (b'{"t": 1, "op": "chek", "zone": "api", "key": "k"}', '"check"'),
    "no requests": (b'{"t": 1, "op": "check_all"}', '"requests" is missing'),
    "negative cost": (b'{"t": 1, "zone": "api", "key": "k", "cost": -1}', "whole number"),
    "fractional cost": (b'{"t": 1, "zone": "api", "key": "k", "cost": 0.5}', "whole number"),
    "overflowing cost": (b'{"t": 1, "zone": "api", "key": "k", "cost": 1e30}', "whole number"),
}


@pytest.mark.parametrize(("line", "cause"), WRONG_LINES.values(), ids=WRONG_LINES)
def test_a_wrong_line_ends_a_replay_with_its_number(ratectl, scratch, line, cause):
    config, trace = scratch / "zones.toml", scratch / "trace.jsonl"
    config.write_text(CONFIG)
    good = b'{"t": 1, "zone": "api", "key": "k"}'
    trace.write_bytes(b"\n".join([good, b"", line, good]))
    result = ratectl("replay", "--config", config, "--each", trace, status=2)
    assert len(result.stdout.splitlines()) == 1
    assert f"{trace}:3: " in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("via", ["auto", "shared", "socket"])
def test_with_no_daemon_the_directory_and_the_remedy_are_named(ratectl, scratch, via):
    for directory in (scratch, scratch / "missing"):
        options = ["--runtime-dir", directory, "--transport", via]
        for command in (["check", "api", "k"], ["stats"]):
            result = ratectl(*options, *command, status=2)
            assert_says(result, f"no daemon is running in {directory};", "start ratezoned")
    assert list(scratch.iterdir()) == []


def test_a_second_daemon_leaves_the_first_as_it_was(frozen):
    server = frozen(CONFIG)
    server.ratectl("check", "api", "k")
    before = server.stats()
    result = run("ratezoned", "--runtime-dir", server.directory, status=2)
    assert_says(result, "already running", str(server.directory), "--runtime-dir")
    assert server.stats() == before
    assert "3 of 5" in server.ratectl("check", "api", "k", "--transport=socket").stdout


def test_a_directory_too_long_for_a_socket_is_not_created(scratch):
    result = run("ratezoned", "--runtime-dir", scratch / ("d" * 100), status=2)
    assert_says(result, "107 bytes", "shorter")
    assert list(scratch.iterdir()) == []


def test_the_real_clock_cannot_be_set(daemon):
    assert_says(daemon(CONFIG).ratectl("set-time", 2_000_000_000, status=2), "--manual-clock")

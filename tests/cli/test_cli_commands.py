"""What ratectl's commands print and return."""

import json
import re
import subprocess

import pytest

from support import BINARIES, PATIENCE, ROOT, pages
from support.programs import run

CONFIG = """
zones.api = { rate = "5/m", size = "1MiB" }
zones.queue = { algorithm = "leaky-bucket", rate = "3r/s", burst = 1, size = "32k" }
zones.shadow = { rate = "1/m", dry_run = true, size = "32k" }
zones.tokens = { rate = "1/m", key = "secret", size = "32k", block = ["sk-blocked"] }
zones.pairs = { rate = "1/m", key = ["text", "secret"], size = "32k" }
zones.address = { rate = "1/m", key = "ip", size = "32k" }
"""


@pytest.fixture
def server(frozen):
    return frozen(CONFIG)


@pytest.fixture
def replay(ratectl, scratch):
    config = scratch / "zones.toml"
    config.write_text(CONFIG)
    return lambda trace, *words: ratectl("replay", "-c", config, *words, "-", input=trace).stdout


def table(text):
    """The rows of `ratectl stats`, by zone and column."""
    lines = text.split("\n\n")[0].splitlines()
    header, *rows = (re.split(r"\s{2,}", line) for line in lines)
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


@pytest.mark.parametrize("heading", ["Calls", "Validating a configuration", "Replaying a trace"])
def test_the_examples_in_the_manual_print_what_it_shows(frozen, scratch, heading):
    pages.run_example("ratectl.md", heading, scratch, frozen().directory)


@pytest.mark.parametrize("program", ["ratezoned", "ratectl"])
def test_the_manual_names_every_option_and_command(program):
    page = (ROOT / "docs/ratectl.md").read_text(encoding="utf-8")
    words = re.findall(r"^ +(?:-\w, )?(--[a-z-]+|(?<=^  )[a-z-]+)", run(program, "-h").stdout, re.M)
    assert len(words) > 8
    assert [word for word in words if word != "help" and f"`{word}" not in page] == []


def test_the_exit_status_tells_allowed_from_refused_from_wrong(server, transport):
    for status, *words in [
        (0, "check", "api", "k", "--cost=5"),
        (1, "check", "api", "k"),
        (1, "peek", "api", "k"),
        (0, "charge", "api", "k"),
        (0, "refund", "api", "k"),
        (1, "check-all", "api", "other", "api", "k"),
        (0, "check", "api", "other", "--cost=5"),
        (1, "check-many", "api", "k", "api", "third"),
        (1, "check", "api", "third", "--cost=5"),
        (0, "reset", "api", "k"),
        (0, "check", "api", "k"),
        (2, "check", "nowhere", "k"),
        (2, "check", "api"),
    ]:
        result = server.ratectl(transport, *words, status=status)
        assert (bool(result.stdout), bool(result.stderr)) == (status != 2, status == 2), words


def test_a_wait_is_printed_rounded_up_and_obeying_it_is_enough(server, transport):
    server.ratectl(transport, "check", "queue", "k")
    assert "retry in 0.334s" in server.ratectl(transport, "check", "queue", "k", status=1).stdout
    server.set_time("1767225600.333")
    server.ratectl(transport, "check", "queue", "k", status=1)
    server.set_time("1767225600.334")
    server.ratectl(transport, "check", "queue", "k")
    delayed = server.ratectl(transport, "check", "queue", "k", "--max-delay=500ms")
    assert delayed.stdout.startswith("delay 0.334s")


def test_statistics_count_checks_by_either_transport(server, transport):
    assert "WOULD DENY" not in server.ratectl("stats", transport).stdout
    for key in ("shared", "socket"):
        via = f"--transport={key}"
        server.ratectl(via, "check-many", *["api", key] * 7, *["shadow", key] * 2, status=1)
        server.ratectl(via, "peek", "api", "unseen")
        for _ in range(2):
            server.ratectl(via, "check", "queue", key, "--max-delay=1")

    zones = json.loads(server.ratectl("stats", "--json", transport).stdout)["zones"]
    assert zones["api"].pop("max_keys") >= 16_000
    assert zones["api"] == {
        **{"algorithm": "token-bucket", "rate": "5/m", "limit": 5, "dry_run": False},
        **{"size": 1 << 20, "rated_keys": 16_000, "keys": 2, "live_keys": 2, "evicted": 0},
        **{"allowed": 10, "delayed": 0, "denied": 4, "would_deny": 0, "degraded": 0},
        **{"near_limit": 2, "bans": 0, "zone_full": 0},
        **{"other_entries": 0, "pinned": 0, "advised_size": None, "scope": "local"},
    }
    rows = table(server.ratectl("stats", transport).stdout)
    assert list(rows) == list(zones)
    assert re.fullmatch(r"2 / \d\d,\d\d\d", rows["api"]["KEYS"])
    assert (rows["api"]["ALLOWED"], rows["api"]["DENIED"]) == ("10", "4")
    assert (rows["queue"]["ALLOWED"], rows["queue"]["DELAYED"]) == ("2", "2")
    assert (rows["shadow"]["ALLOWED"], rows["shadow"]["WOULD DENY"]) == ("4", "2")
    assert "dry run" in rows["shadow"]["ALGORITHM"]
    assert list(table(server.ratectl("stats", "queue", transport).stdout)) == ["queue"]


@pytest.mark.parametrize("command", ["check-all", "check-many", "reserve-all"])
def test_several_requests_accept_a_delay_only_if_they_say_so(server, command):
    server.ratectl("check", "queue", "k")
    server.ratectl(command, "queue", "k", status=1)
    decision = json.loads(server.ratectl("--json", command, "queue", "k", "--max-delay=1").stdout)
    assert decision["outcome"] == "delay"


def test_a_colon_in_a_request_is_a_tier_only_if_no_zone_has_that_name(daemon):
    server = daemon('zones."v1:api" = { rate = "5/m", tiers."eu:pro" = { rate = "9/m" } }')
    lines = server.ratectl("--json", "check-many", "v1:api", "a", "v1:api:eu:pro=2", "b").stdout
    assert [json.loads(line)["remaining"] for line in lines.splitlines()] == [4, 7]
    assert '"v1:api"' in server.ratectl("check-all", "v1:apj", "a", status=2).stderr


def test_recovered_keys_are_held_but_not_live(server):
    server.ratectl("check", "api", "k")
    server.set_time(1767225600 + 13)
    zone = server.stats()["api"]
    assert (zone["keys"], zone["live_keys"]) == (1, 0)


def test_validate_needs_no_daemon_and_creates_nothing(ratectl, scratch):
    config = scratch / "zones.toml"
    config.write_text(CONFIG)
    report = json.loads(ratectl("validate", config, "--json").stdout)
    assert report["valid"] is True
    assert report["zones"]["api"]["rated_keys"] == 16_000
    assert list(scratch.iterdir()) == [config]


def test_a_replay_without_each_prints_totals_and_counts_lost_keys(replay):
    trace = "".join(f'{{"t": 1, "zone": "tokens", "key": {key}}}\n' for key in range(2000))
    zone = json.loads(replay(trace, "--json"))["zones"]["tokens"]
    assert zone["allowed"] == 2000
    assert zone["evicted"] == 2000 - zone["keys"] > 0
    assert table(replay(trace))["tokens"]["ALLOWED"] == "2,000"


def test_a_trace_cut_from_a_log_is_read_as_it_is(replay):
    trace = (
        '\ufeff{"t": "1767225600.000000001", "zone": "api", "key": 42, "cost": "5", "url": "/"}\r\n'
        "\n"
        '{"t": 1767225500, "zone": "api", "key": "42"}\n'
        '{"t": 1767225612, "zone": "api", "key": ["42"]}'
    )
    waits = [json.loads(line)["retry_after"] for line in replay(trace, "--each").splitlines()]
    assert waits == [0, 12, 1e-9]


def test_a_reader_that_leaves_early_is_no_error(scratch):
    (scratch / "zones.toml").write_text(CONFIG)
    (scratch / "trace").write_text('{"t": 1, "zone": "api", "key": "k"}\n' * 5000)
    command = [BINARIES / "ratectl", "replay", "--config=zones.toml", "--each", "trace"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=scratch, **pipes) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


def test_keys_that_look_like_syntax_are_each_their_own_key(server, transport):
    keys = [b"a", b"a\n", b"a\r", b"a\tb", b"\x1b[2Ja", b"\xff", b"\xfe", b"--json", b"a=2", b'"']
    for remaining in (4, 3):
        for key in keys:
            said = server.ratectl(transport, "check", "api", "--", key).stdout
            assert said == f"allow: {remaining} of 5 left in zone api\n"
    assert "4 of 5" in server.ratectl(transport, "check", "api", "-", input="a\0b\n").stdout
    assert "2 of 5" in server.ratectl(transport, "check", "api", "-", input="a\r\n").stdout


HOSTILE = "a\x1b[2J\r\nforged\x07\u202e"


@pytest.mark.parametrize(
    "words",
    [
        ["check", "address", HOSTILE],
        ["check", HOSTILE, "k"],
        ["check", "api", "k", "--tier", HOSTILE],
        ["check-all", "api", "k", HOSTILE],
        ["stats", HOSTILE],
    ],
    ids=["key", "zone", "tier", "lone zone", "stats"],
)
def test_control_characters_are_escaped_in_a_message(server, transport, words):
    message = server.ratectl(transport, *words, status=2, text=False).stderr.decode()
    assert "forged" in message
    assert message.removesuffix("\n").isprintable()


def test_a_secret_key_is_in_no_file_and_no_output(server, transport):
    # Short enough to be stored whole if it were plain text, as the last lines show.
    secret, printed = "sk-9f3a7c", []
    for words in (["tokens", "-"], ["pairs", "a", "-"]):
        for op, status in [("check", 0), ("check", 1), ("peek", 1), ("charge", 0)]:
            printed.append(server.ratectl(transport, op, *words, input=secret, status=status))
    printed += [
        server.ratectl(transport, "check", "tokens", "sk-blocked", status=1),
        server.ratectl(transport, "check", "tokens", secret * 1000, status=2),
        server.ratectl(transport, "check", "pairs", secret, status=2),
        server.ratectl(transport, "check", "tokens", secret, "--tier=gold", status=2),
        server.ratectl(transport, "stats"),
        server.ratectl(transport, "stats", "--json"),
        server.ratectl("validate", server.config_path),
    ]
    server.ratectl(transport, "check", "api", "pk-9f3a7c")
    server.stop()

    output = "".join(one.stdout + one.stderr for one in printed) + server.output + server.errors()
    stored = b"".join(file.read_bytes() for file in server.directory.iterdir())
    for hidden in (secret, "sk-blocked"):
        assert hidden not in output
        assert hidden.encode() not in stored
    assert b"pk-9f3a7c" in stored

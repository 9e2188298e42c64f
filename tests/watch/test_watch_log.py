"""The log of refusals, bans and orders, and the fail2ban filter."""

import ipaddress
import json
import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from support import PATIENCE, pages, wait_until, wire
from watch_support import (
    FROZEN,
    HOSTILE,
    JSON_LOG,
    SAMPLES,
    check,
    is_plain,
    records,
    reload,
    tool,
    wait_for,
)

CONFIG = """
trusted_proxies = ["10.0.0.0/8"]
http.listen = "unix:http.sock"
zones.api = { rate = "1/hour", size = "1m" }
zones.pages = { rate = "1/hour", size = "32k", key = "ip" }
zones.claimed = { rate = "1/hour", size = "32k", key = "ip" }
zones.trial = { rate = "1/hour", size = "32k", key = "ip", dry_run = true }
zones.tokens = { rate = "1/hour", size = "32k", key = "secret" }
zones.strict = { rate = "1/hour", size = "1m", ban = { after = "1/m", duration = "10m" } }
zones.signin = { algorithm = "login", size = "1m", free_tries = 1 }
zones.spend = { algorithm = "budget", rate = "9/day", total = "1/day", size = "32k", key = "ip" }
[[rules]]
path = "/"
limits = [{ zone = "api", key = "address" }]
[[rules]]
path = "/claimed"
limits = [{ zone = "claimed", key = "header:X-Target" }]
"""


@pytest.mark.parametrize("transport", ["shared", "socket"])
def test_a_refusal_is_logged_with_its_zone_key_and_excess(daemon, transport):
    server = daemon(JSON_LOG + CONFIG, *FROZEN)
    check(server, "pages", "192.0.2.7", "192.0.2.7", transport=transport)
    assert wait_for(server, "refused") == [
        {
            "time": "2026-01-01T00:00:00.000Z",
            "event": "refused",
            "zone": "pages",
            "reason": "over_limit",
            "client": "192.0.2.7",
            "excess": 1,
            "limit": 1,
            "retry_after": 3600,
            "count": 1,
            "key": "192.0.2.7",
        }
    ]


def test_the_lines_in_the_manual_are_real(daemon):
    (shown,) = pages.blocks(pages.section("monitoring.md", "The log"), "text")
    server = daemon(CONFIG, *FROZEN)
    check(server, "pages", "192.0.2.7", "192.0.2.7")
    wait_until(lambda: "refused" in server.errors(), "it is logged")
    server.ratectl("ban", "api", "mallory", "--duration", "1h")
    server.stop()
    assert server.errors() == shown


def test_the_log_follows_a_reload(daemon):
    server = daemon("log.refusals = false\n" + CONFIG, *FROZEN)
    check(server, "api", "quiet", "quiet")
    server.ratectl("ban", "api", "marker")
    wait_until(lambda: "marker" in server.errors(), "the monitor has made a round")
    reload(server, JSON_LOG + CONFIG)
    check(server, "api", "loud", "loud")
    server.stop()
    assert "quiet" not in server.errors()
    assert '"key":"loud"' in server.errors()
    assert '"event":"notice","message":"reloaded' in server.errors()


@pytest.mark.parametrize("form", ["", JSON_LOG])
def test_hostile_keys_stay_text_and_secrets_stay_out(daemon, form):
    server = daemon(form + CONFIG, *FROZEN)
    check(server, "api", *HOSTILE * 2)
    check(server, "tokens", "hunter2", "hunter2")
    server.stop()
    log = server.errors()
    assert is_plain(log)
    assert len(log.splitlines()) == len(HOSTILE) + 1
    assert "hunter2" not in log
    if form:
        assert [line["key"] for line in records(server, "refused")][:-1] == HOSTILE


def test_an_address_that_is_a_secret_key_stays_out(daemon, connect):
    server = daemon(JSON_LOG + CONFIG, *FROZEN)
    client = connect(server)
    call = wire.item(client.open("tokens"), ipaddress.ip_address("192.0.2.7"))
    assert [client.ask("CHECK", call)["allowed"] for _ in range(2)] == [True, False]
    wait_for(server, "refused")
    assert "192.0.2.7" not in server.errors()


def test_a_flood_is_summed_up_within_its_bytes(daemon):
    settings = 'log.size_per_minute = "8KiB"\nlog.summary_interval = "1day"\n'
    started, server = time.monotonic(), daemon(JSON_LOG + settings + CONFIG, *FROZEN)
    keys = [key for number in range(3000) for key in (f"bot{number}", "heavy")]
    for _ in range(4):
        check(server, "api", *keys)
    server.stop()
    lines = records(server, "refused") + records(server, "summary")
    size = sum(len(json.dumps(line, separators=",:")) + 1 for line in lines)
    assert size <= 8192 * (1 + (time.monotonic() - started) / 60)
    assert [line["refused"] for line in records(server, "summary")] == [4 * len(keys) - 3001]
    assert max(records(server, "refused"), key=lambda line: line["count"])["key"] == "heavy"


def test_the_estimate_for_a_key_is_no_more_than_its_zone_has_refused(daemon):
    quiet = [f"quiet{number}" for number in range(100)]
    zones = "".join(f'zones.{name} = {{ rate = "1/hour", size = "32k" }}\n' for name in quiet)
    server = daemon(JSON_LOG + 'log.summary_interval = "1day"\n' + zones + CONFIG, *FROZEN)
    # After a flood, each report stands for far more refusals than a quiet zone has.
    words = ["api", "flood"] * 300 + [word for name in quiet * 3 for word in (name, "ann")]
    server.ratectl("check-many", *words, status=1)
    server.stop()
    counts = Counter()
    for line in records(server, "refused"):
        counts[line["zone"]] += line["count"]
    assert 100 < counts.pop("api") <= 299
    assert max(counts.values()) == 2


def test_a_key_gets_ten_lines_and_then_a_count(daemon):
    server = daemon(JSON_LOG + 'log.summary_interval = "1day"\n' + CONFIG, *FROZEN)
    check(server, "api", *["ann"] * 41, "bob", "bob")
    server.stop()
    found = [(line["key"], line["count"]) for line in records(server, "refused")]
    assert found == [("ann", 1)] * 10 + [("bob", 1), ("ann", 30)]


def test_summaries_come_while_the_daemon_runs(daemon):
    server = daemon(JSON_LOG + 'log.summary_interval = "100ms"\n' + CONFIG, *FROZEN)
    check(server, "api", *["ann"] * 5000)
    assert wait_for(server, "summary")[0]["zone"] == "api"


def test_every_order_is_logged_even_under_a_flood_of_bans(daemon):
    server = daemon(JSON_LOG + CONFIG, *FROZEN)
    check(server, "strict", *[f"bot{number // 2}" for number in range(1600)])
    server.ratectl("ban", "api", "ann", "--duration", "1m")
    server.ratectl("unban", "api", "ann")
    server.ratectl("override", "api", "ann", "--rate", "5/s", "--duration", "1m")
    server.ratectl("restore", "api", "ann")
    server.ratectl("grant", "spend", "192.0.2.7", "--amount", "5")
    server.stop()
    *automatic, ordered = records(server, "banned")
    assert (ordered["by"], ordered["duration"], ordered["key"]) == ("operator", 60, "ann")
    (omitted,) = (line["count"] for line in records(server, "omitted") if line["kind"] == "bans")
    assert len(automatic) + omitted == 800
    assert records(server, "overridden")[0]["rate"] == "5/s"
    assert records(server, "granted")[0]["amount"] == 5
    assert [len(records(server, event)) for event in ("unbanned", "restored")] == [1, 1]


def test_what_happens_while_the_daemon_is_down_is_logged_once(daemon):
    server = daemon(JSON_LOG + CONFIG, *FROZEN)
    server.ratectl("ban", "api", "before")
    wait_for(server, "banned")
    server.stop(signal.SIGKILL)
    server.ratectl("--transport=shared", "ban", "api", "meanwhile")
    server.start()
    server.stop()
    assert [line["key"] for line in records(server, "banned")] == ["before", "meanwhile"]


def test_the_monitor_of_an_idle_daemon_wakes_about_once_a_second(daemon):
    tasks = Path(f"/proc/{daemon().pid}/task")
    named = lambda task: (task / "comm").read_text() == "monitor\n"  # noqa: E731
    (monitor,) = wait_until(lambda: list(filter(named, tasks.iterdir())), "it has its name")

    def sleeps():
        status = (monitor / "status").read_text()
        return int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])

    wait_until(lambda: sleeps() > 2, "it has settled")
    before, started = sleeps(), time.monotonic()
    time.sleep(1.5)
    assert sleeps() - before <= time.monotonic() - started + 2


def through_the_rules(server, path, *headers):
    headers = ["X-Forwarded-Method: GET", f"X-Forwarded-Uri: {path}", *headers]
    command = ["curl", "--silent", "--unix-socket", server.directory / "http.sock"]
    command += [word for header in headers for word in ("--header", header)]
    subprocess.run(
        [*command, *["http://localhost/caddy"] * 2], capture_output=True, timeout=PATIENCE
    ).check_returncode()


@pytest.mark.parametrize("form", ["", JSON_LOG], ids=["text", "json"])
def test_fail2ban_finds_the_clients_and_nobody_else(daemon, scratch, form):
    server = daemon(form + CONFIG, *FROZEN)
    check(server, "pages", *["192.0.2.1", "2001:db8::2"] * 2)
    through_the_rules(server, "/", "X-Forwarded-For: 192.0.2.3")
    for _ in range(2):
        server.ratectl("attempt", "signin", HOSTILE[1], "192.0.2.4", status=None)

    check(server, "api", *[*HOSTILE, "203.0.113.66"] * 2)
    check(server, "pages", "10.1.2.3", "10.1.2.3")
    check(server, "trial", "203.0.113.67", "203.0.113.67")
    check(server, "spend", "203.0.113.68", "203.0.113.69")
    through_the_rules(server, "/", "X-Forwarded-For: 10.1.2.4")
    through_the_rules(server, "/claimed", "X-Forwarded-For: 192.0.2.5", "X-Target: 203.0.113.70")
    server.stop()

    log = server.errors()
    assert len(re.findall(r"\b(refused|would_deny)\b.{1,3}zone\b.*count", log)) == 15, log
    # The same lines as fail2ban's systemd backend puts them together.
    messages = re.sub(r"^(\S+Z )?ratezoned: ", "", log, flags=re.M).splitlines(keepends=True)
    journal = "".join(f"2026-01-01T00:00:00+00:00 web ratezoned[7]: {line}" for line in messages)
    for text in (log, journal):
        (scratch / "log").write_text(text)
        found = tool(
            "fail2ban-regex", "-o", "ip", scratch / "log", SAMPLES / "fail2ban-filter.conf"
        )
        assert found.split() == ["192.0.2.1", "2001:db8::2", "192.0.2.3", "192.0.2.4"]

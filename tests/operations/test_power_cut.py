"""A power cut never hands back what a budget has spent.

The cut is SIGKILL and the loss of the runtime directory. That leaves the page cache, so strace
shows that the marks are synced as well.
"""

import collections
import concurrent.futures
import contextlib
import json
import os
import random
import re
import signal
import stat
import subprocess

import pytest

from operations_support import FROZEN, SELDOM, START, fill, left, problems, reboot, reload
from support import BINARIES, PATIENCE, wait_until
from support.wire import item

LIMIT, TOTAL = 10_000, 100_000
CONFIG = f"""{SELDOM}
zones.spend = {{ algorithm = "budget", rate = "{LIMIT}/day", size = "1MiB" }}
zones.tokens = {{ algorithm = "budget", rate = "{LIMIT}/month", key = "secret", size = "64k" }}
zones.pool = {{ algorithm = "budget", rate = "{LIMIT}/day", total = {TOTAL}, size = "64k" }}
"""
KEYS = [
    ("spend", "k"),
    ("spend", "a long key " * 9),
    ("tokens", "sk-1"),
    ("pool", "a"),
    ("pool", "b"),
]
MARKS = "ratezone.marks"


@pytest.fixture
def server(daemon, state):
    return daemon(CONFIG, *FROZEN, "--state-dir", state)


def cut_power(server, time=None):
    server.stop(signal.SIGKILL)
    reboot(server, time)


def spend(server, transport, seed):
    """Spends on every key in steps large and small, and gives how much."""
    chance, spent, words = random.Random(seed), collections.Counter(), []
    for zone, key in KEYS * 8:
        cost = chance.choice([1, 7, 49, 50, 99, 100, 101, 400])
        spent[zone, key] += cost
        words += [f"{zone}={cost}", key]
    server.ratectl(transport, "check-many", *words)
    return spent


def assert_charged(server, spent, percent=1):
    """No key has more left than it should, and none has lost over `percent` of its limit."""
    for (zone, key), amount in spent.items():
        assert 0 <= LIMIT - left(server, zone, key) - amount <= LIMIT // 100 * percent, key
    total = sum(amount for (zone, _), amount in spent.items() if zone == "pool")
    assert 0 <= TOTAL - left(server, "pool", "--total") - total <= TOTAL // 100 * percent


@pytest.mark.parametrize("has_snapshot", [False, True], ids=["no snapshot", "an old snapshot"])
def test_every_key_and_total_is_charged_at_least_what_it_spent(
    server, state, transport, has_snapshot
):
    spent = spend(server, transport, 1)
    if has_snapshot:
        server.stop()
        reboot(server)
    spent += spend(server, transport, 2)
    assert (state / "ratezone.snapshot").exists() == has_snapshot
    assert stat.S_IMODE((state / MARKS).stat().st_mode) == 0o600
    assert b"sk-1" not in (state / MARKS).read_bytes()
    for _ in range(3):  # Further cuts cost an idle key nothing more.
        cut_power(server)
        assert_charged(server, spent)
    assert "charged up to their marks" in server.errors()


def test_a_clean_stop_or_a_crash_alone_charges_nothing_extra(server, state, transport):
    spent = spend(server, transport, 3)
    server.stop(signal.SIGKILL)
    server.start()
    assert_charged(server, spent, percent=0)
    assert server.stop() == 0
    assert not (state / MARKS).exists()
    reboot(server)
    assert_charged(server, spent, percent=0)


def test_marks_follow_a_resize(server, transport):
    spent = spend(server, transport, 4)
    reload(server, CONFIG.replace("64k", "256k"))
    spent += spend(server, transport, 5)
    cut_power(server)
    assert_charged(server, spent)


def test_a_budget_that_a_reload_adds_is_kept_too(daemon, state, transport):
    server = daemon(SELDOM + 'zones.api = { rate = "1/s" }', *FROZEN, "--state-dir", state)
    reload(server, CONFIG)
    spent = spend(server, transport, 6)
    cut_power(server)
    assert_charged(server, spent)


def test_a_cut_in_the_middle_of_spending_keeps_all_that_was_allowed(server, connect):
    allowed = collections.Counter()

    def keep_spending(client, key):
        request = item(client.open("pool"), key, cost=3)
        with contextlib.suppress(AssertionError, ConnectionError):  # The daemon has gone.
            while True:
                allowed[key] += 3 * client.ask("CHECK", request)["allowed"]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        for round_number in range(1, 5):
            tasks = [pool.submit(keep_spending, connect(server), key) for key in "abc"]
            goal = sum(allowed.values()) + 500 * round_number
            try:
                wait_until(lambda goal=goal: sum(allowed.copy().values()) > goal, "they spend")
            finally:
                server.stop(signal.SIGKILL)
            for task in tasks:
                task.result()
            reboot(server)
            assert all(left(server, "pool", key) <= LIMIT - allowed[key] for key in "abc")
            assert left(server, "pool", "--total") <= TOTAL - sum(allowed.values())


def test_debt_and_what_was_spent_of_a_grant_are_kept(server, transport):
    token = server.ratectl(transport, "reserve", "spend", "over", "--cost=10").stdout
    server.ratectl(transport, "settle", token, LIMIT + 500)
    server.ratectl(transport, "grant", "spend", "granted", 5000)
    server.ratectl(transport, "check", "spend", "granted", f"--cost={LIMIT + 2000}")
    cut_power(server)
    server.ratectl("grant", "spend", "over", 600)
    assert left(server, "spend", "over") == 100
    assert 2850 <= left(server, "spend", "granted") <= 3000


def test_a_hold_that_was_settled_after_the_snapshot_gives_nothing_back_twice(server, transport):
    token = server.ratectl(transport, "reserve", "spend", "k", "--cost=3000").stdout
    server.stop()
    server.start()
    server.ratectl(transport, "cancel", token)
    server.ratectl(transport, "check", "spend", "k", "--cost=5000")
    cut_power(server)
    server.ratectl(transport, "cancel", token)
    assert 4900 <= left(server, "spend", "k") <= 5000


def test_a_mark_ends_with_its_period(server, transport):
    spend(server, transport, 7)
    server.set_time(START + 86400)
    server.ratectl(transport, "check", "pool", "a", "--cost=5")
    cut_power(server, START + 86400)
    assert left(server, "spend", "k") == LIMIT
    assert left(server, "tokens", "sk-1") < LIMIT
    assert LIMIT - 105 <= left(server, "pool", "a") <= LIMIT - 5


@pytest.mark.parametrize(
    "tail",
    [b"\x07", b"\x60\0\0\0half", bytes(4096), b"\xff" * 99],
    ids=["byte", "half", "zeros", "junk"],
)
def test_a_torn_last_batch_loses_no_earlier_mark(server, state, tail):
    spent = spend(server, "--transport=auto", 8)
    server.stop(signal.SIGKILL)
    with (state / MARKS).open("ab") as file:
        file.write(tail)
    reboot(server)
    assert_charged(server, spent)
    assert ("torn" in server.errors()) == any(tail)
    spent += spend(server, "--transport=auto", 9)
    cut_power(server)
    assert_charged(server, spent, percent=2)


def test_a_full_disk_stops_spending_at_the_marks_until_it_has_room(tmpfs, daemon, transport):
    state = tmpfs("size=64k")
    server = daemon(CONFIG, *FROZEN, "--state-dir", state)
    server.ratectl(transport, "check", "spend", "early")
    fill(state / "filler")
    # The file's last page takes some more marks.
    words = ["--json", transport, "check-many", *["spend=102", "k"] * 90]
    decisions = list(map(json.loads, server.ratectl(*words, status=1).stdout.splitlines()))
    assert (decisions[-1]["outcome"], decisions[-1]["reason"]) == ("deny", "degraded")
    spent = 102 * sum(decision["allowed"] for decision in decisions)
    assert left(server, "spend", "k") == LIMIT - spent
    server.ratectl(transport, "check", "spend", "early")
    assert MARKS in wait_until(lambda: problems(server), "it is unwell")

    cut_power(server)
    assert left(server, "spend", "k") <= LIMIT - spent
    server.ratectl(transport, "check", "spend", "new", status=1)
    (state / "filler").unlink()
    wait_until(lambda: not problems(server), "it is well")
    server.ratectl(transport, "check", "spend", "new")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_what_is_spent_with_no_daemon_is_on_disk_once_one_is_ready(server, how):
    spent = spend(server, "--transport=shared", 10)
    server.stop(how)
    spent += spend(server, "--transport=shared", 11)
    server.start()
    cut_power(server)
    assert_charged(server, spent)


def test_a_frozen_daemon_holds_up_no_spending_and_catches_up(server, state):
    before = (state / MARKS).stat().st_ino
    os.kill(server.pid, signal.SIGSTOP)
    spent = spend(server, "--transport=shared", 12)
    os.kill(server.pid, signal.SIGCONT)
    wait_until(lambda: (state / MARKS).stat().st_ino != before, "the marks are written afresh")
    server.ratectl("check", "spend", "new")  # Its mark comes after those wanted meanwhile.
    cut_power(server)
    assert_charged(server, spent)


def test_spending_under_the_mark_makes_no_system_call(daemon, state, scratch):
    config = CONFIG.replace(str(TOTAL), "9000000000").replace(f"{LIMIT}/", "1000000000/")
    server = daemon(config, *FROZEN, "--state-dir", state)
    server.ratectl("check", "pool", "k")

    def system_calls(checks):
        ratectl = [BINARIES / "ratectl", "--runtime-dir", server.directory, "--transport=shared"]
        command = ["strace", "-f", "-o", scratch / "calls", *ratectl, "check-many"]
        subprocess.run(
            [*command, *["pool", "k"] * checks], check=True, capture_output=True, timeout=PATIENCE
        )
        lines = (scratch / "calls").read_text().splitlines()
        # More arguments and more output take memory and writes.
        return sum(not re.search(r" (brk|mmap|munmap|mremap)\(| write\(1,", line) for line in lines)

    assert 0 < system_calls(2000) == system_calls(1)
    assert left(server, "pool", "k") == 1_000_000_000 - 2002


def under_strace(server, *options):
    server.stop()
    server.command[:0] = ["strace", "--daemonize", "--follow-forks", *options]
    server.start()


def test_the_mark_is_synced_before_the_spending_is_answered(server, connect, scratch):
    log = scratch / "calls"
    calls = "--trace=write,writev,sendto,sendmsg,fsync,fdatasync"
    under_strace(server, "-o", log, "-y", calls, "--inject=fdatasync:delay_enter=100ms")
    client = connect(server)
    assert client.ask("CHECK", item(client.open("spend"), "k"))["allowed"]
    answer = r"socket:.*\b48\b"
    wait_until(lambda: re.search(answer, log.read_text()), "strace has written the answer")
    text = log.read_text()
    text = text[: re.search(answer, text).start()]
    assert re.search(rf"write\(\d+<[^>]*{MARKS}>(?s:.*)fdatasync.*= 0", text), text


def test_nothing_is_spent_on_a_mark_whose_sync_failed(server, scratch, transport):
    under_strace(
        server, "-o", scratch / "calls", "--trace=fdatasync", "--inject=fdatasync:error=EIO"
    )
    assert "degraded" in server.ratectl(transport, "check", "spend", "k", status=1).stdout
    assert left(server, "spend", "k") == LIMIT

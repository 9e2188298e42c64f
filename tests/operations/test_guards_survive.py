"""Every guard, hold, ban, override and grant outlasts whatever happens to the daemon."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from operations_support import FROZEN, START, reboot, reload, wait_for_snapshot
from support import wait_until
from support.wire import item

SAMPLE = Path(__file__).with_name("snapshots") / "format-1-guards"
CONFIG = (SAMPLE / "ratezone.toml").read_text()
LONG = "a-key-that-is-too-long-to-be-stored-whole"

USE = [
    "attempt signin ann 192.0.2.7 --device=laptop",
    "success signin ann 192.0.2.7 --device=laptop",
    *["attempt signin ann 198.51.100.1"] * 5,
    *[f"attempt signin guess{number} 203.0.113.5" for number in range(3)],
    "check mail ann@example.com",
    "check spend sk-1 --cost=700",
    "grant spend sk-1 50",
    "grant spend --total 70",
    *[f"check api {LONG} --cost=40"] * 2,
    "ban api short --duration=2h",
    "override api pro --tier=pro --duration=3h",
    f"override api {LONG}-2 --rate=7/m --duration=3h",
    "override api free --exempt --duration=3h",
    "override jobs big --capacity=3 --duration=3h",
]
# Each peek, and its reason, limit, remaining and retry_after a minute later.
PEEKS = {
    "signin ann 198.51.100.2": ("over_limit", 100, 75, 540),
    "signin ann 192.0.2.7": ("within_limit", 100, 95, 0),
    "signin ann 2001:db8::1 laptop": ("within_limit", 100, 95, 0),
    "signin another 203.0.113.5": ("over_limit", 100, 80, 1140),
    "mail Ann+x@example.com": ("over_limit", 1, 0, 3540),
    "spend sk-1": ("within_limit", 1050, 350, 0),
    "spend --total": ("within_limit", 5070, 4270, 0),
    f"api {LONG}": ("banned", 40, 0, 2100),
    "api short": ("banned", 40, 0, 7140),
    "api pro": ("within_limit", 400, 400, 0),
    f"api {LONG}-2": ("within_limit", 7, 7, 0),
    "api free": ("exempt", 40, 40, 0),
    "jobs big": ("within_limit", 3, 3, 0),
}
LISTED = {LONG: 540, "short": 7140, "pro": 10740, f"{LONG}-2": 10740, "free": 10740, "big": 10740}


def ask(server, *words):
    result = server.ratectl("--json", *words, status=None)
    assert result.returncode < 2, result
    return json.loads(result.stdout)


def use(server, transport):
    """Puts something in every guard, and gives the token of a hold."""
    for words in USE:
        ask(server, transport, *words.split())
    return ask(server, transport, "reserve-all", "spend=100", "sk-2", "api=30", "held")["hold"]


def assert_kept(server, transport, token, is_exact=True):
    """After a power cut a budget may lose 1% of its limit, and its holds stay charged."""
    for words, (reason, limit, remaining, retry_after) in PEEKS.items():
        found = ask(server, transport, "peek", *words.split())
        loss = 0 if is_exact or not words.startswith("spend") else limit // 100
        assert [found[it] for it in ("reason", "limit", "retry_after")] == [
            reason,
            limit,
            retry_after,
        ]
        assert remaining - loss <= found["remaining"] <= remaining, words
    listed = ask(server, transport, "bans")["bans"] + ask(server, transport, "grants")["overrides"]
    assert {it["key"]: it["time_left"] for it in listed if "amount" not in it} == LISTED
    assert sorted(it["amount"] for it in listed if "amount" in it) == [50, 70]
    for _ in range(2):
        ask(server, transport, "settle", token, "spend=40", "api=10")
        assert ask(server, "peek", "api", "held")["remaining"] == 30
        assert ask(server, "peek", "spend", "sk-2")["remaining"] in (
            [960] if is_exact else range(890, 901)
        )


def resize(server, size):
    reload(server, CONFIG.replace("128k", size))


def restart(server, how):
    server.stop(how)
    server.start()


def stop_and_reboot(server):
    assert server.stop() == 0
    reboot(server, START + 30)


EVENTS = {
    "a reload": lambda server: reload(server, CONFIG + 'new = { rate = "1/s", size = "32k" }'),
    "growth": lambda server: resize(server, "1MiB"),
    "shrinking": lambda server: resize(server, "64k"),
    "a restart": lambda server: restart(server, signal.SIGTERM),
    "a crash": lambda server: restart(server, signal.SIGKILL),
    "a reboot": stop_and_reboot,
}


@pytest.mark.parametrize("event", EVENTS)
def test_every_guard_is_kept_exactly(daemon, state, transport, event):
    server = daemon(CONFIG, *FROZEN, "--state-dir", state)
    token = use(server, transport)
    EVENTS[event](server)
    server.set_time(START + 60)
    assert_kept(server, transport, token)


def test_every_guard_is_kept_through_a_power_cut_after_a_snapshot(daemon, state, transport):
    server = daemon(CONFIG.replace('"1day"', '"100ms"'), *FROZEN, "--state-dir", state)
    token = use(server, transport)
    wait_for_snapshot(server, state, "api")
    server.stop(signal.SIGKILL)
    reboot(server, START + 60)
    assert_kept(server, transport, token, is_exact=False)


@pytest.mark.parametrize("has_marks", [False, True], ids=["snapshot", "snapshot and marks"])
def test_the_sample_of_the_guards_is_restored(daemon, state, has_marks):
    """The files are those of a daemon after `use`: its marks as it ran, and its last snapshot."""
    state.mkdir()
    for name in ["ratezone.snapshot", *["ratezone.marks"] * has_marks]:
        shutil.copy(SAMPLE / name, state)
    server = daemon(CONFIG, "--manual-clock", START + 60, "--state-dir", state)
    assert ("charged up to their marks" in server.errors()) == has_marks
    assert "damaged" not in server.errors()
    assert_kept(server, "--transport=auto", (SAMPLE / "token").read_text(), is_exact=not has_marks)


def test_the_sample_of_the_marks_is_enough_by_itself(daemon, state):
    state.mkdir()
    shutil.copy(SAMPLE / "ratezone.marks", state)
    server = daemon(CONFIG, "--manual-clock", START + 60, "--state-dir", state)
    assert ask(server, "peek", "spend", "sk-2")["remaining"] == 890


def test_a_slot_outlasts_a_resize_and_on_the_socket_ends_with_the_daemon(daemon, connect):
    server = daemon(CONFIG, *FROZEN)
    client = connect(server)
    slot = item(client.open("jobs"), "k", hold=1)
    for size in ("1MiB", "64k"):
        assert client.ask("ACQUIRE", slot)["allowed"]
        resize(server, size)
        assert not ask(server, "peek", "jobs", "k")["allowed"]
        assert client.ask("RELEASE", slot)["reason"] == "within_limit"
    assert client.ask("ACQUIRE", slot)["allowed"]
    restart(server, signal.SIGKILL)
    assert ask(server, "peek", "jobs", "k")["allowed"]


def test_a_slot_in_shared_memory_outlasts_the_daemon_but_not_a_reboot(daemon, state, background):
    server = daemon(CONFIG, *FROZEN, "--state-dir", state)
    job = background(server, "--transport=shared", "run", "jobs", "k", "--", "cat")
    wait_until(lambda: not ask(server, "peek", "jobs", "k")["allowed"], "the slot is taken")
    for event in ("growth", "a crash", "a restart", "a reboot"):
        EVENTS[event](server)
        assert ask(server, "peek", "jobs", "k")["allowed"] == (event == "a reboot"), event
    assert job.poll() is None

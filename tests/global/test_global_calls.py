"""Every kind of call means on several hosts what it means on one."""

import json
import subprocess

import pytest

import ratezone
from lab import config
from load import drain, together
from support import PATIENCE, wait_until

STORES = pytest.mark.parametrize("kind", ["server", "cluster"])
SMALL = {"api": 'rate = "5/hour"'}


@pytest.mark.parametrize(
    "settings",
    [
        'rate = "60/365d"',
        'rate = "60/365d", algorithm = "fixed-window"',
        'rate = "60/365d", algorithm = "sliding-window"',
        'rate = "60/365d", algorithm = "sliding-log"',
        'rate = "1/day", algorithm = "leaky-bucket", burst = 59, nodelay = true',
        'rate = "1/day", algorithm = "srtcm", committed_burst = 40, excess_burst = 20',
        'rate = "60/month", algorithm = "budget"',
    ],
)
def test_a_small_limit_is_exact_however_hosts_race(lab, settings):
    hosts = lab.hosts(3, lab.server(), {"api": settings})
    callers = [lab.client(host) for host in hosts * 3]
    assert sum(together(lambda caller: caller.spend("api", "k", 30), callers)) == 60


def test_each_call_sees_the_last_whichever_host_made_it(lab):
    first, second = lab.hosts(
        2, lab.server(), {"api": 'rate = "5/hour", tiers.pro.rate = "9/hour"'}
    )
    assert [host.call("api", "k")["remaining"] for host in [first, second] * 2] == [4, 3, 2, 1]
    assert first.call("api", "k", "refund", cost=2)["remaining"] == 3
    assert second.call("api", "k", tier="pro")["remaining"] == 6
    assert first.call("api", "k", rate="7/hour")["remaining"] == 3
    assert second.call("api", "k", cost=6)["reason"] == "never_fits"
    second.call("api", "k", "reset")
    assert drain([first], "api") == 5
    # A new key's first request is refused on a host that has never seen it.
    first.call("api", "new", "charge", cost=5)
    assert second.call("api", "new")["retry_after"] == pytest.approx(720, abs=PATIENCE)


def test_a_reset_reaches_a_host_that_remembers_a_refusal(lab):
    first, second = lab.hosts(2, lab.server(), SMALL)
    assert drain([first], "api") == 5
    second.call("api", "k", "reset")
    wait_until(lambda: first.call("api", "k")["allowed"], "it asks again")


def test_delays_queue_across_hosts(lab):
    zones = {"api": 'algorithm = "leaky-bucket", rate = "1r/m", burst = 3'}
    hosts = lab.hosts(2, lab.server(), zones)
    assert hosts[0].call("api", "k")["allowed"]
    assert not hosts[0].call("api", "k")["allowed"]
    delays = [host.call("api", "k", max_delay=600)["delay"] for host in [*hosts, hosts[0]]]
    assert delays == pytest.approx([60, 120, 180], abs=PATIENCE)


@STORES
def test_a_login_has_its_free_tries_once_over_all_hosts(lab, kind):
    hosts = lab.hosts(
        3, getattr(lab, kind)(), {"api": SMALL["api"], "signin": 'algorithm = "login"'}
    )
    alone = lab.host('zones.signin.algorithm = "login"')

    def attempt(host):
        return host.call("signin", "ann", "attempt", address="192.0.2.1")["allowed"]

    free = sum(attempt(alone) for _ in range(20))
    assert 0 < free < 20
    assert sum(together(attempt, [lab.client(host) for host in hosts * 7])) == free
    hosts[0].call("signin", "ann", "reset")
    wait_until(lambda: attempt(hosts[1]), "the account is open again")
    assert hosts[2].call("signin", "ann", "success", address="192.0.2.1")["allowed"]


def test_a_cooldown_lets_one_through(lab):
    hosts = lab.hosts(3, lab.server(), {"mail": 'algorithm = "cooldown", gap = "1h"'})
    callers = [lab.client(host) for host in hosts * 3]
    assert sum(together(lambda caller: caller.spend("mail", "ann", 5), callers)) == 1


@STORES
def test_a_budget_has_holds_and_a_total_across_hosts(lab, kind):
    zones = {"spend": 'algorithm = "budget", rate = "100/month", total = 150'}
    first, second = lab.hosts(2, getattr(lab, kind)(), zones)
    assert first.call("spend", "ann", "reserve", cost=80, hold="job")["remaining"] == 20
    assert not second.call("spend", "ann", cost=21)["allowed"]
    second.line._holds = first.line._holds
    assert second.line.play({"op": "settle", "hold": "job", "actual": 30})["remaining"] == 70
    assert first.line.play({"op": "settle", "hold": "job", "actual": 0})["reason"] == "nothing_held"
    callers = [(lab.client(host), f"k{n}") for n, host in enumerate([first, second] * 3)]
    assert sum(together(lambda it: it[0].spend("spend", it[1], 40), callers)) == 120


@STORES
def test_check_all_charges_global_and_local_zones_together_or_not_at_all(lab, kind):
    zones = {
        "user": 'rate = "5/hour"',
        "site": 'rate = "3/hour"',
        "busy": 'rate = "100000/365d"',
        "here": 'rate = "2/hour", scope = "local"',
    }
    first, second = lab.hosts(2, getattr(lab, kind)(), zones)
    requests = [(zone, "k") for zone in zones]
    decisions = [host.check_all(*requests) for host in [first] * 3 + [second] * 3]
    refusers = [None if it["allowed"] else it["zone"] for it in decisions]
    assert refusers == [None, None, "here", None, "site", "site"]
    assert [drain([second], zone) for zone in ["user", "here"]] == [2, 1]
    assert first.daemon.stats()["user"]["allowed"] == 2


def test_check_all_on_leased_keys_stays_off_the_store(lab):
    zones = {"a": 'rate = "1000000/365d"', "b": 'rate = "2000000/365d"'}
    (host,) = lab.hosts(1, lab.server(), zones | {"here": 'rate = "9999/s", scope = "local"'})
    limiter = lab.enter_context(ratezone.connect(host.daemon.directory, "shared"))
    assert all(limiter.check_all([("a", "k"), ("b", "k"), ("here", "k")]) for _ in range(5000))
    assert host.count("a", "store_calls") + host.count("b", "store_calls") < 250
    assert host.call("a", "k", "peek", cost=0)["remaining"] == 995_000


def test_long_and_secret_keys_agree_across_hosts_and_stay_out_of_the_store(lab):
    store, token = lab.server(), "tok-" + "s3cr3t" * 9
    zones = SMALL | {
        "tokens": 'rate = "5/hour", key = "secret"',
        "nets": 'rate = "5/hour", key = "ip"',
    }
    first, second = lab.hosts(2, store, zones)
    pairs = [
        ("api", token, token),
        ("api", ["a", token], ["a", token]),
        ("tokens", "s3cr3t", "s3cr3t"),
    ]
    for zone, one, other in [*pairs, ("nets", "2001:db8::1", "2001:db8::2")]:
        assert (first.spend(zone, one, 3), second.spend(zone, other, 3)) == (3, 2)
    assert second.spend("api", token + "x", 9) == 5
    stored = "".join(name + store("GET", name) for name in store("KEYS", "*"))
    assert "s3cr3t" not in stored and b"s3cr3t".hex() not in stored


def test_the_store_lets_a_key_expire_once_it_has_recovered(lab):
    store = lab.server()
    (host,) = lab.hosts(1, store, {"api": 'rate = "5/s"'} | {"slow": 'rate = "5/hour"'})
    assert host.spend("slow", "k", 5) == host.spend("api", "k", 5) == 5
    assert 3500 < store("TTL", *store.keys("slow")) <= 7200
    wait_until(lambda: not store.keys("api"), "the key has expired")


def test_orders_hold_on_every_host_and_end_a_lease(lab):
    zones = SMALL | {
        "busy": 'rate = "9000000/365d"',
        "spend": 'algorithm = "budget", rate = "5/month"',
    }
    first, second = lab.hosts(2, lab.server(), zones)
    name = "someone.with.a.long.name@example.org"
    assert second.spend("busy", name, 5000) == 5000
    first.call("busy", name, "ban", duration=600)
    wait_until(lambda: second.call("busy", name)["reason"] == "banned", "the ban has arrived")
    assert second.spend("busy", name, 100) == 0
    first.call("api", "k", "override", rate="8/hour", duration=600)
    first.call("spend", "k", "grant", cost=4)
    assert [drain([second], zone) for zone in ["api", "spend"]] == [8, 9]
    assert name in second.ratectl("bans", "--json").stdout
    second.call("busy", name, "unban")
    assert first.call("busy", name)["allowed"]
    assert name not in first.ratectl("bans", "--json").stdout


def test_a_secret_key_has_one_digest_in_every_view_and_on_every_host(lab):
    first, second = lab.hosts(2, lab.server(), {"api": 'rate = "1/hour", key = "secret"'})
    # The store gives the first refusal, and the host repeats it.
    first.ratectl("check-many", *["api", "sk-1"] * 4, status=1)
    (row,) = json.loads(first.ratectl("top", "--json", "--interval=100ms").stdout)["keys"]
    assert row["refused"] == 3
    second.ratectl("ban", "api", "--digest", row["key"])
    assert second.call("api", "sk-1")["reason"] == "banned"


def test_a_spent_total_is_blamed_on_no_client_in_the_log(lab):
    zones = {"spend": 'algorithm = "budget", rate = "9/month", total = 1, key = "ip"'}
    host = lab.host(config(lab.server(), zones))
    host.await_store("spend", "192.0.2.1")
    host.ratectl("check-many", "spend", "192.0.2.1", "spend", "192.0.2.2", status=1)
    wait_until(lambda: "refused zone=spend" in host.daemon.errors(), "it is logged")
    assert "address=192.0.2.2" in host.daemon.errors()
    assert "all keys together" in host.ratectl("inspect", "spend", "192.0.2.2").stdout


def test_a_login_is_inspected_and_explained_as_on_one_host(lab):
    (host,) = lab.hosts(1, lab.server(), {"signin": 'algorithm = "login", free_tries = 1'})
    host.ratectl("attempt", "signin", "ann", "192.0.2.1")
    for words in ["inspect signin ann --address 192.0.2.1", "explain ann 192.0.2.1"]:
        assert "too many failed logins" in host.ratectl(*words.split()).stdout
    assert (
        json.loads(host.ratectl("inspect", "signin", "bob", "--json").stdout)["state"] == "unused"
    )


def test_clear_reaches_every_host(lab):
    first, second = lab.hosts(2, lab.server(), SMALL | {"other": SMALL["api"]})
    assert (first.spend("api", "k", 4), first.spend("other", "k", 4)) == (4, 4)
    first.ratectl("clear", "api")
    assert first.spend("api", "k", 2) == 2
    wait_until(lambda: second.call("api", "k", "peek", cost=0)["remaining"] == 3, "it follows")
    assert drain([second], "other") == 1


def test_the_http_rules_and_the_metrics_cover_global_zones(lab):
    text = config(lab.server(), SMALL) + 'http.listen = "unix:http.sock"\n'
    hosts = [
        lab.host(text + '[[rules]]\nlimits = [{ zone = "api", key = "address" }]') for _ in "ab"
    ]

    def curl(host, path, *options):
        line = ["--unix-socket", host.daemon.directory / "http.sock", f"http://localhost{path}"]
        return subprocess.check_output(["curl", "-s", *line, *options], text=True)

    seen = ["-H", "X-Forwarded-For: 192.0.2.1", "-H", "X-Forwarded-Uri: /", "-H"]
    seen += ["X-Forwarded-Method: GET", "-o", "/dev/null", "-w", "%{http_code}"]
    statuses = [curl(host, "/traefik", *seen) for host in hosts * 3]
    assert [status.startswith("2") for status in statuses] == [True] * 5 + [False]
    call = ["-d", '{"zone": "api", "key": "k"}']
    assert [json.loads(curl(host, "/check", *call))["remaining"] for host in hosts] == [4, 3]
    metrics = hosts[0].ratectl("metrics").stdout
    for word in ["leases", "store_calls", "store_failures", "degraded_"]:
        assert word in metrics


def test_more_connections_than_desks_are_all_served(lab):
    (host,) = lab.hosts(1, lab.server(), SMALL)
    callers = list(enumerate(lab.client(host) for _ in range(100)))
    assert together(lambda it: it[1].spend("api", f"k{it[0]}", 7), callers) == [5] * 100

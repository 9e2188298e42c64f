"""Keys, decisions and the calls, as a Python programmer writes them."""

import contextlib
import enum
import json
import os
import pickle
import sys
from datetime import timedelta
from ipaddress import ip_address
from typing import get_args

import pytest

import ratezone
from python_support import on_both_transports, zones
from support import vectors


class Name(str):
    pass


class Account(enum.IntEnum):
    HUGE = 2**70


@pytest.fixture
def sandbox(ratezone_sandbox):
    return ratezone_sandbox(
        zones(
            once="1/hour",
            api={"rate": "10/s", "tiers": {"pro": {"rate": "100/s"}}},
            hosts={"rate": "1/hour", "key": "ip"},
            queue={"algorithm": "leaky-bucket", "rate": "10/s", "burst": 5},
        )
    )


@pytest.mark.parametrize(
    ("zone", "one", "other"),
    [
        ("once", "zoë", "zoë".encode()),
        ("once", "ann", Name("ann")),
        ("once", "ann", ("ann",)),
        ("once", 42, "42"),
        ("once", -42, "-42"),
        ("once", 2**64 - 1, str(2**64 - 1)),
        ("once", Account.HUGE, str(2**70)),
        ("once", ("GET", 7, b"x"), (b"GET", "7", "x")),
        ("once", "\ud800", "\ud800"),
        ("hosts", ip_address("192.0.2.1"), "192.0.2.1"),
        ("hosts", ip_address("::ffff:192.0.2.1"), ip_address("192.0.2.1")),
        ("hosts", ip_address("2001:db8::1"), "2001:db8::2"),
    ],
    ids=ascii,
)
def test_two_spellings_of_one_key_share_its_usage(sandbox, zone, one, other):
    assert sandbox.zone(zone).allow(one) is True
    assert sandbox.zone(zone).allow(other) is False


def test_different_keys_never_share_usage(sandbox):
    keys = ["a", "a\0", "a\0b", "ab", ("a", "b"), ("ab", ""), "\ud800", "\ud801", "?", 2**64, 0]
    keys += [tuple("abcdefg"), tuple("abcdefh"), "x" * 8191 + "a", "x" * 8191 + "b"]
    assert all(sandbox.zone("once").allow(key) for key in keys)
    assert not any(sandbox.limiter.check_many([("once", key) for key in keys]))


def test_a_decision_is_true_when_allowed_and_has_plain_fields(sandbox):
    api = sandbox.zone("api")
    passed, refused = api.check("ann", 9), api.check("ann", cost=4)
    assert passed and not refused
    assert json.loads(json.dumps(refused.as_dict())) == {
        "outcome": "deny",
        "allowed": False,
        "limit": 10,
        "remaining": 1,
        "retry_after": 0.3,
        "reset_after": 0.9,
        "delay": 0,
        "zone": "api",
        "reason": "over_limit",
        "color": None,
        "would_deny": False,
        "threshold": None,
    }
    assert repr(refused).startswith("Decision(outcome='deny', allowed=False, limit=10,")
    assert api.check("ann", 11).retry_after is None
    with pytest.raises(AttributeError):
        refused.allowed = True


def test_a_decision_that_is_kept_never_changes(sandbox):
    class Other(ratezone.Decision):
        __slots__ = ()

    api, kept = sandbox.zone("api"), []
    for turn in range(8):
        decision = api.check("ann")
        if turn % 3 == 0:
            kept.append(decision)
        with contextlib.suppress(TypeError):
            api.check(f"bob{turn}").__class__ = Other
        assert type(api.check(f"cat{turn}")) is ratezone.Decision
    assert [decision.remaining for decision in kept] == [9, 6, 3]


def test_a_decision_and_the_exception_that_carries_it_can_be_pickled(sandbox):
    for decision in sandbox.limiter.check_many([("api", "ann", cost) for cost in (9, 4, 11)]):
        copy = pickle.loads(pickle.dumps(ratezone.RateLimitedError(decision))).decision
        assert copy == decision
        assert hash(copy) == hash(decision)
        assert copy.as_dict() == decision.as_dict()


def test_the_types_list_every_word_that_the_vectors_use():
    expected = [step.get("expect") for step in vectors.load().steps]
    for field in ("outcome", "reason", "color"):
        used = {each.get(field) for each in expected if isinstance(each, dict)} - {None}
        assert used
        assert used <= set(get_args(getattr(ratezone, field.title())))


@pytest.mark.parametrize("method", ["allow", "check"])
def test_every_way_to_pass_a_cost_charges_the_same(sandbox, method):
    api = sandbox.zone("api")
    call = getattr(api, method)
    call("ann")
    assert call("ann") and call("ann", 2) and call("ann", cost=2) and call(key="ann", cost=2.0)
    assert call("ann", tier=None)
    assert api.peek("ann").remaining == 1
    assert not call("ann", 2) and not call("ann", cost=2)
    assert call("ann", tier="pro", cost=2)


@pytest.mark.parametrize("rate", ["3/s", "7/hour", "7/year", "1/731day", "11/500day"])
def test_waiting_retry_after_is_always_enough(sandbox, rate):
    api = sandbox.zone("api")
    for _ in range(20):
        while decision := api.check("ann", rate=rate):
            pass
        sandbox.advance(decision.retry_after)
        assert api.allow("ann", rate=rate)


def test_a_delay_is_given_only_to_a_caller_who_accepts_it(sandbox):
    queue = sandbox.zone("queue")
    assert queue.allow("ann") and not queue.allow("ann")
    assert not queue.check("ann", max_delay=0.099999999)
    accepted = (0.1, timedelta(milliseconds=200), float("inf"))
    assert [queue.check("ann", max_delay=most).delay for most in accepted] == [0.1, 0.2, 0.3]
    assert sandbox.limiter.check_all([("queue", "ann")], max_delay=1).outcome == "delay"


def test_check_all_takes_names_zones_costs_and_arguments(sandbox):
    limiter, api = sandbox.limiter, sandbox.zone("api")
    requests = [(api, "ann", 3), ("api", ("b", 1), {"tier": "pro", "cost": 50}), ("once", "all")]
    assert limiter.check_all(iter(requests))
    assert limiter.check_all(requests).zone == "once"
    assert api.peek("ann").remaining == 7
    assert api.peek(("b", 1), tier="pro").remaining == 50


def test_check_many_raises_for_a_bad_key_and_still_gives_the_other_decisions(sandbox):
    with pytest.raises(ratezone.InvalidKeyError, match=r"request 1: .*empty") as caught:
        sandbox.limiter.check_many([("once", "a"), ("once", ""), ("once", "a")])
    first, error, last = caught.value.results
    assert (first.outcome, error.kind, last.outcome) == ("allow", "invalid_key", "deny")
    assert sandbox.limiter.check_many([]) == []


def test_calls_keep_no_reference_to_their_arguments(sandbox):
    api, key = sandbox.zone("api"), "".join(["an", "n"])
    before = sys.getrefcount(key), sys.getrefcount(api), sys.getallocatedblocks()
    for _ in range(5000):
        api.allow(key), api.check(key, cost=1), api.peek((key, key), tier="pro")
        sandbox.limiter.check_all([(api, key)])
    assert (sys.getrefcount(key), sys.getrefcount(api)) == before[:2]
    assert sys.getallocatedblocks() - before[2] < 1000


@on_both_transports
def test_stats_are_those_of_ratectl_and_clear_forgets_every_key(daemon, transport):
    served = daemon('zones.api = { rate = "1/hour" }')
    limiter = ratezone.connect(served.directory, transport)
    api = limiter.zone("api")
    assert [api.allow(key) for key in "aab"] == [True, False, True]
    assert limiter.stats() == limiter.stats("api") == served.stats()
    assert limiter.stats()["api"].keys() == ratezone.ZoneStats.__required_keys__
    assert api.clear() == 2
    assert api.allow("a")


@on_both_transports
def test_close_lets_go_of_every_file_while_zones_are_still_held(daemon, transport):
    served = daemon()
    before = set(os.listdir("/proc/self/fd"))
    with ratezone.connect(served.directory, transport) as limiter:
        api = limiter.zone("api")
        assert api.allow("ann")
    assert limiter.closed
    assert set(os.listdir("/proc/self/fd")) <= before
    with open("/proc/self/maps") as maps:
        assert str(served.directory) not in maps.read()


def test_connect_finds_the_directory_in_the_environment(daemon, monkeypatch):
    served = daemon()
    monkeypatch.setenv("RATEZONE_DIR", str(served.directory))
    assert ratezone.connect().zone("api").allow("ann")
    assert served.stats()["api"]["allowed"] == 1


def test_a_config_file_and_a_dict_mean_the_same(scratch):
    (scratch / "block.txt").write_text('a "b"\n')
    (scratch / "zones.toml").write_text('zones."a.b" = { rate = "2/m", block_file = "block.txt" }')
    settings = {"rate": "2/m", "block_file": scratch / "block.txt", "capacity": None}
    for config in (scratch / "zones.toml", {"zones": {"a.b": settings}}):
        zone = ratezone.embedded(config, scratch / "run").zone("a.b")
        assert zone.check('a "b"').reason == "blocked"
        assert zone.allow("ann")
    assert not zone.allow("ann")


def test_a_sandbox_is_private_has_its_own_clock_and_degrades_on_demand(ratezone_sandbox):
    config = zones(
        open="1/hour", shut={"algorithm": "fixed-window", "rate": "1/day", "on_error": "deny"}
    )
    sandbox, other = ratezone_sandbox(config, start=86399.123), ratezone_sandbox(config)
    shut = sandbox.zone("shut")
    assert shut.check("ann").reset_after == 0.877
    assert other.zone("shut").allow("ann")
    sandbox.advance_to(86400)
    assert (sandbox.time, other.time) == (86400, 1767225600)
    with sandbox.degraded():
        decisions = sandbox.limiter.check_many([("open", "ann"), ("shut", "ann")])
    assert [(each.allowed, each.degraded) for each in decisions] == [(True, True), (False, True)]
    assert shut.allow("ann") and not shut.allow("ann")
    sandbox.step_wall_clock(86400)
    assert shut.allow("ann")

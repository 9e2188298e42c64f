"""A mistake is an exception that names its cause and the remedy."""

import asyncio
import os
import pickle

import pytest

import ratezone
from python_support import on_both_transports, python, zones
from ratezone import ConfigError, InvalidArgumentError, InvalidKeyError, UnknownZoneError

MISTAKES = [
    ("api.allow(None)", TypeError, "key must be a str, bytes, int, .* not NoneType"),
    ("api.check(1.5)", TypeError, "not float"),
    ("api.check(True)", TypeError, "not bool"),
    ("api.check(['a', 'b'])", TypeError, "tuple of those, not list"),
    ("api.check(('a', ('b',)))", TypeError, "a part of a key .* not tuple"),
    ("api.allow()", TypeError, r"allow\(\) missing .* 'key'"),
    ("api.allow('a', 1, 2)", TypeError, "positional"),
    ("api.allow('a', costs=1)", TypeError, "costs"),
    ("api.allow('a', max_delay=1)", TypeError, "max_delay"),
    ("ratezone.Zone.allow(limiter, 'a')", TypeError, "Zone"),
    ("ratezone.Zone()", TypeError, "Zone"),
    ("api.allow('')", InvalidKeyError, "empty"),
    ("api.check(())", InvalidKeyError, "empty"),
    ("api.check('x' * 8193)", InvalidKeyError, "the most is 8192"),
    ("api.check(('a',) * 17)", InvalidKeyError, "the most is 16"),
    ("limiter.zone('hosts').check('nobody')", InvalidKeyError, "nobody.* address"),
    ("api.allow('a', -1)", InvalidArgumentError, "cost .*-1.* whole number from 0"),
    ("api.check('a', cost=2.5)", InvalidArgumentError, "cost .*2.5.* whole number from 0"),
    ("api.check('a', 2**63)", InvalidArgumentError, "whole number from 0"),
    ("api.check('a', cost=2**64 + 1)", InvalidArgumentError, "whole number from 0"),
    ("api.check('a', float('nan'))", InvalidArgumentError, "whole number from 0"),
    ("api.check('a', '1')", TypeError, "cost must be an int, not str"),
    ("api.allow('a', True)", TypeError, "cost must be an int, not bool"),
    ("api.allow('a', None)", TypeError, "cost must be an int, not NoneType"),
    ("api.check('a', tier='prp')", InvalidArgumentError, "prp.*pro"),
    ("api.check('a', tier=1)", TypeError, "tier must be a str, not int"),
    ("api.check('a', rate='fast')", InvalidArgumentError, "100/s"),
    ("api.check('a', rate=5)", TypeError, "rate must be a str, not int"),
    ("api.check('a', color='gren')", InvalidArgumentError, "green"),
    ("api.check('a', max_delay=-1)", InvalidArgumentError, "max_delay .* from 0 up"),
    ("api.check('a', max_delay='1s')", TypeError, "max_delay must be seconds"),
    ("api.wait('a', timeout=float('nan'))", InvalidArgumentError, "timeout .* from 0 up"),
    ("asyncio.run(api.check_async(None))", TypeError, "not NoneType"),
    ("asyncio.run(api.allow_async(''))", InvalidKeyError, "empty"),
    ("limiter.zone('apj')", UnknownZoneError, "apj.*api"),
    ("limiter.zone(b'api')", TypeError, "name must be a str, not bytes"),
    ("limiter.stats('apj')", UnknownZoneError, "apj.*api"),
    ("limiter.check_all([])", InvalidArgumentError, "1 to 16"),
    ("limiter.check_all([('api', 'a')] * 17)", InvalidArgumentError, "1 to 16"),
    ("limiter.check_all(None)", TypeError, r"list of \(zone, key\)"),
    ("limiter.check_all(('api', 'a'))", TypeError, "request must be a tuple"),
    ("limiter.check_all([('api',)])", InvalidArgumentError, r"write \(zone, key\)"),
    ("limiter.check_all([(1, 'a')])", TypeError, "a name or a Zone, not int"),
    ("limiter.check_all([('api', 'a', {'teir': 'pro'})])", TypeError, "teir.*tier"),
    ("limiter.check_many([('api', 'a'), ('apj', 'a')])", UnknownZoneError, "apj"),
    ("limiter.check_many([('api', 'a'), ('api', None)])", TypeError, "not NoneType"),
    ("ratezone.connect(transport='sock')", InvalidArgumentError, "socket"),
    ("ratezone.connect(7)", TypeError, "directory must be a path, not int"),
]


@on_both_transports
def test_a_mistaken_call_raises_and_charges_nothing(daemon, transport, subtests):
    served = daemon("""
        zones.api = { rate = "9/day", tiers.pro = { rate = "99/day" } }
        zones.hosts = { rate = "9/day", key = "ip" }
    """)
    limiter = ratezone.connect(served.directory, transport)
    api = limiter.zone("api")
    assert api.allow("a")
    names = {"api": api, "limiter": limiter, "ratezone": ratezone, "asyncio": asyncio}
    for call, exception, message in MISTAKES:
        with subtests.test(call), pytest.raises(exception, match=message):
            eval(call, names)
    assert api.peek("a").remaining == 8


def holding_itself():
    config = {}
    config["zones"] = config
    return config


@pytest.mark.parametrize(
    ("config", "exception", "message"),
    [
        (zones(api={"rate": "1/s", "capasity": 2}), ConfigError, r"^config: .*capasity.*capacity"),
        (zones(api={"rate": 5}), ConfigError, r"zones\.api\.rate.*100/s"),
        (zones(api={"rate": "1/s", "capacity": 2**70}), ConfigError, "capacity.* out of range"),
        (zones(api={"rate": {1}}), TypeError, r'config\["zones"\]\["api"\]\["rate"\].* not set'),
        ({"zones": {1: {}}}, TypeError, "must be a str, not int"),
        ({}, ConfigError, "no zone is defined"),
        (holding_itself(), ConfigError, "nested too deeply"),
        ("missing.toml", ConfigError, "cannot read missing.toml"),
        ('[zones.api]\nrate = "1/s"', ConfigError, "not TOML text"),
        (None, TypeError, "path of a TOML file or a dict, not NoneType"),
    ],
)
def test_a_bad_config_says_what_to_write(scratch, config, exception, message):
    with pytest.raises(exception, match=message):
        ratezone.embedded(config, scratch / "run")


@on_both_transports
def test_a_closed_limiter_and_its_zones_raise(daemon, transport):
    limiter = ratezone.connect(daemon().directory, transport)
    api = limiter.zone("api")
    assert api.allow("a")
    limiter.close()
    limiter.close()
    for call in (
        lambda: api.allow("a"),
        lambda: api.check("a"),
        lambda: api.wait("a"),
        lambda: asyncio.run(api.check_async("a")),
        lambda: limiter.zone("api"),
        lambda: limiter.check_all([(api, "a")]),
        lambda: limiter.check_many([]),
        api.clear,
        limiter.stats,
        limiter.__enter__,
    ):
        with pytest.raises(ratezone.ClosedError, match=r"closed; call connect\(\)"):
            call()


def test_an_argument_that_closes_the_limiter_as_it_is_read_is_no_crash(ratezone_sandbox):
    sandbox = ratezone_sandbox(zones(api="1/s"))

    class Closing:
        def __index__(self):
            sandbox.limiter.close()
            return 1

    with pytest.raises(ratezone.ClosedError):
        sandbox.limiter.check_all([("api", "a", Closing())])


@pytest.mark.parametrize("transport", ["auto", "shared", "socket"])
def test_a_missing_daemon_is_a_connection_error(scratch, transport):
    with pytest.raises(ConnectionError, match=f"{scratch}; start ratezoned") as caught:
        ratezone.connect(scratch, transport)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.kind) == (ratezone.NoDaemonError, "no_daemon")


def test_a_directory_closed_to_the_caller_is_a_permission_error(daemon):
    served = daemon()
    program = """if True:
        import os, sys, ratezone
        if os.geteuid() == 0:
            os.setuid(65534)
        config = {"zones": {"api": {"rate": "1/s"}}}
        for start in (
            lambda: ratezone.connect(sys.argv[1]),
            lambda: ratezone.connect(sys.argv[1], "shared"),
            lambda: ratezone.connect(sys.argv[1], "socket"),
            lambda: ratezone.embedded(config, sys.argv[1]),
        ):
            try:
                start()
            except PermissionError as error:
                print(error.kind, error)
    """
    os.chmod(served.directory, 0)
    try:
        lines = python("-c", program, served.directory).splitlines()
    finally:
        os.chmod(served.directory, 0o700)
    assert len(lines) == 4
    assert all(line.startswith("permission_denied") for line in lines)
    assert all(str(served.directory) in line for line in lines)
    assert all("join its group" in line for line in lines[:3])


def test_embedded_may_not_change_a_zone_of_the_daemon(daemon):
    served = daemon()
    with pytest.raises(ratezone.PermissionDeniedError, match="belongs to ratezoned"):
        ratezone.embedded(zones(api="1/s"), served.directory)
    assert served.stats()["api"]["rate"] == "100/s"


def test_a_sandbox_cannot_be_sent_to_another_process(ratezone_sandbox):
    with pytest.raises(TypeError, match="private"):
        pickle.dumps(ratezone_sandbox(zones(api="1/s")).zone("api"))

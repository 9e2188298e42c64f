"""Usage over a reboot, which here is a daemon that starts with no runtime directory."""

import json
import os
import select
import shutil
import signal
import stat
import time
from pathlib import Path

import pytest

from operations_support import (
    ALGORITHMS,
    FROZEN,
    OFTEN,
    SELDOM,
    SNAPSHOT,
    START,
    left,
    problems,
    reboot,
    reload,
    wait_for_snapshot,
)
from support import PATIENCE, wait_until
from support.host import on_a_new_host
from support.programs import run

API = 'zones.api = { rate = "10/day", size = "32k" }\n'
HOUR = 3600


@pytest.fixture
def keeper(daemon, state):
    """Like `daemon`, with a state directory and a clock that stands still."""
    return lambda config, **options: daemon(config, *FROZEN, "--state-dir", state, **options)


def every_algorithm(size, ring):
    extras = {"sliding-log": f"max_limit = {ring},"}
    return "".join(
        f'zones.{name} = {{ {settings} {extras.get(name, "")} rate = "40/day", size = "{size}" }}\n'
        for name, settings in ALGORITHMS.items()
    )


@pytest.mark.parametrize(
    ("hours_off", "size", "ring"),
    [(0, "256k", 40), (5, "256k", 40), (5, "1m", 90), (15, "128k", 41), (60, "256k", 40)],
)
def test_every_algorithm_decides_as_if_there_had_been_no_reboot(
    daemon, keeper, attach, hours_off, size, ring
):
    config = SELDOM + every_algorithm("256k", 40)
    rebooted, twin = keeper(config), daemon(config, *FROZEN)
    for server in (rebooted, twin):
        worker = attach(server.directory)
        for hour, cost in [(1, 20), (3, 7), (8, 1), (10, 12)]:
            server.set_time(START + hour * HOUR)
            assert all(worker.check(zone, "k", cost=cost)["allowed"] for zone in ALGORITHMS)
    assert rebooted.stop() == 0
    rebooted.config_path.write_text(every_algorithm(size, ring))
    reboot(rebooted, START + (10 + hours_off) * HOUR)

    def decisions(server):
        worker = attach(server.directory)
        for hour in (0, 2, 11):
            server.set_time(START + (10 + hours_off + hour) * HOUR)
            yield from (worker.check(zone, "k", cost=n) for zone in ALGORITHMS for n in (24, 3))

    assert list(decisions(rebooted)) == list(decisions(twin))


KEYS = [
    ("text", ["k"], ["k"]),
    ("text", ["long" * 500], ["long" * 500]),
    ("text", ["GET /search", "ann"], ["GET /search", "ann"]),
    ("secret", ["sk-live-1"], ["sk-live-1"]),
    ("secret", ["sk-live-" + "2" * 60], ["sk-live-" + "2" * 60]),
    ("ip", ["192.0.2.7"], ["::ffff:192.0.2.7"]),
    ("ip", ["2001:db8::1"], ["2001:db8::2"]),
    ("account", ["Ann"], ["ANN"]),
    ("email", ["ann.lindqvist+a@example.com"], ["Ann.Lindqvist@example.com"]),
]


def test_every_kind_of_key_is_known_again_after_two_reboots(keeper):
    kinds = {kind for kind, _, _ in KEYS}
    server = keeper("".join(API.replace("api = {", f'{k} = {{ key = "{k}",') for k in kinds))
    for zone, key, _ in KEYS:
        server.ratectl("check", zone, *key, "--cost=3")
    for _ in range(2):
        server.stop()
        reboot(server)
    assert server.errors().count(f"restored {len(KEYS)} keys") == 2
    for zone, _, same_key in KEYS:
        assert "6 of 10" in server.ratectl("check", zone, *same_key).stdout, zone


def test_real_time_that_passes_while_the_daemon_is_down_is_counted(daemon, attach, state):
    server = daemon(API, "--state-dir", state)
    worker = attach(server.directory)
    before_charge = time.time()
    worker.check("api", "k", cost=10)
    after_charge = time.time()
    server.stop()
    wait_until(lambda: time.time() > after_charge + 0.5, "there is some downtime to count")
    reboot(server)
    worker = attach(server.directory)
    before_peek = time.time()
    passed = 24 * HOUR - worker.peek("api", "k")["reset_after"]
    assert before_peek - after_charge - 0.02 <= passed <= time.time() - before_charge + 0.02


def test_a_clock_that_is_behind_after_the_reboot_counts_as_no_time_passed(keeper, attach):
    server = keeper(API)
    server.ratectl("check", "api", "k", "--cost=10")
    server.stop()
    reboot(server, START - 400 * 24 * HOUR)
    assert attach(server.directory).peek("api", "k")["reset_after"] == 24 * HOUR


def test_a_power_cut_keeps_what_the_last_interval_saved(keeper, state):
    server = keeper(OFTEN + API)
    server.ratectl("check", "api", "k", "--cost=3")
    wait_for_snapshot(server, state, "api")
    reload(server, SELDOM + API)
    server.ratectl("check", "api", "k", "--cost=4")
    server.stop(signal.SIGKILL)
    reboot(server)
    assert left(server, "api", "k") == 7


@pytest.mark.parametrize(
    "command", [["reset", "api", "k"], ["clear", "api"]], ids=["reset", "clear"]
)
def test_what_was_forgotten_does_not_come_back(keeper, state, command):
    server = keeper(OFTEN + API)
    server.ratectl("check", "api", "k")
    wait_for_snapshot(server, state, "api")
    server.ratectl(*command)
    server.stop()
    reboot(server)
    assert left(server, "api", "k") == 10


def test_an_idle_daemon_stops_writing_and_still_leaves_a_snapshot_when_it_stops(keeper, state):
    server = keeper(OFTEN + API)
    server.ratectl("check", "api", "k")
    snapshot = wait_until(lambda: next(state.glob(SNAPSHOT), None), "there is a snapshot")
    wait_until(lambda: time.time() - snapshot.stat().st_mtime > 0.5, "five intervals write none")
    snapshot.unlink()
    server.stop()
    reboot(server)
    assert left(server, "api", "k") == 9


def test_a_zone_that_is_too_small_now_keeps_the_refused_keys_and_reports_the_rest(keeper, attach):
    config = API.replace("10/", "1/")
    server = keeper(config.replace("32k", "1MiB"))
    worker = attach(server.directory)
    worker.sweep("api", 2000)
    worker.sweep("api", 400)
    server.stop()
    server.config_path.write_text(config)
    reboot(server)
    lost = 2000 - server.stats()["api"]["keys"]
    assert f"{lost} saved keys did not fit" in server.errors()
    assert attach(server.directory).sweep("api", 400) == {"over_limit": 400}


def test_only_zones_of_the_same_name_and_algorithm_are_restored(keeper):
    def config(*names):
        return "".join(API.replace("api", name) for name in names)

    server = keeper(config("gone", "changed", "kept"))
    server.ratectl("check-all", "gone", "k", "changed", "k", "kept", "k")
    server.stop()
    window = config("changed").replace("{", '{ algorithm = "fixed-window",')
    server.config_path.write_text(config("kept", "new") + window)
    reboot(server)
    assert [left(server, zone, "k") for zone in ("kept", "new", "changed")] == [9, 10, 10]


def test_checks_go_on_while_a_snapshot_is_stuck_half_written(keeper, attach, state):
    """The draft is a pipe that nobody empties, and the keys are more than the daemon buffers."""
    keys, config = 30_000, API.replace("32k", "4MiB")
    server = keeper(SELDOM + config)
    mapped, remote = attach(server.directory), attach(server.directory, "socket")
    mapped.sweep("api", keys)
    draft = state / f"{SNAPSHOT}.new"
    os.mkfifo(draft)
    with open(os.open(draft, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        reload(server, OFTEN + config)
        assert select.select([pipe], [], [], PATIENCE)[0]
        assert mapped.sweep("api", keys) == {"within_limit": keys}
        assert remote.sweep("api", 100) == {"within_limit": 100}
        assert "api" in server.ratectl("stats", "--transport=socket").stdout
        assert not (state / SNAPSHOT).exists()
    wait_until((state / SNAPSHOT).exists, "the next snapshot is written")
    server.stop(signal.SIGKILL)
    reboot(server)
    assert [left(server, "api", key) for key in (0, keys - 1)] == [7, 8]


def test_no_file_holds_a_secret_and_snapshots_are_private(keeper, state):
    server = keeper(API + API.replace("api = {", 'tokens = { key = "secret",'), umask=0)
    server.ratectl("check-all", "api", "visible", "tokens", "hunter2")
    server.stop()
    files = [*state.iterdir(), *server.directory.iterdir()]
    assert b"visible" in (state / SNAPSHOT).read_bytes()
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (state, state / SNAPSHOT)]
    assert modes == [0o700, 0o600]


def test_two_daemons_cannot_share_a_state_directory(keeper, scratch, state):
    keeper(API)
    arguments = ["--runtime-dir", scratch / "second", "--state-dir", state]
    assert str(state) in run("ratezoned", *arguments, status=2, timeout=5).stderr


def test_another_runtime_directory_has_no_snapshots_unless_asked(daemon):
    server = daemon(API)
    server.stop()
    assert "snapshots: none" in server.output


@pytest.mark.parametrize(
    ("setup", "runtime", "place"),
    [
        (":", "/dev/shm/ratezone-1234", "/run/state/ratezone"),
        ("unset XDG_STATE_HOME", "/dev/shm/ratezone-1234", "/run/home/.local/state/ratezone"),
        ("mkdir /run/ratezone", "/run/ratezone", "/var/lib/ratezone"),
    ],
    ids=["XDG_STATE_HOME", "HOME", "system"],
)
def test_the_default_directories_have_snapshots(setup, runtime, place):
    script = f"""
        {setup}; export RATEZONE_WAIT=30s
        for boot in 1 2; do
            ./ratezoned --manual-clock {START} >/dev/null &
            ./ratectl check strict a --transport=socket
            kill $!; wait $!; rm {runtime}/*
        done
        ls {place}/{SNAPSHOT}
    """
    assert on_a_new_host(script) == [
        "allow: 4 of 5 left in zone strict",
        "allow: 3 of 5 left in zone strict",
        f"{place}/{SNAPSHOT}",
    ]


@pytest.mark.parametrize("version", ["format-1"])
def test_the_sample_of_each_format_is_restored(daemon, attach, state, version):
    """`expected.json` is what the daemon that wrote the sample decided at the later time."""
    sample = Path(__file__).with_name("snapshots") / version
    expected = json.loads((sample / "expected.json").read_text())
    state.mkdir()
    shutil.copy(sample / SNAPSHOT, state)
    config = (sample / "ratezone.toml").read_text()
    server = daemon(config, "--manual-clock", expected["time"], "--state-dir", state)
    worker = attach(server.directory)
    assert {zone for zone, *_ in expected["peeks"]} == server.stats().keys()
    for zone, key, remaining, reset_after in expected["peeks"]:
        decision = worker.peek(zone, key)
        assert (decision["remaining"], decision["reset_after"]) == (remaining, reset_after), zone
    assert problems(server) == ""

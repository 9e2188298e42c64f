"""Snapshots that are damaged, and state directories that cannot take one."""

import errno
import random
import struct
import zlib

import pytest

from operations_support import (
    ALGORITHMS,
    FROZEN,
    OFTEN,
    SNAPSHOT,
    fill,
    left,
    problems,
    reboot,
    wait_for_snapshot,
)
from support import wait_until
from support.programs import run

API = 'zones.api = { rate = "10/day", size = "32k" }\n'


def with_checksum(body):
    return body + struct.pack("<I", zlib.crc32(body))


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "a flipped bit": (lambda good: flip(good, len(good) // 2), "checksum"),
    "cut short": (lambda good: good[:-9], "checksum"),
    "empty": (lambda good: b"", "damaged"),
    "bytes after its end": (lambda good: good + b"\n", "checksum"),
    "another kind of file": (lambda good: with_checksum(b"x" * 100), "not a snapshot"),
    "a newer format": (
        lambda good: with_checksum(good[:8] + struct.pack("<I", 999) + good[12:-4]),
        "format 999",
    ),
    "an absurd zone count": (
        lambda good: with_checksum(good[:28] + b"\xff" * 8 + good[36:-4]),
        "damaged",
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_snapshot_is_set_aside_and_never_overwritten(daemon, state, kind):
    damage, cause = DAMAGE[kind]
    server, kept = daemon(API, *FROZEN, "--state-dir", state), {}
    for number in (1, 2):
        server.ratectl("check", "api", "k", f"--cost={number}")
        server.stop()
        aside = state / f"{SNAPSHOT}.damaged-{number}"
        kept[aside] = damage((state / SNAPSHOT).read_bytes())
        (state / SNAPSHOT).write_bytes(kept[aside])
        reboot(server)
        (report,) = (line for line in server.errors().splitlines() if str(aside) in line)
        assert cause in report
        assert left(server, "api", "k") == 10
    server.stop()
    assert {path: path.read_bytes() for path in state.glob("*.damaged-*")} == kept


def test_a_daemon_that_has_lost_its_snapshot_is_unhealthy_until_a_reload(daemon, state):
    server = daemon(API, *FROZEN, "--state-dir", state)
    server.stop()
    (state / SNAPSHOT).write_bytes(b"garbage")
    reboot(server)
    assert "set aside" in server.ratectl("health", status=1).stdout
    server.ratectl("reload")
    server.ratectl("health")


def test_any_bytes_under_a_right_checksum_leave_the_daemon_deciding(daemon, state):
    config = "".join(
        f'zones.{name} = {{ {settings} rate = "40/day", size = "32k" }}\n'
        for name, settings in ALGORITHMS.items()
    )
    server, chance = daemon(config, *FROZEN, "--state-dir", state), random.Random(5)
    requests = [word for zone in ALGORITHMS for word in (zone, "k")]
    server.ratectl("check-many", *requests * 3)
    server.stop()
    good = (state / SNAPSHOT).read_bytes()[:-4]
    for _ in range(40):
        body = bytearray(good)
        for _ in range(chance.choice([1, 2, 6])):
            at, length = chance.randrange(12, len(body) - 8), chance.choice([1, 8])
            body[at : at + length] = chance.choice([b"\xff" * length, chance.randbytes(length)])
        (state / SNAPSHOT).write_bytes(with_checksum(bytes(body)))
        reboot(server)
        result = server.ratectl("check-many", *requests, "--transport=socket", status=None)
        assert len(result.stdout.splitlines()) == len(ALGORITHMS), result
        assert "degraded" not in result.stdout
        assert server.stop() == 0


def test_a_draft_that_a_power_cut_left_is_ignored_and_replaced(daemon, state):
    server = daemon(API, *FROZEN, "--state-dir", state)
    server.ratectl("check", "api", "k")
    server.stop()
    draft = state / f"{SNAPSHOT}.new"
    draft.write_bytes(b"half" * 1000)
    for _ in range(2):
        reboot(server)
        assert left(server, "api", "k") == 9
        server.stop()
    assert not draft.exists()


def test_a_state_directory_that_cannot_be_written_stops_the_start(scratch, tmpfs):
    state = tmpfs("ro")
    arguments = ["--runtime-dir", scratch / "run", "--state-dir", state]
    message = run("ratezoned", *arguments, status=2).stderr
    assert f"--state-dir: cannot write in {state}" in message


def test_a_full_disk_is_reported_and_keeps_the_last_snapshot(tmpfs, daemon):
    state = tmpfs("size=64k")
    server = daemon(OFTEN + API, *FROZEN, "--state-dir", state)
    wait_for_snapshot(server, state, "api")
    filler = state / "filler"

    def is_unwell():
        """A snapshot that was under way frees the room of the one before it."""
        fill(filler)
        server.ratectl("charge", "api", "a change")
        return problems(server)

    report = wait_until(is_unwell, "it is unwell")
    assert f"cannot write the snapshot {state / SNAPSHOT}" in report
    assert f"os error {errno.ENOSPC}" in report
    last = (state / SNAPSHOT).read_bytes()
    assert last == with_checksum(last[:-4])
    server.ratectl("check", "api", "k", "--transport=socket")
    assert server.stop() == 2
    assert (state / SNAPSHOT).read_bytes() == last
    assert not (state / f"{SNAPSHOT}.new").exists()

    server.start()
    wait_until(lambda: problems(server), "it is unwell again")
    filler.unlink()
    wait_until(lambda: not problems(server), "it is well")
    server.stop()
    reboot(server)
    assert left(server, "api", "k") == 9

"""Garbage in the runtime directory's files, and a runtime directory with no room."""

import os
import random

import pytest

from operations_support import (
    ALGORITHMS,
    FROZEN,
    OFTEN,
    fill,
    left,
    problems,
    reload,
    sizes,
    wait_for_log,
    wait_for_snapshot,
)
from support import wait_until
from support.programs import run

CONFIG = """
zones.api = { rate = "10/year", size = "64k" }
zones.other = { rate = "10/year", size = "32k" }
"""
CONTROL, API = "ratezone.control", "ratezone.api.*.zone"

PARTS = {
    "header": lambda size: (0, 64),
    "middle": lambda size: (128, size // 2),
    "end": lambda size: (size // 2, size),
    "all": lambda size: (0, size),
}
FILLS = {
    "random": lambda length: random.Random(7).randbytes(length),
    "ones": lambda length: b"\xff" * length,
}


def garble(directory, pattern, part, content="random"):
    """Overwrites in place, so that every process that maps the file sees it."""
    (path,) = directory.glob(pattern)
    start, end = PARTS[part](path.stat().st_size)
    with path.open("r+b", buffering=0) as file:
        file.seek(start)
        file.write(FILLS[content](end - start))


def assert_share_one_limit(server, workers):
    """Waits until all are on the daemon's present zones, and then holds them to one limit."""

    def all_agree():
        key = random.randbytes(6).hex()
        server.ratectl("charge", "api", key, "--cost=3", status=None)
        return [worker.left("api", key) for worker in workers] == [7] * len(workers)

    wait_until(all_agree, "every worker has the same zones")
    checks = [worker.check("api", "fresh")["reason"] for worker in workers * 10]
    assert checks == ["within_limit"] * 10 + ["over_limit"] * (len(checks) - 10)
    assert problems(server) == ""


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize(
    ("file", "part", "content"),
    [(file, part, "random") for file in (API, CONTROL) for part in PARTS]
    + [(API, "middle", "ones"), (CONTROL, "all", "ones")],
)
def test_garbage_is_survived_reported_and_rebuilt(
    daemon, attach, state, file, part, content, is_running
):
    server = daemon(OFTEN + CONFIG, "--state-dir", state)
    workers = [attach(server.directory, transport) for transport in ("shared", "socket")]
    for worker in workers:
        worker.sweep("api", 300)
    workers[0].check("other", "k")
    wait_for_snapshot(server, state, "api")
    if not is_running:
        server.stop()

    garble(server.directory, file, part, content)

    for worker in workers:
        assert sum(worker.sweep("api", 200).values()) == 200
    assert "panicked" not in server.ratectl("check", "api", "k", status=None).stderr
    if not is_running:
        server.start()
    # The middle of the control file has only lanes, each mended by the next thread to take it.
    if (file, part) != (CONTROL, "middle"):
        wait_for_log(server, "rebuilt")
        assert "damaged" in server.errors()
    assert_share_one_limit(server, [*workers, attach(server.directory)])
    assert left(server, "other", "k") == 9
    assert len(list(server.directory.glob("*.zone"))) == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_scattered_garbage_under_load_stops_nobody(daemon, attach, algorithm):
    settings = f'{ALGORITHMS[algorithm]} rate = "40/day", size = "128k"'
    server = daemon(OFTEN + f"zones.api = {{ {settings} }}", *FROZEN)
    workers = [attach(server.directory, transport) for transport in ("shared", "socket")]
    (path,) = server.directory.glob(API)
    chance, size = random.Random(algorithm), path.stat().st_size
    with path.open("r+b", buffering=0) as file:
        for worker in workers:
            assert worker.ask("load", "api", 100) == "loading"
        for _ in range(3000):
            file.seek(chance.randrange(64, size - 8))
            file.write(chance.randbytes(8))
    wait_for_log(server, "rebuilt from its sound entries")
    for worker in workers:
        assert "used" in worker.ask("stop")
    assert [worker.check("api", "fresh")["remaining"] for worker in workers] == [39, 38]


def test_a_reload_repairs_a_small_zone_and_leaves_a_large_one_to_the_next_round(daemon):
    config = 'snapshot_interval = "1day"' + CONFIG.replace("64k", "65MiB")
    server = daemon(config)
    for pattern in (API, "ratezone.other.*.zone"):
        with next(server.directory.glob(pattern)).open("r+b", buffering=0) as file:
            file.seek(128)
            file.write(FILLS["random"](4096))
    reload(server, config)
    wait_for_log(server, 'zone "other" is damaged')
    assert 'zone "api"' not in server.errors()
    reload(server, config.replace("1day", "100ms"))
    wait_for_log(server, 'zone "api" is damaged')


def test_garbled_totals_are_reported_and_start_again(daemon):
    server = daemon(OFTEN + CONFIG)
    (control,) = server.directory.glob(CONTROL)
    with control.open("r+b", buffering=0) as file:
        # The last zone's totals end a block before the list of zones, which ends the file.
        file.seek(control.stat().st_size - 20_000)
        file.write(FILLS["random"](4096))
    assert server.stats()["other"]["denied"] > 0
    wait_for_log(server, 'the totals of zone "other" are damaged')
    wait_until(lambda: server.stats()["other"]["denied"] == 0, "the totals are new")


def test_a_mapped_worker_that_meets_another_layout_goes_on_through_the_socket(daemon, attach):
    old, new = daemon(CONFIG), daemon(CONFIG)
    worker = attach(old.directory, "shared")
    assert worker.check("api", "ann")["remaining"] == 9
    old.stop()
    # What a daemon of a later release leaves in the directory: its socket and its own files.
    (old.directory / "ratezone.sock").symlink_to(new.socket)
    (old.directory / "next").write_bytes(b"RZONECTL" + (99).to_bytes(8, "little"))
    (old.directory / "next").rename(old.directory / CONTROL)
    assert_share_one_limit(new, [worker, attach(new.directory, "shared")])


def test_a_control_file_that_has_lost_its_catalog_does_not_split_the_limit(daemon, attach):
    server = daemon(OFTEN + CONFIG)
    workers = [attach(server.directory, transport) for transport in ("shared", "socket")]
    for worker in workers:
        worker.check("api", "k")
    (table,) = server.directory.glob(API)
    with table.open("rb") as old, (server.directory / CONTROL).open("r+b", buffering=0) as file:
        file.seek(16)
        file.write(bytes(8))
        wait_until(lambda: os.fstat(old.fileno()).st_nlink == 0, "the zones are rebuilt")
    assert_share_one_limit(server, workers)


@pytest.mark.parametrize("loss", ["header", "another layout", "removed", "cut short"])
@pytest.mark.parametrize("file", [API, CONTROL])
def test_a_lost_file_is_filled_from_the_last_snapshot(daemon, state, file, loss):
    server = daemon(CONFIG, "--state-dir", state)
    server.ratectl("check", "api", "k", "--cost=4")
    server.stop()
    (path,) = server.directory.glob(file)
    if loss == "header":
        garble(server.directory, file, "header")
    elif loss == "another layout":
        content = path.read_bytes()
        path.write_bytes(content[:8] + (999).to_bytes(8, "little") + content[16:])
    elif loss == "removed":
        path.unlink()
    else:
        os.truncate(path, 4096)
    server.start()
    assert left(server, "api", "k") == 6


def test_a_zone_that_does_not_fit_stops_the_start_and_leaves_no_litter(tmpfs, scratch):
    directory, config = tmpfs("size=4m"), scratch / "ratezone.toml"
    config.write_text(CONFIG + 'zones.big = { rate = "1/s", size = "8MiB" }')
    message = run("ratezoned", "--runtime-dir", directory, "-c", config, status=2).stderr
    assert f'cannot take 8MiB in {directory} for zone "big": No space left' in message
    assert sum(sizes(directory).values()) == 0, sizes(directory)


def test_no_room_for_the_control_file_stops_the_start_too(tmpfs):
    directory = tmpfs("size=64k")
    message = run("ratezoned", "--runtime-dir", directory, status=2).stderr
    assert f"cannot create {directory / CONTROL}: No space left" in message
    assert sum(sizes(directory).values()) == 0


@pytest.mark.parametrize(
    "config",
    [CONFIG.replace("64k", "8MiB"), CONFIG + 'zones.big = { rate = "1/s", size = "8MiB" }'],
    ids=["a larger zone", "a new zone"],
)
def test_a_reload_that_does_not_fit_is_refused_and_leaves_no_litter(tmpfs, daemon, config):
    server = daemon(CONFIG, directory=tmpfs("size=4m"))
    server.ratectl("check", "api", "k")
    before = sizes(server.directory)
    message = reload(server, config.replace("10/", "20/"), status=2).stderr
    assert "cannot take 8MiB" in message
    assert "No space left" in problems(server)
    assert left(server, "api", "k") == 9
    assert sizes(server.directory) == before


def test_no_page_is_missing_once_the_file_system_has_filled_up(tmpfs, daemon, attach):
    server = daemon(OFTEN + CONFIG.replace("64k", "1MiB"), directory=tmpfs("size=6m"))
    reload(server, OFTEN + CONFIG.replace("64k", "1000k"))
    # The old table's room comes back when the daemon lets go of it, which must not be later on.
    server.stop()
    server.start()
    fill(server.directory / "filler")
    assert attach(server.directory).sweep("api", 15_000) == {"within_limit": 15_000}
    assert attach(server.directory, "socket").sweep("other", 400) == {"within_limit": 400}
    assert "No space left" in reload(server, CONFIG, status=2).stderr
    assert server.stats()["api"]["keys"] == 15_000


@pytest.fixture
def beyond_repair(tmpfs, daemon, state):
    """A daemon with a garbled zone, and no room in which to rebuild it."""
    server = daemon(OFTEN + CONFIG, "--state-dir", state, directory=tmpfs("size=4m"))
    fill(server.directory / "filler")
    garble(server.directory, API, "middle")
    server.ratectl("check", "other", "k")
    assert "cannot repair the zones" in wait_until(lambda: problems(server), "it is unwell")
    return server


def test_a_repair_is_tried_again_until_there_is_room(beyond_repair):
    (beyond_repair.directory / "filler").unlink()
    wait_until(lambda: not problems(beyond_repair), "it is well")
    assert "rebuilt" in beyond_repair.errors()


def test_a_reload_that_drops_the_garbled_zone_makes_the_daemon_well(beyond_repair):
    server = beyond_repair
    os.truncate(server.directory / "filler", (server.directory / "filler").stat().st_size - 16384)
    reload(server, OFTEN + CONFIG.strip().splitlines()[1])
    wait_until(lambda: not problems(server), "it is well")


def test_a_zone_beyond_repair_does_not_keep_the_others_from_being_saved(beyond_repair):
    server = beyond_repair
    server.ratectl("check", "other", "k", "--cost=2")
    server.stop()
    for file in list(server.directory.iterdir()):
        file.unlink()
    server.start()
    assert left(server, "other", "k") == 7

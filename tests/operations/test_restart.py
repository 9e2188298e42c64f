"""Workers outlive their daemon, and may come before it."""

import os
import shutil
import signal
import time

import pytest

from operations_support import FROZEN, OFTEN, left, reboot
from support import BINARIES, PATIENCE, wait_until
from support.programs import run

CONFIG = 'zones.api = { rate = "10/year", size = "32k" }'


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=str)
def test_another_copy_of_the_program_takes_up_the_zones(daemon, attach, scratch, how):
    server = daemon(CONFIG, *FROZEN)
    mapped, remote = attach(server.directory), attach(server.directory, "socket")
    assert remote.check("api", "k")["remaining"] == 9
    server.stop(how)
    assert mapped.check("api", "k")["remaining"] == 8
    assert remote.check("api", "k")["reason"] == "degraded"
    latecomer = attach(server.directory)
    assert latecomer.check("api", "k")["remaining"] == 7

    server.command[0] = shutil.copy(BINARIES / "ratezoned", scratch / "upgraded")
    server.config_path.write_text(CONFIG.replace("10/", "20/").replace("32k", "64k"))
    server.start()

    checks = [worker.check("api", "k")["remaining"] for worker in (mapped, remote, latecomer)]
    assert checks == [16, 15, 14]
    zone = server.stats()["api"]
    assert (zone["allowed"], zone["degraded"]) == (6, 1)


def test_a_restart_prefers_the_zones_to_an_older_snapshot(daemon, attach, state):
    server = daemon(CONFIG, *FROZEN, "--state-dir", state)
    worker = attach(server.directory)
    worker.check("api", "k")
    server.stop()
    worker.check("api", "k", cost=5)
    server.start()
    assert left(server, "api", "k") == 4


@pytest.mark.parametrize("transport", ["auto", "shared", "socket"])
def test_a_worker_that_is_told_to_wait_may_start_first(daemon, attach, scratch, transport):
    directory, environment = scratch / "later", os.environ | {"RATEZONE_WAIT": "30s"}
    worker = attach(directory, transport, wait=False, env=environment)
    server = daemon(CONFIG, directory=directory)
    assert worker.read() == "connected"
    worker.check("api", "k")
    assert left(server, "api", "k") == 9


@pytest.mark.parametrize(("wait", "cause"), [("50ms", "no daemon"), ("soon", "RATEZONE_WAIT")])
def test_a_wait_that_runs_out_or_is_wrong_is_an_error(wait, cause):
    environment = os.environ | {"RATEZONE_WAIT": wait}
    assert cause in run("ratectl", "check", "api", "k", status=2, env=environment).stderr


@pytest.mark.parametrize("transport", ["shared", "socket"])
def test_a_worker_finds_the_new_zones_after_the_directory_is_wiped(
    daemon, attach, state, transport
):
    server = daemon(CONFIG, "--state-dir", state)
    worker = attach(server.directory, transport)
    worker.check("api", "k", cost=2)
    for remaining in (5, 2):
        server.stop()
        reboot(server)
        server.ratectl("check", "api", "k", "--cost=2")
        wait_until(lambda n=remaining: worker.left("api", "k") == n + 1, "it has the new zones")
        worker.check("api", "k")
        assert left(server, "api", "k") == remaining


@pytest.mark.parametrize("is_gone", [True, False], ids=["removed", "emptied"])
def test_a_daemon_that_loses_its_directory_saves_and_exits_to_be_restarted(daemon, state, is_gone):
    server = daemon(OFTEN + CONFIG, "--state-dir", state)
    server.ratectl("check", "api", "k")
    # In one step, so that no round finds only some of the files gone.
    server.directory.rename(server.directory.with_name("gone"))
    if not is_gone:
        server.directory.mkdir()
    assert server.process.wait(PATIENCE) == server.stop() == 2
    assert f"the files in {server.directory} have been removed" in server.errors()
    server.start()
    assert left(server, "api", "k") == 9


def test_the_first_call_of_a_worker_that_was_idle_is_made_on_the_new_zones(daemon, attach):
    server = daemon(CONFIG)
    worker = attach(server.directory)
    worker.check("api", "k", cost=5)
    last_call = time.monotonic()
    server.stop()
    reboot(server)
    wait_until(lambda: time.monotonic() > last_call + 1.1, "it has been idle for over a second")
    assert worker.check("api", "k")["remaining"] == left(server, "api", "k") == 9


def test_a_daemon_that_stops_leaves_the_socket_of_its_successor(daemon):
    first = daemon(CONFIG)
    shutil.rmtree(first.directory)
    second = daemon(CONFIG, directory=first.directory)
    first.stop()
    second.ratectl("health")

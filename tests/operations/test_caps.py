"""Too many clients, and ill-behaved ones, leave the rest served and the daemon's memory bounded."""

import contextlib
import os
import re
import resource
import select
import socket
import struct
from pathlib import Path

import pytest

from operations_support import FROZEN, OFTEN, problems, reload, wait_for_log, wait_for_snapshot
from support import PATIENCE, wait_until, wire

CONFIG = 'zones.api = { rate = "1000000000/day", size = "32k" }'
MIB = 1 << 20
BUFFER_CAP = 64 * MIB


def memory(server, field="RssAnon"):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) << 10


def descriptors(server):
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def is_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLHUP)
    return bool(poll.poll(0))


def assert_served(worker):
    assert worker.sweep("api", 20) == {"within_limit": 20}


@pytest.fixture
def crowd(cleanup):
    """`crowd(daemon, count)` gives sockets that have sent their hello, and have read nothing."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)

    def join(server):
        connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        # While the backlog is full, only a blocking connect waits.
        connection.connect(str(server.socket))
        connection.settimeout(PATIENCE)
        with contextlib.suppress(ConnectionError):
            connection.send(wire.HELLO)
        return connection

    return lambda server, count: [join(server) for _ in range(count)]


def limited_to(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_ten_thousand_connections_are_all_served_in_little_memory(daemon, attach, crowd, connect):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    assert hard > 10_100, "this test needs `ulimit -Hn` above 10,100"
    server = daemon(CONFIG, *FROZEN, preexec_fn=limited_to(1024, hard))
    check = wire.frame("CHECK", wire.item(connect(server).open("api"), "k"))
    before, idle = memory(server), descriptors(server)
    connections = crowd(server, 10_000)
    for connection in connections:
        assert connection.recv(4) == wire.HELLO
        connection.send(check)
    assert {len(connection.recv(100)) for connection in connections} == {48}
    assert server.stats()["api"]["allowed"] == 10_000
    assert memory(server) - before < 10_000 * 1024
    assert_served(attach(server.directory, "socket"))
    for connection in connections:
        connection.close()
    wait_until(lambda: descriptors(server) <= idle + 1, "it has closed its ends")


def test_past_the_cap_the_longest_idle_are_closed_and_a_library_reconnects(
    daemon, attach, crowd, connect
):
    server = daemon(CONFIG, *FROZEN, "--max-connections", 50)
    sleeper, busy, connections = attach(server.directory, "socket"), connect(server), []
    assert_served(sleeper)
    for _ in range(20):
        connections += crowd(server, 10)
        assert connections[-1].recv(4) == wire.HELLO
        assert busy.open("api") == 0
    closed = [is_closed(connection) for connection in connections]
    assert all(closed[:140])
    assert not any(closed[-40:])
    assert_served(sleeper)
    assert server.errors().count("closing connections") == 1


def send_what_fits(connection, content):
    """Says how much went before the daemon stopped reading, or closed the connection."""
    sent = 0
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError, ConnectionError):
        while sent < len(content):
            sent += connection.send(content[sent:])
    return sent


def test_a_client_that_never_reads_is_no_longer_read_and_loses_no_reply(daemon, attach, connect):
    server = daemon(CONFIG, *FROZEN)
    worker, deaf = attach(server.directory, "socket"), connect(server)
    check = wire.frame("CHECK", wire.item(deaf.open("api"), "k"))
    flood, before, sent = memoryview(check * MIB), memory(server), 0
    # Each round trip gives the daemon a turn, so twenty with no progress mean that it has stopped.
    while True:
        assert_served(worker)
        if not (more := send_what_fits(deaf.socket, flood[sent:])):
            break
        sent += more
    assert sent < len(flood) // 4
    assert memory(server) - before < 4 * MIB
    deaf.socket.settimeout(PATIENCE)
    for used in range(1, sent // len(check) + 1):
        assert deaf.reply()["remaining"] == 10**9 - used


def unread_replies(zone):
    return wire.frame("PEEK", wire.item(zone, "k") * 10_000)


def unfinished_frame(_):
    return struct.pack("<I", wire.MAX_FRAME) + bytes([wire.FRAMES["CHECK"]]) + bytes(200_000)


@pytest.mark.parametrize("load", [unread_replies, unfinished_frame])
def test_many_clients_that_hold_memory_are_closed_at_the_cap(daemon, attach, crowd, connect, load):
    server = daemon(CONFIG, *FROZEN)
    worker, quiet = attach(server.directory, "socket"), connect(server)
    content, before = load(quiet.open("api")), memory(server, "VmHWM")
    connections = crowd(server, 700)
    for number, connection in enumerate(connections):
        send_what_fits(connection, content)
        if number % 10 == 0:
            assert_served(worker)
    wait_for_log(server, "holding too much memory")
    assert_served(worker)
    assert quiet.open("api") == 0
    assert any(map(is_closed, connections))
    # The allocator keeps some of what is freed.
    assert memory(server, "VmHWM") - before < BUFFER_CAP * 1.5


def test_a_client_that_trickles_bytes_holds_up_nobody_and_is_answered(daemon, attach, connect):
    server = daemon(CONFIG, *FROZEN)
    worker, slow = attach(server.directory, "socket"), connect(server)
    for byte in wire.frame("CHECK", wire.item(slow.open("api"), "k" * 100)):
        slow.send(bytes([byte]))
        assert worker.check("api", "other")["reason"] == "within_limit"
    assert slow.reply()["remaining"] == 10**9 - 1


def test_a_low_descriptor_limit_leaves_enough_for_reloads_and_snapshots(
    daemon, attach, crowd, state
):
    server = daemon(OFTEN + CONFIG, *FROZEN, "--state-dir", state, preexec_fn=limited_to(64, 64))
    assert crowd(server, 300)[-1].recv(4) == wire.HELLO
    assert_served(attach(server.directory, "socket"))
    reload(server, OFTEN + CONFIG.replace("32k", "64k"))
    wait_for_snapshot(server, state, "api")
    assert (problems(server), "error" in server.errors()) == ("", False), server.errors()


def test_running_out_of_descriptors_closes_idle_connections_for_new_ones(daemon, attach, crowd):
    server = daemon(CONFIG, *FROZEN)
    worker = attach(server.directory, "socket")
    most = descriptors(server) + 200
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (most, most))
    assert crowd(server, 260)[-1].recv(4) == wire.HELLO
    assert_served(worker)
    assert_served(attach(server.directory, "socket"))
    assert "closing connections" in server.errors()

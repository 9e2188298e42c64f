"""The daemon answers a client that knows only docs/protocol.md."""

import ipaddress
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import pages, vectors, wire
from support.wire import frame, item

CONFIG = """
zones.api = { rate = "5/m", size = "32k" }
zones.large = { rate = "30000/hour" }
zones.address = { rate = "1/m", key = "ip", size = "32k" }
zones.pair = { rate = "1/m", key = ["text", "ip"], size = "32k" }
zones.guard = { rate = "7/m", on_error = "deny", size = "32k" }
zones.shadow = { rate = "9/m", dry_run = true, size = "32k" }
"""


@pytest.fixture
def server(frozen):
    return frozen(CONFIG)


@pytest.fixture
def client(server, connect):
    return connect(server)


def test_the_example_on_the_page_is_what_the_daemon_says(frozen, connect):
    example = pages.section("protocol.md", "An example")
    client = connect(frozen(pages.blocks(example, "toml")[0]), greet=False)
    reply = b""
    for line in filter(None, pages.blocks(example, "text")[0].splitlines()):
        direction, *words = line.split("#")[0].split()
        if direction == ">":
            client.send(bytes.fromhex("".join(words)))
            reply = b""
            continue
        for word in words:
            if word == "...":
                client.read(8 + struct.unpack_from("<I", reply, 4)[0] - len(reply))
            else:
                reply += client.read(1)
                assert word in ("??", reply[-1:].hex()), line
    assert client.has_ended()


def test_the_vectors_pass(daemon, connect):
    shared = vectors.load()
    server = daemon(shared.config, "--manual-clock", shared.start)
    client = connect(server)
    for step in shared.steps:
        server.set_time(step["t"])
        vectors.assert_step(step, client.play(step))


def test_a_plain_check_is_its_key_and_ten_bytes(client):
    check = frame("CHECK", item(client.open("api"), "alice"))
    client.send(check)
    assert client.reply()["remaining"] == 4
    assert len(check) - len("alice") == 10


def test_open_tells_how_to_answer_without_a_daemon(client):
    zones = [client.ask("OPEN", name) for name in (b"api", b"guard", b"shadow")]
    assert [(z.on_error, z.dry_run, z.limit) for z in zones] == [(0, 0, 5), (1, 0, 7), (0, 1, 9)]
    assert len({zone.number for zone in zones}) == 3
    assert client.open("guard") == zones[1].number


@pytest.mark.parametrize(
    ("packed", "text"),
    [("192.0.2.7", "192.0.2.7"), ("::ffff:192.0.2.7", "192.0.2.7"), ("2001:db8::1", "2001:db8::2")],
)
def test_an_address_is_one_key_as_bytes_and_as_text(client, packed, text):
    packed = ipaddress.ip_address(packed)
    for zone, first, second in [("address", packed, text), ("pair", ["a", packed], ["a", text])]:
        number = client.open(zone)
        assert client.ask("CHECK", item(number, first))["outcome"] == "allow"
        assert client.ask("CHECK", item(number, second))["outcome"] == "deny"


@pytest.mark.parametrize("items_a_frame", [1, 7, 40_000], ids=["pipelined", "batches", "one batch"])
def test_forty_thousand_checks_in_flight_are_answered_in_order(client, items_a_frame):
    items = [item(client.open("large"), "k")] * 40_000
    starts = range(0, len(items), items_a_frame)
    stream = b"".join(frame("CHECK", *items[start : start + items_a_frame]) for start in starts)
    with ThreadPoolExecutor(1) as writer:
        written = writer.submit(client.send, stream)
        replies = [client.reply() for _ in items]
        written.result()
    assert [reply["remaining"] for reply in replies] == [*range(29_999, -1, -1), *[0] * 10_000]
    assert [reply["outcome"] for reply in replies] == ["allow"] * 30_000 + ["deny"] * 10_000


@pytest.mark.parametrize("items_a_frame", [1, 7, 1000])
def test_plain_checks_keep_their_place_among_other_items_and_errors(client, items_a_frame):
    zone = client.open("large")
    others = [item(zone, "k", cost=2), item(zone, ""), item(zone + 9, "k")]
    items, expected, left = [], [], 30_000
    for run in (0, 1, 2, 31, 32, 33, 70):
        for other, outcome in zip(others, (2, "invalid_key", "unknown_zone"), strict=True):
            items += [item(zone, "k")] * run + [other]
            expected += range(left - 1, left - 1 - run, -1)
            left -= run + (2 if outcome == 2 else 0)
            expected.append(left if outcome == 2 else outcome)
    starts = range(0, len(items), items_a_frame)
    client.send(b"".join(frame("CHECK", *items[at : at + items_a_frame]) for at in starts))
    replies = [client.reply() for _ in items]
    assert [getattr(reply, "kind", None) or reply["remaining"] for reply in replies] == expected


def test_a_frame_of_the_greatest_length_is_served(client):
    zone = client.open("large")
    items = [item(zone, "k" * 8192)] * 31
    items.append(item(zone, "k" * (wire.MAX_FRAME - 1 - len(b"".join(items)) - 5)))
    largest = frame("CHECK", *items)
    assert len(largest) == 4 + wire.MAX_FRAME
    client.send(largest)
    assert all(client.reply()["allowed"] for _ in items)


def test_statistics_keep_their_place_in_a_pipeline(client):
    check = frame("CHECK", item(client.open("api"), "k"))
    client.send(check + frame("STATS") + frame("STATS", b"nowhere") + check)
    assert client.reply()["remaining"] == 4
    assert client.reply() == "STATS"
    assert client.reply().kind == "unknown_zone"
    assert client.reply()["remaining"] == 3


def test_a_conversation_may_arrive_a_byte_at_a_time(server, connect):
    client, witness = connect(server, greet=False), connect(server)

    def trickle(stream):
        for byte in stream:
            client.send(bytes([byte]))
            # A round trip on another connection gives the daemon its turn at this byte alone.
            witness.open("api")

    trickle(wire.HELLO + frame("OPEN", b"api"))
    assert client.read(4) == wire.HELLO
    zone = client.reply().number
    trickle(frame("CHECK", item(zone, ["a", "b"], cost=2), item(zone, ["a", "b"], rate="9/m")))
    assert [client.reply()["remaining"] for _ in range(2)] == [3, 6]


@pytest.mark.parametrize("checks", [1, 15_000])
def test_a_half_closed_client_gets_every_reply_and_then_the_end(server, client, checks):
    check = frame("CHECK", item(client.open("large"), "k"))
    with ThreadPoolExecutor(1) as writer:
        writer.submit(client.send, check * checks + frame("STATS") + check[:-1])
        closed = writer.submit(client.socket.shutdown, socket.SHUT_WR)
        assert all(client.reply()["allowed"] for _ in range(checks))
        closed.result()
    assert client.reply() == "STATS"
    assert client.has_ended()
    assert server.stats()["large"]["allowed"] == checks


def test_calls_that_a_client_answered_itself_are_counted(server, client):
    assert client.ask("DEGRADED", struct.pack("<HQ", client.open("api"), 12)) == "DONE"
    assert server.stats()["api"]["degraded"] == 12


def test_the_socket_and_shared_memory_spend_one_limit(server, client):
    server.ratectl("check", "api", "k", "--cost=4", "--transport=shared")
    assert client.ask("CHECK", item(client.open("api"), "k"))["remaining"] == 0
    server.ratectl("check", "api", "k", "--transport=shared", status=1)


def test_clear_forgets_a_zones_keys_and_counts_them(client):
    zone = client.open("api")
    client.send(frame("CHECK", item(zone, "a"), item(zone, "b")) + frame("CLEAR", b"api"))
    assert [client.reply()["remaining"] for _ in range(2)] == [4, 4]
    assert client.reply() == 2
    assert client.ask("CHECK", item(zone, "a"))["remaining"] == 4


def test_a_reload_keeps_zone_numbers_and_a_refused_one_shows_in_health(server, client):
    api, large = client.open("api"), client.open("large")
    server.config_path.write_text("zones.api = { rate = 9 }")
    assert client.ask("RELOAD").kind == "config"
    (problem,) = client.ask("HEALTH")
    assert f"{server.config_path}:1:" in problem

    server.config_path.write_text('zones.api = { rate = "9/m", size = "32k" }')
    assert isinstance(client.ask("RELOAD"), list)
    assert client.ask("HEALTH") == []
    assert client.ask("CHECK", item(api, "k"))["limit"] == 9
    assert client.ask("CHECK", item(large, "k")).kind == "unknown_zone"

"""Runs the cases of the C programs against a real daemon."""

import contextlib
import signal

import pytest

from c_programs import TRANSPORTS, VALGRIND, ZONES, cases, meeting, run, talking

EVERY_CASE = [(name, case) for name in ("calls", "mistakes", "workers") for case in cases(name)]
on_both_transports = pytest.mark.parametrize("transport", TRANSPORTS)


@on_both_transports
@pytest.mark.parametrize(("name", "case"), EVERY_CASE)
def test_the_case_holds(program, daemon, name, case, transport):
    run(program(name), daemon(ZONES).directory, transport, case)


@on_both_transports
@pytest.mark.parametrize("name", ["calls", "mistakes"])
def test_valgrind_finds_no_error_and_no_leak(program, daemon, name, transport):
    run(*VALGRIND, program(name), daemon(ZONES).directory, transport, *cases(name))


@on_both_transports
def test_valgrind_finds_nothing_in_threads_and_children(program, daemon, transport):
    races = ["threads_pass_exactly_the_limit", "forked_children_pass_exactly_the_limit"]
    run(*VALGRIND, program("workers"), daemon(ZONES).directory, transport, *races)


@on_both_transports
def test_calls_allocate_nothing(program, daemon, transport):
    run(program("footprint"), daemon(ZONES).directory, transport, "calls_allocate_nothing")


@on_both_transports
def test_the_library_starts_no_thread_and_handles_no_signal(program, daemon, transport):
    case = "the_library_starts_no_thread_and_handles_no_signal"
    run(program("footprint"), daemon(ZONES).directory, transport, case)


def test_calls_in_shared_memory_make_no_system_call(program, daemon):
    server = daemon(ZONES)
    run(program("footprint"), server.directory, "shared", "calls_make_no_system_call")
    assert server.stats()["api"]["evicted"] > 0


@pytest.mark.parametrize(
    ("transport", "case", "degraded"),
    [
        ("socket", "a_socket_client_degrades_and_recovers", 3),
        ("shared", "a_shared_client_needs_no_daemon", 0),
    ],
)
def test_a_client_outlives_the_daemon(program, daemon, transport, case, degraded):
    server = daemon(ZONES)
    with talking(program("outages"), server.directory, transport, case) as client:
        with meeting(client, "kill"):
            server.stop(signal.SIGKILL)
        with meeting(client, "start"):
            server.start()
    assert server.stats()["api"]["degraded"] == degraded


@on_both_transports
def test_a_jailed_worker_follows_a_reload(program, daemon, transport):
    server = daemon(ZONES)
    command = [program("outages"), server.directory, transport, "a_jailed_worker_follows_a_change"]
    with talking(*command) as worker, meeting(worker, "change"):
        server.config_path.write_text(ZONES.replace('"3/year"', '"4/year"', 1))
        server.ratectl("reload")


def test_racers_on_both_transports_pass_exactly_the_limit(program, daemon):
    directory = daemon(ZONES).directory
    with contextlib.ExitStack() as running:
        racers = [
            running.enter_context(talking(program("racer"), directory, transport, "site", "k", 600))
            for transport in 2 * TRANSPORTS
        ]
        with contextlib.ExitStack() as start:
            for racer in racers:
                start.enter_context(meeting(racer, "ready"))
        assert sum(int(racer.stdout.readline()) for racer in racers) == 1000

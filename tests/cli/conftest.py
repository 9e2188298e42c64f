"""Fixtures for the tests of the socket and the commands."""

import contextlib

import pytest

import wire


@pytest.fixture
def connect():
    """`connect(daemon)` gives a connection that has said hello, unless `greet=False`."""
    with contextlib.ExitStack() as connections:

        def open_connection(daemon, greet=True):
            connection = wire.Connection(daemon.socket)
            connections.callback(connection.close)
            if greet:
                connection.send(wire.HELLO)
                assert connection.read(4) == wire.HELLO
            return connection

        yield open_connection


@pytest.fixture
def frozen(daemon):
    """Like `daemon`, with a clock that stands still."""
    return lambda config=None, **options: daemon(config, "--manual-clock", 1767225600, **options)


@pytest.fixture(params=["shared", "socket"])
def transport(request):
    """The option that picks each transport in turn."""
    return f"--transport={request.param}"

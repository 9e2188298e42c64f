"""Fixtures for every Python test."""

import contextlib
import functools
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import programs, wire  # noqa: E402 - their asserts are rewritten on import


@pytest.fixture
def scratch():
    """A private directory whose path is short enough to hold a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="rz-", dir="/tmp") as path:
        yield Path(path)


@pytest.fixture(autouse=True)
def _never_the_default_directory(scratch, monkeypatch):
    """A test that names no runtime directory must not reach a real daemon of this host."""
    monkeypatch.setenv("RATEZONE_DIR", str(scratch / "default"))


@pytest.fixture
def daemon(scratch):
    """`daemon(config_text, *arguments, directory=None)` gives a ready `Daemon`.

    With no text it serves the built-in zones. It is stopped when the test ends.
    """
    with contextlib.ExitStack() as running:

        def start(config=None, *arguments, directory=None, **options):
            home = Path(tempfile.mkdtemp(prefix="", dir=scratch))
            config_path = None
            if config is not None:
                config_path = home / "ratezone.toml"
                config_path.write_text(config, encoding="utf-8")
            started = programs.Daemon(directory or home / "run", config_path, arguments, **options)
            running.callback(started.close)
            started.start()
            return started

        yield start


@pytest.fixture
def ratectl():
    """`ratectl(*arguments, status=0, input=None)` gives the finished process."""
    return functools.partial(programs.run, "ratectl")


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


@pytest.fixture(params=["shared", "socket"])
def transport(request):
    """The option that picks each transport in turn."""
    return f"--transport={request.param}"

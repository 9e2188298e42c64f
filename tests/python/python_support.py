"""What the tests of the Python package share."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, wait_until

HERE = Path(__file__).parent

on_both_transports = pytest.mark.parametrize("transport", ["shared", "socket"])


def zones(**settings):
    """A configuration. A zone given as a string has that rate."""
    return {
        "zones": {
            name: {"rate": zone} if isinstance(zone, str) else zone
            for name, zone in settings.items()
        }
    }


def python(*arguments, **options):
    """Runs this interpreter to a successful end, and gives what it printed."""
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def running(*command, **options):
    """A process with pipes, which is killed at the end if it is still there."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def race(commands):
    """Starts racers, lets them all go once each has said `ready`, and gives their counts."""
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(running(*command)) for command in commands]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * len(racers)
        for racer in racers:
            racer.stdin.close()
        counts = [racer.stdout.read() for racer in racers]
        assert [racer.wait(PATIENCE) for racer in racers] == [0] * len(racers)
        return [int(count) for count in counts]


def state_of(pid):
    """The kernel's letter for what a process is doing."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


@contextlib.contextmanager
def stopped(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    try:
        wait_until(lambda: state_of(daemon.pid) == "T", "the daemon has stopped")
        yield
    finally:
        os.kill(daemon.pid, signal.SIGCONT)

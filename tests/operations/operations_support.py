"""Workers, and what an operator does to a daemon."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, wait_until

START = 1767225600
FROZEN = ("--manual-clock", START)
SNAPSHOT = "ratezone.snapshot"
OFTEN = 'snapshot_interval = "100ms"\n'
SELDOM = 'snapshot_interval = "1day"\n'

ALGORITHMS = {
    "token-bucket": "",
    "leaky-bucket": 'algorithm = "leaky-bucket", burst = 39, nodelay = true,',
    "fixed-window": 'algorithm = "fixed-window",',
    "unaligned-window": 'algorithm = "fixed-window", aligned = false,',
    "sliding-window": 'algorithm = "sliding-window",',
    "granular-window": 'algorithm = "sliding-window", granularity = "4h",',
    "sliding-log": 'algorithm = "sliding-log",',
    "srtcm": 'algorithm = "srtcm", committed_burst = 25, excess_burst = 15,',
}
"""The settings that give each form of state a limit of 40, with a rate of 40 a day."""


class Worker:
    """A process that stays attached to `directory`."""

    def __init__(self, directory, transport, **options):
        command = [sys.executable, Path(__file__).with_name("worker.py"), directory, transport]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
        )

    def close(self):
        with self.process:
            self.process.kill()

    def read(self):
        line = self.process.stdout.readline()
        assert line, f"the worker ended with status {self.process.wait(PATIENCE)}"
        return json.loads(line)

    def ask(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return self.read()

    def check(self, zone, key, **options):
        return self.ask("call", zone, "check", key, options)

    def peek(self, zone, key):
        return self.ask("call", zone, "peek", key, {})

    def left(self, zone, key):
        return self.peek(zone, key)["remaining"]

    def sweep(self, zone, count, op="check"):
        return self.ask("sweep", zone, op, count)


def rewrite(server, config):
    """Replaces the configuration file in one step."""
    draft = server.config_path.with_suffix(".draft")
    draft.write_text(config, encoding="utf-8")
    draft.replace(server.config_path)


def reload(server, config, status=0):
    rewrite(server, config)
    return server.ratectl("reload", status=status)


def problems(server):
    """What `ratectl health` finds wrong, as one text."""
    result = server.ratectl("health", "--json", status=None)
    assert result.returncode in (0, 1), result
    report = json.loads(result.stdout)
    assert report["healthy"] == (result.returncode == 0) == (not report["problems"])
    return "\n".join(report["problems"])


def left(server, zone, key):
    """What a key has left, as a new process sees it."""
    return json.loads(server.ratectl("peek", zone, key, "--json", status=None).stdout)["remaining"]


def reboot(server, time=None):
    """Starts a stopped daemon with no runtime directory, and its manual clock at `time`."""
    shutil.rmtree(server.directory)
    if time is not None:
        server.command[server.command.index("--manual-clock") + 1] = str(time)
    server.start()


def wait_for_log(server, text):
    wait_until(lambda: text in server.errors(), f"the daemon logs {text!r}")


def wait_for_snapshot(server, state, zone):
    """Waits until a snapshot that began after this call is in place. That takes two of them."""

    def version():
        try:
            found = (state / SNAPSHOT).stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns

    for _ in range(2):
        before = version()
        server.ratectl("charge", zone, "a change")
        wait_until(lambda before=before: version() != before, "a snapshot is written")


def sizes(directory):
    """The room that each file takes, by its name."""
    return {file.name: file.stat().st_blocks * 512 for file in directory.iterdir()}


def fill(path):
    """Appends to `path` until its file system, a small one of the test's own, is full."""
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
        for _ in range(8192):
            file.write(bytes(4096))

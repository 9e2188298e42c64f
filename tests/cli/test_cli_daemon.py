"""Starting, finding, stopping and restarting ratezoned."""

import os
import shlex
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from support import BINARIES, PATIENCE
from support.host import on_a_new_host
from support.programs import run

CONFIG = """
zones.api = { rate = "5/day", size = "32k" }
zones.tokens = { rate = "1/day", key = "secret", size = "32k" }
"""

# Root, with no capabilities, is held to a file's mode like anyone else.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def test_it_runs_with_no_root_no_arguments_and_no_configuration():
    assert on_a_new_host("start; ./ratectl check strict a; stat -c '%u %a' /dev/shm/*") == [
        "ratezoned is ready in /dev/shm/ratezone-1234",
        "allow: 4 of 5 left in zone strict",
        "1234 700",
    ]


def test_both_programs_look_for_the_directory_in_the_same_order():
    script = """
        try() { start "$@"; ./ratectl "$@" check strict a --transport socket; }
        export RATEZONE_DIR=; try
        mkdir /run/ratezone; try
        export RATEZONE_DIR=/run/variable; try
        try --runtime-dir /run/argument
    """
    lines = on_a_new_host(script)
    places = ["/dev/shm/ratezone-1234", "/run/ratezone", "/run/variable", "/run/argument"]
    assert lines[::2] == [f"ratezoned is ready in {place}" for place in places]
    assert lines[1::2] == ["allow: 4 of 5 left in zone strict"] * 4


@pytest.mark.parametrize(
    ("trap", "cause"),
    [
        ("start >/dev/null; mkdir -m 000 /run/ratezone", "/run/ratezone"),
        ("mkdir -m 777 /dev/shm/ratezone-1234", "not a directory private to this user"),
        ("ln -s /run /dev/shm/ratezone-1234", "not a directory private to this user"),
    ],
    ids=["closed", "open to all", "a link"],
)
def test_an_unfit_default_directory_is_an_error_and_never_passed_over(trap, cause):
    script = f"{trap}; ./ratectl check strict a 2>&1 || echo $?; ./ratezoned 2>&1 || echo $?"
    lines = on_a_new_host(script)
    assert lines[1::2] == ["2", "2"]
    assert all(cause in message for message in lines[::2]), lines


def unprivileged(server, *words):
    command = [*UNPRIVILEGED, BINARIES / "ratectl", "--runtime-dir", server.directory, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("via", ["auto", "shared", "socket"])
def test_a_closed_directory_is_named_with_the_remedy(daemon, via):
    server = daemon(CONFIG)
    server.directory.chmod(0)
    result = unprivileged(server, "check", "api", "k", "--transport", via)
    server.directory.chmod(0o700)
    assert result.returncode == 2
    assert f"permission denied for {server.directory}" in result.stderr
    assert "group" in result.stderr


@pytest.mark.parametrize("closed", ["ratezone.control", "*.zone"])
def test_a_caller_who_cannot_map_the_zones_uses_the_socket(daemon, closed):
    server = daemon(CONFIG)
    for file in server.directory.glob(closed):
        file.chmod(0)
    assert unprivileged(server, "check", "api", "k", "--transport=shared").returncode == 2
    result = unprivileged(server, "check", "api", "k")
    assert result.stdout == "allow: 4 of 5 left in zone api\n", result.stderr


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("umask", [0, 0o077], ids=oct)
def test_nothing_is_open_to_other_users_whatever_the_umask(daemon, umask):
    server = daemon(CONFIG, umask=umask)
    assert mode(server.directory) == 0o700
    assert {mode(file) & 0o007 for file in server.directory.iterdir()} == {0}
    assert {mode(file) for file in [server.socket, *server.directory.glob("*.zone")]} == {0o660}


def test_a_directory_prepared_for_a_group_keeps_its_mode(daemon, scratch):
    directory = scratch / "group"
    directory.mkdir()
    directory.chmod(0o2750)
    daemon(CONFIG, directory=directory)
    assert mode(directory) == 0o2750


def test_every_socket_of_the_daemon_is_a_unix_socket(daemon):
    process = Path(f"/proc/{daemon().pid}")
    targets = {os.readlink(descriptor) for descriptor in (process / "fd").iterdir()}
    sockets = {target for target in targets if target.startswith("socket:")}
    rows = (process / "net/unix").read_text().splitlines()
    assert sockets
    assert sockets <= {f"socket:[{row.split()[6]}]" for row in rows}


def test_the_commands_that_it_suggests_work_when_pasted(frozen, scratch):
    server = frozen(directory=scratch / "it's a $dir")
    rates = {name: zone["rate"] for name, zone in server.stats().items()}
    assert rates == {"strict": "5/m", "general": "10/s", "api": "100/s"}
    # The first line is read already, and the suggestions are the indented ones after it.
    lines = (line for line in server.process.stdout if line.startswith("  "))
    check, stats = next(lines), next(lines)
    assert shlex.split(check)[-3:] == ["check", "strict", "alice"]
    results = [subprocess.run(["sh", "-c", line], capture_output=True) for line in [check] * 6]
    assert [result.returncode for result in results] == [0] * 5 + [1]
    assert "strict" in subprocess.check_output(["sh", "-c", stats], text=True)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=str)
def test_a_restart_keeps_usage_and_totals(daemon, transport, how):
    server = daemon(CONFIG)
    server.ratectl(transport, "check-all", "api=3", "k", "tokens", "sk-1")
    before = server.stats()
    was_killed = how == signal.SIGKILL
    assert server.stop(how) == (-how if was_killed else 0)
    assert server.socket.exists() == was_killed
    server.start()
    assert server.stats() == before
    assert "1 of 5" in server.ratectl(transport, "check", "api", "k").stdout
    server.ratectl(transport, "check", "tokens", "sk-1", status=1)


def test_a_restart_with_a_new_limit_and_size_keeps_usage(daemon):
    server = daemon(CONFIG)
    server.ratectl("check", "api", "k", "--cost=3")
    server.stop()
    server.config_path.write_text('zones.api = { rate = "10/day", size = "1MiB" }')
    server.start()
    assert "6 of 10" in server.ratectl("check", "api", "k").stdout
    assert list(server.stats()) == ["api"]


def test_a_restart_on_a_wrong_configuration_loses_nothing(daemon):
    server = daemon(CONFIG)
    server.ratectl("check", "api", "k")
    server.stop()
    server.config_path.write_text(CONFIG.replace("5/day", "0/day"))
    run("ratezoned", *server.command[1:], status=2)
    assert "3 of 5" in server.ratectl("check", "api", "k").stdout


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=str)
def test_the_zones_outlive_the_daemon_and_ratectl_says_that_it_is_gone(daemon, how):
    server = daemon(CONFIG)
    assert server.ratectl("check", "api", "k").stderr == ""
    server.stop(how)
    result = server.ratectl("check", "api", "k")
    assert "3 of 5" in result.stdout
    assert "no daemon is running" in result.stderr
    assert "no daemon" in server.ratectl("check", "api", "k", "--transport=socket", status=2).stderr

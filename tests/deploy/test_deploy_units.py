"""The systemd units, and the daemon's side of what they ask for."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time

import pytest

from containers import IS_ROOT, PROGRAMS, Container, make_volume
from deployment import DIST, OWN_ZONE, UNITS, ZONES, settings, tool
from support import BINARIES, PATIENCE, ROOT, programs, wait_until
from support.host import SYSTEMD_ANALYZE

SERVICE = settings("ratezone.service")
SOCKET = settings("ratezone.socket")


@pytest.fixture
def manager(scratch):
    """The socket on which a service manager takes notices."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(scratch / "notify"))
        notices.settimeout(PATIENCE)
        yield notices


def notice(manager):
    return dict(line.split("=", 1) for line in manager.recv(4096).decode().splitlines())


def test_systemd_finds_no_fault_in_the_units(scratch):
    for unit in ("ratezone.service", "ratezone.socket"):
        (scratch / unit).write_text((UNITS / unit).read_text().replace("/usr/bin", str(BINARIES)))
    result = tool(*SYSTEMD_ANALYZE, "verify", "--man=no", *scratch.glob("ratezone.*"))
    assert result.stdout + result.stderr == ""


def test_the_service_has_an_exposure_of_at_most_one_and_a_half():
    report = tool(*SYSTEMD_ANALYZE, "security", "--offline=true", UNITS / "ratezone.service")
    assert float(re.search(r"exposure level for ratezone.service: (\S+)", report.stdout)[1]) <= 1.5


def system_calls(names):
    for name in names:
        if name.startswith("@"):
            listing = tool(*SYSTEMD_ANALYZE, "syscall-filter", name).stdout
            yield from system_calls(re.findall(r"^ +(@?[\w-]+)$", listing, re.M))
        else:
            yield name


def test_the_service_allows_every_system_call_that_the_daemon_makes(scratch, ratectl):
    allowed, refused = (it.lstrip("~").split() for it in SERVICE["SystemCallFilter"])
    config, trace = scratch / "zones.toml", scratch / "trace"
    config.write_text(ZONES)
    command = ["strace", "-f", "-D", "-qq", "-o", trace, BINARIES / "ratezoned", "--config", config]
    command += ["--watch-config", "--state-dir", scratch / "state"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as traced:
        try:
            assert traced.stdout.readline()
            ratectl("check", "slow", "k", "--transport=socket")
            config.write_text(ZONES + 'zones.slow.size = "1MiB"\n')
            for words in ("reload", "stats", "health", "clear slow"):
                ratectl(*words.split())
        finally:
            traced.terminate()
    wait_until(lambda: "exit_group" in trace.read_text(), "the trace is complete")
    made = set(re.findall(r"^\d+ +(\w+)\(", trace.read_text(), re.M))
    assert {"fallocate", "fsync", "inotify_add_watch"} <= made
    assert made <= set(system_calls(allowed)) - set(system_calls(refused))


def test_the_sample_configuration_is_valid_with_its_examples_too(scratch, ratectl):
    sample = DIST / "ratezone.toml"
    assert "pages" not in ratectl("validate", sample).stdout
    whole = scratch / "whole.toml"
    whole.write_text(re.sub(r"^# (?=\[|\S+ = )", "", sample.read_text(), flags=re.M))
    assert "pages" in ratectl("validate", whole).stdout


def test_the_first_client_starts_the_daemon_and_the_socket_outlives_it(scratch, ratectl):
    directory, config = scratch / "default", scratch / "zones.toml"
    directory.mkdir()
    config.write_text(ZONES)
    path = directory / os.path.basename(*SOCKET["ListenStream"])
    command = ["systemd-socket-activate", "--listen", path, "--setenv", "RATEZONE_DIR"]
    command += [BINARIES / "ratezoned", "--config", config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as activator:
        try:
            assert activator.stderr.readline().startswith("Listening on")
            assert list(directory.iterdir()) == [path]
            inode = path.stat().st_ino
            patient = os.environ | {"RATEZONE_WAIT": f"{PATIENCE}s"}
            checked = ratectl("check", "slow", "k", "--transport=shared", env=patient)
            assert "2 of 3 left" in checked.stdout
            assert "1 of 3 left" in ratectl("check", "slow", "k", "--transport=socket").stdout
        finally:
            activator.terminate()
    assert (activator.returncode, path.stat().st_ino) == (0, inode)


def test_the_daemon_says_when_it_is_ready_reloading_and_stopping(daemon, manager):
    served = daemon(ZONES, env=os.environ | {"NOTIFY_SOCKET": manager.getsockname()})
    assert notice(manager) == {"READY": "1"}

    # A refused configuration ends with READY too, or systemd would wait for it.
    for config in (ZONES, "nonsense"):
        served.config_path.write_text(config)
        asked_at = time.monotonic_ns() // 1000
        served.process.send_signal(signal.SIGHUP)
        reloading = notice(manager)
        assert reloading["RELOADING"] == "1"
        assert asked_at <= int(reloading["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        assert notice(manager) == {"READY": "1"}

    assert served.stop() == 0
    assert notice(manager) == {"STOPPING": "1"}


def test_a_daemon_that_cannot_start_never_says_that_it_is_ready(scratch, manager):
    environment = os.environ | {"NOTIFY_SOCKET": manager.getsockname()}
    programs.run("ratezoned", "--config", scratch / "missing.toml", env=environment, status=2)
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        notice(manager)


def test_an_idle_daemon_keeps_feeding_the_watchdog(scratch, manager):
    environment = os.environ | {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "150000"}
    command = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$0"', BINARIES / "ratezoned"]
    with subprocess.Popen(command, env=environment) as served:
        try:
            notices = [notice(manager) for _ in range(5)]
        finally:
            served.terminate()
    assert notices == [{"READY": "1"}] + 4 * [{"WATCHDOG": "1"}]


@pytest.mark.parametrize("is_journal", [True, False])
def test_only_the_journal_gets_priorities(is_journal, scratch, ratectl):
    config, log = scratch / "zones.toml", scratch / "log"
    config.write_text(ZONES)
    log.touch()
    stream = (log if is_journal else config).stat()
    environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
    command = [BINARIES / "ratezoned", "--config", config]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors) as served,
    ):
        try:
            assert served.stdout.readline()
            ratectl("reload")
            config.write_text("nonsense")
            ratectl("reload", status=2)
        finally:
            served.terminate()
    good, bad = log.read_text().splitlines()
    assert good.startswith(("<5>" if is_journal else "ratezoned: ") + "reloaded")
    assert bad.startswith(("<3>" if is_journal else "ratezoned: ") + "the reload is refused")


def test_members_of_the_group_use_the_zones_and_add_their_own(scratch):
    """With the service's modes and command lines. Only root can make the users really differ."""
    user = group = 999
    runtime, state = (
        make_volume(scratch / kind, int(*SERVICE[f"{kind}DirectoryMode"], 8), user, group)
        for kind in ("Runtime", "State")
    )
    config, program = scratch / "ratezone.toml", scratch / "own_zone"
    config.write_text(ZONES)
    library = shutil.copy(BINARIES / "libratezone.so", scratch)
    tool("cc", OWN_ZONE, f"-I{ROOT}/include", library, f"-Wl,-rpath,{PROGRAMS}", "-o", program)
    for path in (config, program, library):
        os.chmod(path, 0o755)
    mounts = [
        (runtime, "/run/ratezone", False),
        (state, "/var/lib/ratezone", False),
        (config, "/etc/ratezone/ratezone.toml", True),
        (program, f"{PROGRAMS}/own_zone", True),
        (library, f"{PROGRAMS}/libratezone.so.0", True),
    ]
    service = Container(user, group, group, mounts)
    member, colleague = (Container(it, it, group, mounts) for it in (33, 34))
    start, reload = (
        SERVICE[name][0].removeprefix("/usr/bin/").split() for name in ("ExecStart", "ExecReload")
    )

    with service.start(*start) as served:
        assert served.stdout.readline()
        member.run("ratectl", "check", "slow", "k", "--transport=shared")
        assert member.run("own_zone").stdout == "allow\n"
        service.run(*reload)
        colleague.run("ratectl", "check", "own", "k", "--transport=socket")
        assert colleague.run("own_zone").stdout == "deny\n"
        if IS_ROOT:
            assert "permission denied" in member.run(*reload, status=2).stderr
            member.run("rm", "-f", *SOCKET["ListenStream"], status=1)
            stranger = Container(35, 35, 35, mounts)
            assert "join its group" in stranger.run("ratectl", "health", status=2).stderr
        served.signal(signal.SIGTERM)
        assert served.wait(PATIENCE) == 0

    assert SERVICE["RuntimeDirectoryPreserve"] == ["yes"]
    member.run("ratectl", "check", "slow", "k")
    with service.start(*start) as served:
        assert served.stdout.readline()
        answer = member.run("ratectl", "check", "slow", "k", "--transport=socket")
        assert "0 of 3 left" in answer.stdout

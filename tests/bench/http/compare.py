"""nginx through ratezone's endpoint, beside nginx through backends that do nothing.

A backend that does nothing is a second nginx that answers `return 204`, on a Unix socket with
keep-alive. It is asked through the shipped snippet, and through the shortest `auth_request` that
works, which shows what the snippet itself costs. The call in JSON is made straight to the daemon,
beside an nginx that answers it with a fixed decision.
"""

import argparse
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import tables

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parents[2] / "daemon/dist/proxies"

ZONES = """
zones.api = { rate = "1/s", capacity = 1000000000 }
zones.open = { rate = "10000000/s", key = "ip" }
zones.tight = { rate = "1000/s", key = "ip" }
rules = [
    { prefix = "/open", limits = [{ zone = "open" }] },
    { prefix = "/tight", limits = [{ zone = "tight" }] },
]
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr error;
events {{ worker_connections 4096; }}
http {{
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    access_log off; keepalive_requests 100000000;
    {http}
    server {{ listen {listen}; {server} }}
}}
"""
SHORTEST = """
auth_request /auth;
location = /auth {
    internal; proxy_pass http://ratezone; proxy_http_version 1.1; proxy_pass_request_body off;
    proxy_set_header Connection ""; proxy_set_header Content-Length "";
}
"""
# `return` would answer before the check is made.
PAGE = "location / { empty_gif; }"
DECISION = """default_type application/json; return 200 '{"outcome":"allow","allowed":true}';"""


class Contender(NamedTuple):
    name: str
    port: int
    path: str
    front: int | None
    """The process of the nginx in front, if the call is not straight to the backend."""
    backend: int


class Figures(NamedTuple):
    rate: float
    refused: float
    p95: float
    p99: float
    front_cpu: float
    backend_cpu: float


@contextlib.contextmanager
def running(command: list[str | Path], place: Path | int) -> Iterator[int]:
    """Runs `command`, and gives its process id once `place` takes connections."""
    family = socket.AF_INET if isinstance(place, int) else socket.AF_UNIX
    address = ("127.0.0.1", place) if isinstance(place, int) else str(place)
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            while True:
                with socket.socket(family) as probe:
                    if probe.connect_ex(address) == 0:
                        break
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.01)
            yield process.pid
        finally:
            process.terminate()


def nginx(
    home: Path, place: Path | int, http: str, server: str
) -> contextlib.AbstractContextManager[int]:
    prefix = Path(tempfile.mkdtemp(dir=home))
    listen = f"127.0.0.1:{place}" if isinstance(place, int) else f"unix:{place}"
    (prefix / "nginx.conf").write_text(NGINX.format(http=http, listen=listen, server=server))
    return running(["nginx", "-p", prefix, "-c", "nginx.conf", "-e", "stderr"], place)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def start(stack: contextlib.ExitStack, home: Path, daemon: Path) -> list[Contender]:
    direct = free_port()
    listen = f'http.listen = ["unix:http.sock", "127.0.0.1:{direct}"]'
    (home / "zones.toml").write_text(listen + ZONES)
    ours, idle = home / "run/http.sock", home / "nothing.sock"
    command: list[str | Path] = [daemon, "--config", home / "zones.toml"]
    limiter = stack.enter_context(running([*command, "--runtime-dir", home / "run"], ours))
    nothing = stack.enter_context(nginx(home, idle, "", "return 204;"))

    def front(backend: Path, server: str) -> tuple[int, int]:
        port = free_port()
        http = (SAMPLES / "nginx-http.conf").read_text()
        http = http.replace("/run/ratezone/http.sock", str(backend))
        if server is SHORTEST:
            http = http[: http.index("}") + 1]
        return port, stack.enter_context(nginx(home, port, http, server + PAGE))

    fixed = free_port()
    answering = stack.enter_context(nginx(home, fixed, "", DECISION))
    snippet = (SAMPLES / "nginx-server.conf").read_text()
    same, shortest, limited = front(idle, snippet), front(idle, SHORTEST), front(ours, snippet)
    return [
        Contender("nothing, same snippet", same[0], "/open", same[1], nothing),
        Contender("nothing, shortest", shortest[0], "/open", shortest[1], nothing),
        Contender("ratezone, all pass", limited[0], "/open", limited[1], limiter),
        Contender("ratezone, 1000/s", limited[0], "/tight", limited[1], limiter),
        Contender("nginx, a fixed answer", fixed, "/check", None, answering),
        Contender("ratezone", direct, "/check", None, limiter),
    ]


def cpu_seconds(pid: int | None) -> float:
    if pid is None:
        return 0
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def decisions(daemon: Path, home: Path) -> tuple[int, int]:
    """How many requests the daemon has allowed, and refused."""
    command = [daemon.with_name("ratectl"), "--runtime-dir", home / "run", "stats", "--json"]
    zones = json.loads(subprocess.check_output(list(map(str, command))))["zones"].values()
    return sum(zone["allowed"] for zone in zones), sum(zone["denied"] for zone in zones)


def measure(
    contender: Contender, connections: int, options: argparse.Namespace, home: Path
) -> Figures:
    def counters() -> list[float]:
        cpu = [cpu_seconds(contender.front), cpu_seconds(contender.backend)]
        return [*cpu, *decisions(options.daemon, home)]

    command = ["wrk", "-t1", f"-c{connections}", f"-d{options.seconds}s"]
    command += [
        "-s",
        str(HERE / "report.lua"),
        f"http://127.0.0.1:{contender.port}{contender.path}",
    ]
    before = counters()
    figures = subprocess.check_output(command, text=True).rpartition("figures")[2]
    front, backend, allowed, denied = (b - a for a, b in zip(before, counters(), strict=True))
    requests, microseconds, refused, errors, p95, p99 = map(int, figures.split())
    # The snippet lets requests pass if the daemon fails, which must not be taken for speed.
    is_ours = contender.name.startswith("ratezone")
    if errors or refused > denied or (is_ours and requests - refused > allowed):
        sys.exit(f"{contender.name}: wrk's counts are not the daemon's: {figures}")
    per_request = 1e6 / requests
    rate = requests * 1e6 / microseconds
    return Figures(rate, refused / requests, p95, p99, front * per_request, backend * per_request)


def check_refusals_are_429(contender: Contender) -> None:
    """wrk counts every status from 400 up as one."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", contender.port)) as connection:
        for _ in range(100_000):
            connection.request("GET", contender.path)
            response = connection.getresponse()
            response.read()
            if response.status != 200:
                break
    if response.status != 429:
        sys.exit(f"{contender.name}: expected 429, and got {response.status}")


def race(
    field: list[Contender], connections: int, options: argparse.Namespace, home: Path
) -> Iterator[tuple[str, Figures, list[str]]]:
    """Each contender's name, its medians, and its rate as a share of each contender's."""
    rounds = [
        [measure(it, connections, options, home) for it in field] for _ in range(options.rounds)
    ]
    for index, contender in enumerate(field):
        medians = map(statistics.median, zip(*(row[index] for row in rounds), strict=True))
        shares = (
            statistics.median(row[index].rate / row[other].rate for row in rounds)
            for other in range(len(field))
        )
        yield contender.name, Figures(*medians), [f"{share:.0%}" for share in shares]


def report_proxied(field: list[Contender], options: argparse.Namespace, home: Path) -> None:
    check_refusals_are_429(field[-1])
    title = f"nginx auth_request on {options.connections} connections: times in microseconds"
    columns = ["Requests a second", "Of same", "Of shortest", "429s", "p95", "p99"]
    tables.heading(title, "Backend", *columns, "nginx's CPU", "The backend's CPU")
    for name, it, shares in race(field, options.connections, options, home):
        times = f"{it.p95:.0f}", f"{it.p99:.0f}", f"{it.front_cpu:.1f}", f"{it.backend_cpu:.1f}"
        tables.row(name, f"{it.rate:.0f}", *shares[:2], f"{it.refused:.1%}", *times)


def report_direct(field: list[Contender], options: argparse.Namespace, home: Path) -> None:
    title = "POST /check on loopback TCP, on 10000 keys: times in microseconds"
    columns = ["Connections", "Requests a second", "Of nginx", "p95", "p99", "CPU"]
    tables.heading(title, "Server", *columns)
    brief = argparse.Namespace(**vars(options) | {"seconds": 1})
    for connections in (1, options.connections):
        for name, it, shares in race(field, connections, brief, home):
            times = f"{it.p95:.0f}", f"{it.p99:.0f}", f"{it.backend_cpu:.1f}"
            tables.row(name, str(connections), f"{it.rate:.0f}", shares[0], *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("daemon", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--connections", type=int, default=64)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rz-", dir="/tmp")))
        contenders = start(stack, home, options.daemon)
        report_proxied([it for it in contenders if it.front], options, home)
        report_direct([it for it in contenders if not it.front], options, home)


if __name__ == "__main__":
    main()

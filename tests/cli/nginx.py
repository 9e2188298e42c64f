"""A real nginx on a private Unix socket, whose clock moves only when the test moves it."""

import contextlib
import ctypes
import mmap
import os
import select
import socket
import subprocess
from pathlib import Path

from support import PATIENCE, wait_until

START = 1_767_225_600

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log warn;
events {{ worker_connections 512; }}
http {{
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    keepalive_requests 100000000; keepalive_timeout 1d;
    log_format verdict "$arg_id $limit_req_status $msec $request_time";
    access_log off;
    limit_req_zone $arg_key zone=tested:{size} rate={rate};
    server {{
        listen unix:{home}/nginx.sock;
        location = /time {{ return 200 "$msec\\n"; }}
        # `return` would answer before the limit is applied.
        location / {{ limit_req zone=tested {options}; access_log access.log verdict; empty_gif; }}
    }}
}}
"""


def _milliseconds(seconds):
    return int(seconds.replace(".", ""))


@contextlib.contextmanager
def running(home, rate, options, size="1m"):
    """nginx with `limit_req` at `rate`. Its files go in `home`."""
    library, clock_file = home / "held_clock.so", home / "clock"
    source = Path(__file__).with_name("held_clock.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    clock_file.write_bytes(ctypes.c_int64(START * 1000))
    with clock_file.open("r+b") as file:
        clock = ctypes.c_int64.from_buffer(mmap.mmap(file.fileno(), 0))
    # As root, nginx gives its temporary directories away, and they must not be `home`.
    prefix = home / "nginx"
    prefix.mkdir()
    config = CONFIG.format(home=prefix, rate=rate, options=options, size=size)
    (prefix / "nginx.conf").write_text(config)
    with contextlib.ExitStack() as stack:
        process = subprocess.Popen(
            ["nginx", "-p", prefix, "-c", "nginx.conf", "-e", "stderr"],
            env=os.environ | {"LD_PRELOAD": str(library), "HELD_CLOCK": str(clock_file)},
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        wait_until((prefix / "nginx.pid").exists, "nginx listens")
        yield Nginx(prefix, clock, stack)


class Nginx:
    """Times are whole milliseconds from the start, which is all that nginx resolves."""

    def __init__(self, prefix, clock, stack):
        self._prefix, self._clock, self._stack = prefix, clock, stack
        self._control = self._connect()
        self._answers = stack.enter_context(self._control.makefile("rb"))
        self._now, self._held = 0, []

    def verdicts(self, requests):
        """For each (time, key): what nginx logged, and how long it really held the request."""
        for number, (time, key) in enumerate(requests):
            self._run_until(time)
            self._request(number, key)
        while self._held:
            self._run_until(self._now + 1)
        logged = {}
        for line in (self._prefix / "access.log").read_text().splitlines():
            number, status, ended, held = line.split()
            arrived = _milliseconds(ended) - _milliseconds(held) - START * 1000
            assert arrived == requests[int(number)][0], "nginx is not on the test's clock"
            logged[int(number)] = (status, _milliseconds(held))
        return [logged[number] for number in range(len(requests))]

    def passes(self, key):
        """Whether a request passes now, in a zone that delays nothing."""
        self._control.sendall(f"HEAD /?key={key} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        return {b"200": True, b"503": False}[self._read_head()]

    def _connect(self):
        connection = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(PATIENCE)
        connection.connect(str(self._prefix / "nginx.sock"))
        return connection

    def _read_head(self):
        status = self._answers.readline().split()[1]
        while self._answers.readline().strip():
            pass
        return status

    def _wake(self):
        """Makes nginx read the clock, and gives the time that it has."""
        self._control.sendall(b"GET /time HTTP/1.1\r\nHost: x\r\n\r\n")
        self._read_head()
        return _milliseconds(self._answers.readline().decode()) - START * 1000

    def _run_until(self, time):
        """While nginx holds a request it sees every millisecond, so that no timer fires late."""
        while self._now < time:
            self._now = self._now + 1 if self._held else time
            self._clock.value = START * 1000 + self._now
            while self._wake() != self._now:
                pass
            for answered in select.select(self._held, [], [], 0)[0]:
                self._held.remove(answered)
                answered.close()

    def _request(self, number, key):
        """Returns once nginx has decided: it has then answered, or logged that it delays."""
        errors, connection = self._prefix / "error.log", self._connect()
        logged = errors.stat().st_size
        connection.sendall(f"GET /?id={number}&key={key} HTTP/1.0\r\n\r\n".encode())
        while errors.stat().st_size == logged and not select.select([connection], [], [], 0)[0]:
            self._wake()
        # nginx has one thread, so it has finished with the request by the time that it answers.
        self._wake()
        self._held.append(connection)

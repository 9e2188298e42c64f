"""examples/service as a user runs it, with each guard checked at the client."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import httpx
import pytest

from support import BINARIES, PATIENCE, ROOT, pages, programs, wait_until

EXAMPLE = ROOT / "examples/service"
ANN, BOB, PASSWORD = "ann@example.com", "bob@example.com", "just an example"
ADDRESSES = (f"127.0.0.{number}" for number in itertools.count(2))
# User 1234 of a namespace has no privilege, and can still read a Python or a checkout in /root.
PLAIN_USER = ["unshare", "--map-user=1234", "--map-group=1234"] if os.geteuid() == 0 else []


class Service:
    def __init__(self, home):
        self.home, self.log = home, home / "log"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    @contextlib.contextmanager
    def running(self):
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [*PLAIN_USER, EXAMPLE / "run", str(self.port), self.home],
                env=os.environ | {"PATH": f"{BINARIES}:{os.environ['PATH']}"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            wait_until(
                lambda: "Serving" in self.printed() or process.poll() is not None, "it is up"
            )
            assert process.poll() is None, self.printed()
            yield self
            process.terminate()
            process.wait(PATIENCE)
            assert not re.search(r"Traceback|\[(alert|crit|emerg)\]", self.printed())
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", self.port))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def printed(self):
        return self.log.read_text()

    def codes(self, email):
        return re.findall(rf"Mail to {email}: your code is (\S+)", self.printed())

    def ratectl(self, *arguments):
        return programs.run("ratectl", "--runtime-dir", self.home / "zones", *arguments)

    @contextlib.contextmanager
    def upstream_stopped(self):
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(self.home / "upstream.sock"))
            peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, _, _ = struct.unpack("3i", peer)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


class Client:
    """Someone at a loopback address of their own."""

    def __init__(self, service):
        self.url, self.address = f"http://127.0.0.1:{service.port}", next(ADDRESSES)
        self.headers = {}

    def ask(self, path, **fields):
        transport = httpx.HTTPTransport(local_address=self.address, verify=False)
        with httpx.Client(transport=transport, headers=self.headers, timeout=PATIENCE) as client:
            return client.request("POST" if fields else "GET", self.url + path, json=fields or None)

    def log_in(self, email, password=PASSWORD):
        answer = self.ask("/login", email=email, password=password)
        assert answer.status_code == 200, answer.text
        self.headers["Authorization"] = f"Bearer {answer.json()['token']}"
        return self

    def spend(self, cents):
        return self.ask("/api/complete", prompt="word " * cents, max_words=cents)

    def cents_left(self):
        return self.ask("/api/me").json()["cents_left"]


def at_once(count, call):
    """The sorted statuses of `count` racing calls."""
    with ThreadPoolExecutor(count) as pool:
        return sorted(answer.status_code for answer in pool.map(call, range(count)))


@contextlib.contextmanager
def new_service():
    with tempfile.TemporaryDirectory(prefix="rz-", dir="/tmp") as home:
        yield Service(Path(home))


@pytest.fixture(scope="module")
def started():
    with new_service() as service, service.running():
        shutil.copy(service.home / "accounts.db", service.home / "first.db")
        yield service


@pytest.fixture
def service(started):
    """The service with its first accounts and no usage, since a start takes seconds."""
    shutil.copy(started.home / "first.db", started.home / "accounts.db")
    for zone in ("requests", "signin", "mail", "spend"):
        started.ratectl("clear", zone)
    return started


def test_the_readme_prints_what_it_shows(service):
    (example,) = pages.blocks(pages.section("../examples/service/README.md", "Try it"), "console")
    lines = example.replace(":8000", f":{service.port}").splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    printed = subprocess.check_output(
        ["sh", "-ec", script], env=os.environ | {"no_proxy": "*"}, text=True
    )
    assert printed.splitlines() == [line for line in lines if not line.startswith("$ ")]


@pytest.mark.parametrize("email", [ANN, "nobody@example.com"])
def test_a_botnet_gets_five_guesses_whether_or_not_the_account_exists(service, email):
    owner = Client(service).log_in(ANN)
    bots = [Client(service) for _ in range(12)]

    def guess(number):
        return bots[number].ask("/login", email=[email, email.upper()][number % 2], password="no")

    assert at_once(12, guess) == [401] * 5 + [429] * 7
    refusal = Client(service).ask("/login", email=email, password=PASSWORD)
    assert refusal.json()["violated-policies"] == ["signin"]
    assert "RateLimit" not in refusal.headers  # It would show the account's failures.
    assert 0 < int(refusal.headers["Retry-After"]) <= 30
    owner.log_in(ANN)


def test_a_reset_code_works_once_ends_sessions_and_opens_the_account(service):
    thief, owner = Client(service).log_in(BOB), Client(service)
    for _ in range(5):
        service.ratectl("attempt", "signin", BOB, "192.0.2.7")
    assert owner.ask("/login", email=BOB, password=PASSWORD).status_code == 429

    before = len(service.codes(BOB))
    owner.ask("/forgot", email=BOB)
    (code,) = wait_until(lambda: service.codes(BOB)[before:], "the mail is sent")
    resets = [owner.ask("/reset", code=code, password="a brand new password") for _ in range(2)]
    assert [answer.status_code for answer in resets] == [204, 403]
    owner.log_in(BOB, "a brand new password")
    assert thief.ask("/api/me").status_code == 401


def test_a_mail_bomb_sends_one_mail_and_learns_nothing(service):
    def checks():
        return service.ratectl("stats", "mail", "--json").stdout

    # Neither of the first two is an account, so they must not spend Ann's cooldown.
    names = ["ann+1@example.com", "nobody@example.com", ANN, ANN.upper(), ANN]
    answers = [Client(service).ask("/forgot", email=name) for name in names]
    assert len({(answer.status_code, answer.text) for answer in answers}) == 1
    wait_until(lambda: '"denied":2' in checks() and service.codes(ANN), "all are decided")
    assert len(service.codes(ANN)) == 1
    assert not service.codes("nobody@example.com")


def test_a_forged_header_gives_a_sender_no_more_requests(service):
    sender, statuses = Client(service), []
    for number in range(12):
        sender.headers["X-Forwarded-For"] = f"192.0.2.{number}"
        statuses.append(sender.ask("/forgot", email=f"{number}@example.com").status_code)
    assert statuses == [202] * 10 + [429] * 2
    assert Client(service).ask("/forgot", email="0@example.com").status_code == 202


def test_an_address_that_has_flooded_is_refused_and_no_other(service):
    flooder = Client(service)
    service.ratectl("charge", "visitors", flooder.address, "--cost", 6000)
    assert flooder.ask("/api/me").json()["violated-policies"] == ["visitors"]
    assert Client(service).ask("/api/me").status_code == 401


def test_the_workers_together_pass_exactly_each_tiers_limit(service):
    free, paid = Client(service).log_in(ANN), Client(service).log_in(BOB)
    assert at_once(30, lambda _: free.ask("/api/me")) == [200] * 20 + [429] * 10
    assert at_once(30, lambda _: paid.ask("/api/me")) == [200] * 30
    assert paid.ask("/api/me").headers["RateLimit-Policy"] == '"requests";q=200;w=3600'


def test_a_third_call_at_once_is_refused_and_costs_nothing(service):
    ann = Client(service).log_in(ANN)
    with ThreadPoolExecutor(3) as pool:
        with service.upstream_stopped():
            calls = as_completed([pool.submit(ann.spend, 10) for _ in range(3)])
            assert next(calls).result().json()["violated-policies"] == ["calls"]
        assert [call.result().status_code for call in calls] == [200, 200]
    assert ann.cents_left() == 80
    assert ann.spend(10).status_code == 200


@pytest.mark.parametrize("email", ["", " ", "ａnn@example.com", "a" * 9000 + "@example.com", 7])  # noqa: RUF001
def test_a_name_that_is_no_email_is_the_clients_mistake(service, email):
    assert Client(service).ask("/login", email=email, password="no").status_code == 422


def test_a_password_that_is_no_unicode_is_the_clients_mistake_and_is_not_repeated(service):
    body = r'{"email": "ann@example.com", "password": "hunter2\ud800"}'
    headers = {"Content-Type": "application/json"}
    answer = httpx.post(
        f"{Client(service).url}/login", content=body, headers=headers, trust_env=False
    )
    assert answer.status_code == 422
    assert "hunter2" not in answer.text


def test_spending_stops_at_each_cap_and_outlasts_a_reboot():
    with new_service() as service:
        with service.running():
            ann, bob = Client(service).log_in(ANN), Client(service).log_in(BOB)
            upstream = service.home / "upstream.sock"
            away = upstream.rename(service.home / "away")
            assert (ann.spend(100).status_code, ann.cents_left()) == (502, 100)
            away.rename(upstream)

            never = ann.spend(101)
            assert (never.status_code, never.headers.get("Retry-After")) == (429, None)
            assert at_once(2, lambda _: bob.spend(300)) == [200, 429]
            assert [bob.spend(cents).status_code for cents in (200, 1)] == [200, 429]
        shutil.rmtree(service.home / "zones")
        with service.running():
            assert [ann.spend(cents).status_code for cents in (51, 50, 1)] == [429, 200, 429]

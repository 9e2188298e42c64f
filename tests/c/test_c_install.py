"""The header, the installed library, the example server, and the code in docs/c.md."""

import collections
import json
import os
import re
import signal
import subprocess
import textwrap
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from c_programs import GUARDS, IN_BUILD, STILL, STRICT, ZONES, compile_c, run
from support import BINARIES, PATIENCE, ROOT, pages, wait_until

HEADER = ROOT / "include/ratezone.h"
EXAMPLE = ROOT / "ffi/example"
FIRST_PROGRAM = pages.blocks(pages.section("c.md", "A first program"), "c")[0]
MAKE = ["make", "-C", ROOT / "ffi", f"BUILD={BINARIES}"]


@pytest.mark.parametrize("standard", ["c99", "c17", "c2x", "c++11", "c++20"])
def test_the_header_compiles_cleanly(standard, tmp_path):
    language = "c++" if "++" in standard else "c"
    source = tmp_path / "twice"
    source.write_text(
        "#include <ratezone.h>\n#include <ratezone.h>\n#include <stdio.h>\n"
        "int main(void) { return puts(ratezone_version()) < 0; }\n"
    )
    flags = [*STRICT, "-Wconversion", "-Wsign-conversion", "-Wshadow", "-Wcast-qual", "-O2"]
    compiler = ["c++" if language == "c++" else "cc", f"-std={standard}", "-x", language]
    run(*compiler, *flags, source, *IN_BUILD, "-o", tmp_path / "program")
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", run(tmp_path / "program"))


def test_the_library_exports_what_the_header_declares_and_no_more():
    declared = re.findall(r"^(?!static)\w.*?\b(ratezone_\w+)\(", HEADER.read_text(), re.M)
    exported = run("nm", "-D", "--defined-only", "-j", BINARIES / "libratezone.so").split()
    assert "ratezone_check" in declared and sorted(exported) == sorted(declared)


def test_the_structs_keep_the_sizes_that_programs_were_built_with(tmp_path):
    sizes = {"key": 16, "options": 80, "request": 48, "decision": 96, "stats": 392}
    sizes |= {"login": 96, "actual": 16, "order": 512, "text": 16, "header": 32}
    sizes |= {"http_request": 192, "answer": 152, "client": 88, "response": 584}
    lines = [f'_Static_assert(sizeof(ratezone_{n}) == {s}, "{n}");' for n, s in sizes.items()]
    (tmp_path / "sizes.c").write_text("\n".join(["#include <ratezone.h>", *lines]))
    run("cc", "-fsyntax-only", f"-I{HEADER.parent}", tmp_path / "sizes.c")


def test_the_page_lists_every_status_by_its_number():
    listed = re.findall(r"^\| `(\w+)` \| (\d+) ", pages.section("c.md", "Errors"), re.M)
    assert listed == re.findall(r"RATEZONE_ERROR_(\w+) = (\d+)", HEADER.read_text())


@pytest.mark.parametrize("linking", ["Shared", "Static"])
def test_the_first_program_links_to_the_installed_library(linking, daemon, tmp_path):
    prefix = tmp_path / "prefix"
    run(*MAKE, "install", f"PREFIX={prefix}")
    row = re.search(rf"^\| {linking}.*? \| `(.*)` \|$", pages.section("c.md", "Install"), re.M)
    flags = row[1].replace("\\|", "|")
    (tmp_path / "first.c").write_text(FIRST_PROGRAM)
    environment = os.environ | {
        "PKG_CONFIG_LIBDIR": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "RATEZONE_DIR": str(daemon(ZONES).directory),
    }
    run(
        "sh", "-c", f"cc {' '.join(STRICT)} first.c {flags} -o first", cwd=tmp_path, env=environment
    )

    needed = re.findall(r"\[(libratezone.*)\]", run("readelf", "-d", tmp_path / "first"))
    assert needed == (["libratezone.so.0"] if linking == "Shared" else [])
    answers = [run(tmp_path / "first", env=environment) for _ in range(4)]
    assert answers == 3 * ["go ahead\n"] + ["too many\n"]


def test_a_staged_install_names_its_prefix_and_uninstalls(tmp_path):
    places = [f"DESTDIR={tmp_path}/a stage", "PREFIX=/opt/rz", "LIBDIR=/opt/rz/lib64"]
    run(*MAKE, "install", *places)
    staged = tmp_path / "a stage/opt/rz"
    assert (staged / "include/ratezone.h").read_text() == HEADER.read_text()
    assert (staged / "lib64/libratezone.so").resolve().parent == staged / "lib64"
    environment = os.environ | {"PKG_CONFIG_LIBDIR": f"{staged}/lib64/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "ratezone", env=environment).split()
    assert flags == ["-I/opt/rz/include", "-L/opt/rz/lib64", "-lratezone"]
    version = run("pkg-config", "--modversion", "ratezone", env=environment).strip()
    assert version == run(BINARIES / "ratezoned", "--version").split()[1]
    run(*MAKE, "uninstall", *places)
    assert all(path.is_dir() for path in tmp_path.rglob("*"))


PRINTED = {
    "Calls": "allow, 3 left\nrefused by api\n",
    "Logins": "allow\n",
    "Holds": "150 left, past 80%\n",
    "Orders": "unbanned user:42\n",
    "HTTP": 'RateLimit: "web";a=1;w=30;r=1;t=30\nRateLimit-Policy: "web";q=2;w=60\n',
}


@pytest.mark.parametrize("section", PRINTED)
def test_the_code_on_the_page_runs(section, daemon, tmp_path, monkeypatch):
    [code] = pages.blocks(pages.section("c.md", section), "c")
    for zone in {"site", "signin", "spend"} & set(re.findall(r"\w+", code)):
        code = f'ratezone_zone *{zone};\nratezone_limiter_zone(limiter, "{zone}", &{zone});\n{code}'
    body = textwrap.indent(code.replace("password_is_right", "true"), "  ")
    (tmp_path / "calls.c").write_text(re.sub(r"  puts\(.*\n", lambda _: body, FIRST_PROGRAM))
    monkeypatch.setenv("RATEZONE_DIR", str(daemon(GUARDS, *STILL).directory))
    assert run(compile_c(tmp_path / "calls.c", tmp_path / "calls")) == PRINTED[section]


def fetch(url, **headers):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = direct.open(urllib.request.Request(url, headers=headers), timeout=PATIENCE)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read().decode()


def workers_of(server):
    return set(Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split())


@pytest.mark.parametrize("mode", ["embedded", "daemon"])
def test_the_example_server_passes_exactly_its_limit(mode, daemon, tmp_path, monkeypatch):
    # A yearly limit, so that nothing refills however slow the test is.
    config = (EXAMPLE / "zones.toml").read_text().replace("/hour", "/year")
    command = [compile_c(EXAMPLE / "server.c", tmp_path / "server"), "0", "4"]
    if mode == "daemon":
        monkeypatch.setenv("RATEZONE_DIR", str(daemon(config).directory))
    else:
        command.append(tmp_path / "zones.toml")
        command[-1].write_text(config)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            wait_until(lambda: len(workers_of(server)) == 4, "four workers run")
            with ThreadPoolExecutor(8) as clients:
                answers = list(clients.map(fetch, 60 * [url]))
                victim = workers_of(server).pop()
                os.kill(int(victim), signal.SIGKILL)
                wait_until(lambda: len(workers_of(server) - {victim}) == 4, "it is replaced")
                answers += clients.map(fetch, 240 * [url])
            assert fetch(f"{url}health")[0] == 200
            status, headers, page = fetch(url, **{"Accept": "text/html", "X-Forwarded-For": "::1"})
            assert (status, int(headers["Content-Length"])) == (429, len(page)) and "<h1>" in page
        finally:
            server.terminate()
        # Its output ends when the last worker has gone too.
        assert server.stdout.read() == ""

    assert collections.Counter(status for status, _, _ in answers) == {200: 100, 429: 200}
    passes = [(headers, body) for status, headers, body in answers if status == 200]
    left = [int(re.search(r";a=(\d+)", headers["RateLimit"])[1]) for headers, _ in passes]
    assert sorted(left) == list(range(100))
    assert len({body for _, body in passes}) > 1
    for status, headers, body in answers:
        assert status == 200 or (int(headers["Retry-After"]) and json.loads(body)["status"] == 429)


def test_the_pages_commands_install_the_library_and_start_the_example_server(scratch):
    """With the debug library, under a prefix of our own, and on any free port."""
    (install,) = pages.blocks(pages.section("c.md", "Install"), "sh")
    (start,) = pages.blocks(pages.section("c.md", "A first program"), "sh")
    build, serve = start.replace("/dev/shm/example", "run").replace(" 8080 ", " 0 ").splitlines()
    (scratch / "ffi").symlink_to(ROOT / "ffi")
    environment = os.environ | {
        "CARGO": "true",
        "BUILD": str(BINARIES),
        "PREFIX": str(scratch),
        "PKG_CONFIG_LIBDIR": f"{scratch}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{scratch}/lib",
    }
    options = {"cwd": scratch, "env": environment}
    run("sh", "-ec", install.replace("sudo ldconfig", build).replace("sudo ", ""), **options)
    command = ["sh", "-c", f"exec env {serve}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            status, headers, _ = fetch(server.stdout.readline().split()[-1])
        finally:
            server.terminate()
    assert status == 200 and ";a=99;" in headers["RateLimit"]

"""The manual's links, and those of its examples that no other test runs."""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys

import httpx
import pytest

from support import BINARIES, PATIENCE, ROOT, pages, programs, wait_until
from support.host import SYSTEMD_ANALYZE
from support.pages import PAGES

README = (ROOT / "README.md").read_text()
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_every_relative_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_links_to_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in README
    ] == []


@every_page
def test_every_path_of_the_repository_that_a_page_names_exists(page):
    tops = "bindings|crates|daemon|docs|examples|ffi|include|tests"
    named = re.findall(rf"(?<![\w/.-])(?:{tops})/[\w/.-]*\w", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_cargo_test_command_names_tests_that_exist():
    """They are the suite's own tests, at greater length. Cargo does not mind a wrong name."""
    text = "".join(page.read_text() for page in PAGES)
    filters = re.findall(r"cargo test .*--test rust (\w+)", text)
    source = "".join(path.read_text() for path in (ROOT / "tests/rust").rglob("*.rs"))
    assert filters
    assert [word for word in filters if not re.search(rf"(mod|fn) \w*{word}", source)] == []

    source += (ROOT / "ffi/tests/header.rs").read_text()
    variables = re.findall(r"^(\w+)=\S+ cargo test ", text, re.M)
    assert variables
    assert [name for name in variables if f'"{name}"' not in source] == []


def test_every_benchmark_command_names_parts_that_exist():
    parts = re.search(r"^all=\((.*?)\)", (ROOT / "tests/bench/run").read_text(), re.M | re.S)[1]
    text = "".join(page.read_text() for page in PAGES)
    named = " ".join(re.findall(r"tests/bench/run(?: +#.*: | )([a-z ]+)", text)).split()
    assert named and set(named) <= set(parts.split())


def test_the_image_is_built_under_the_name_that_the_manifest_runs():
    (command,) = pages.blocks(pages.section("deployment.md", "Containers"), "sh")
    file, name = re.fullmatch(r"docker build -f (\S+) -t (\S+) \.\n", command).groups()
    assert f"image: {name}\n" in (ROOT / file).with_name("kubernetes.yaml").read_text()


@pytest.fixture(scope="module")
def workspace():
    metadata = ["cargo", "metadata", "--no-deps", "--offline", "--format-version=1"]
    return json.loads(subprocess.check_output(metadata, cwd=ROOT))


def test_the_readmes_installers_find_what_they_are_to_build(workspace):
    """Short of compiling it, which `tests/run installs` does."""
    *_, install = pages.blocks(pages.section("../README.md", "Run it"), "sh")
    cargo, pip = (shlex.split(line, comments=True) for line in install.splitlines())
    (package,) = (it for it in workspace["packages"] if it["name"] == cargo[-1])
    built = {target["name"] for target in package["targets"] if target["kind"] == ["bin"]}
    assert built == {"ratezoned", "ratectl"}

    command = [word.replace("$PWD", str(ROOT)) for word in pip]
    command += ["--dry-run", "--ignore-installed", "--no-build-isolation", "--no-index"]
    printed = subprocess.check_output([sys.executable, "-m", *command], text=True)
    assert f"Would install ratezone-{package['version']}" in printed


def test_the_readmes_first_commands_refuse_the_sixth_check(workspace, daemon, monkeypatch):
    """With the debug programs in the place of those that `cargo run --release` would build."""
    serve, ask = pages.blocks(README, "sh")[:2]
    members = [
        p for p in workspace["packages"] if p["id"] in workspace["workspace_default_members"]
    ]
    assert serve == "cargo run --release\n"
    assert [member["default_run"] for member in members if member["default_run"]] == ["ratezoned"]

    monkeypatch.setenv("RATEZONE_DIR", str(daemon(None, "--manual-clock", 1767225600).directory))
    check, stats = (
        shlex.split(line.removeprefix("cargo run -q --release --bin ").replace(" -- ", " "))
        for line in ask.splitlines()
    )
    assert [programs.run(*check, status=None).returncode for _ in range(6)] == [0] * 5 + [1]
    assert re.findall(r"^(\w+) +token-bucket +(\S+)", programs.run(*stats).stdout, re.M) == [
        ("strict", "5/m"),
        ("general", "10/s"),
        ("api", "100/s"),
    ]


def test_the_dependency_in_the_rust_guide_is_the_client_crate(workspace):
    manifest = pages.blocks((ROOT / "docs/rust.md").read_text(), "toml")[0]
    name, path = re.search(r'^(\w+) = { path = "path/to/ratezone/(.*)" }', manifest, re.M).groups()
    (package,) = (it for it in workspace["packages"] if it["name"] == name)
    assert package["manifest_path"] == str(ROOT / path / "Cargo.toml")


def test_the_readmes_python_runs_on_its_configuration(daemon, monkeypatch):
    served = daemon("\n".join(pages.blocks(README, "toml")), "--manual-clock", 1767225600)
    monkeypatch.setenv("RATEZONE_DIR", str(served.directory))
    command = [sys.executable, "-c", "\n".join(pages.blocks(README, "python"))]
    assert subprocess.check_output(command, text=True) == ""
    served.ratectl("charge", "api", "user:42", "--cost", 298)
    assert subprocess.check_output(command, text=True) == "try again in 1.0 s\n"


def test_the_nginx_block_limits_all_but_static_files(daemon, scratch):
    served = daemon("""
        http.listen = "unix:http.sock"
        zones.pages = { rate = "2/hour" }
        rules = [{ limits = [{ zone = "pages" }] }]
    """)
    for name in ("nginx-http.conf", "nginx-server.conf"):
        sample = (ROOT / "daemon/dist/proxies" / name).read_text()
        (scratch / name).write_text(sample.replace("/run/ratezone", str(served.directory)))
    (scratch / "html/static").mkdir(parents=True)
    (scratch / "html/static/site.css").touch()

    (block,) = pages.blocks(pages.section("proxies.md", "nginx"), "nginx")
    front, kinds = scratch / "front.sock", ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    surroundings = "".join(f"{kind}_temp_path temp; " for kind in kinds)
    surroundings += f"access_log off; server {{ listen unix:{scratch}/app.sock; return 200; }}"
    block = block.replace("127.0.0.1:8000", f"unix:{scratch}/app.sock")
    block = block.replace("server {", f"{surroundings} server {{ listen unix:{front}; root html;")
    (scratch / "nginx.conf").write_text(f"daemon off; user root; pid pid; events {{}} {block}")

    def is_listening():
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(front)) == 0

    with contextlib.ExitStack() as stack:
        command = ["nginx", "-p", scratch, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        wait_until(is_listening, "nginx listens")
        transport = httpx.HTTPTransport(uds=str(front))
        client = stack.enter_context(httpx.Client(transport=transport, timeout=PATIENCE))
        paths = ["/", "/", "/", "/static/site.css"]
        statuses = [client.get(f"http://site{path}").status_code for path in paths]
    assert statuses == [200, 200, 429, 200]


def test_the_steps_for_other_distributions_install_what_the_unit_starts(scratch):
    _, steps = pages.blocks(pages.section("deployment.md", "The Debian package"), "sh")
    steps = "\n".join(re.findall(r"^(?:cd|sudo install) .*", steps, re.M))
    steps = re.sub(r" /(usr|etc)/", rf" {scratch}/\1/", steps.replace("sudo ", ""))
    for directory in ("usr/bin", "etc/systemd/system"):
        (scratch / directory).mkdir(parents=True)
    subprocess.run(
        ["sh", "-ec", steps.replace("target/release", str(BINARIES))], cwd=ROOT, check=True
    )

    unit = (scratch / "etc/systemd/system/ratezone.service").read_text()
    program, config = re.search(r"^ExecStart=/(\S+) --config /(\S+)", unit, re.M).groups()
    assert os.access(scratch / program, os.X_OK)
    programs.run("ratectl", "validate", scratch / config)


@pytest.mark.parametrize("heading", ["systemd", "What the group is trusted with"])
def test_systemd_finds_no_fault_in_the_lines_for_a_unit(heading, scratch):
    lines = "".join(pages.blocks(pages.section("deployment.md", heading), "ini"))
    unit = scratch / "shown.service"
    unit.write_text("[Service]\nExecStart=/bin/true\n" + lines.replace("/usr/bin", str(BINARIES)))
    verdict = subprocess.run([*SYSTEMD_ANALYZE, "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stderr) == (0, "")

"""The manual's commands that build and install, as they are written, and the main job from each.

They make release builds, so only `tests/run installs` collects this file. A git URL gives the last
commit, and the others the working tree.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from deployment import tool
from support import PATIENCE, ROOT, TARGET, pages

pytestmark = pytest.mark.timeout(3600)

SERVE, ASK, _, INSTALL = pages.blocks(pages.section("../README.md", "Run it"), "sh")
BY_CARGO, BY_PIP = INSTALL.splitlines()
PYTHON_JOB = """
import ratezone
own = ratezone.embedded({"zones": {"strict": {"rate": "5/m"}}}, "embedded")
for limiter in own, ratezone.connect(), ratezone.connect(transport="socket"):
    key = str(id(limiter))
    print(sum(limiter.zone("strict").allow(key) for _ in range(9)))
"""


def shell(script, **variables):
    return tool("bash", "-ec", script, cwd=ROOT, env=os.environ | variables, timeout=None).stdout


@contextlib.contextmanager
def serving(script, ready, cwd):
    """Runs `script` until the block ends, which starts once it has printed `ready`."""
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(["bash", "-ec", script], cwd=cwd, **options) as process:
        try:
            assert any(ready in line for line in process.stdout)
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.communicate(timeout=PATIENCE)


def do_the_main_job(programs, scratch):
    """With the programs of that directory, from outside the checkout."""
    with serving(f"{programs}/ratezoned", "is ready", scratch):
        check = [programs / "ratectl", "check", "strict", "alice"]
        assert [tool(*check, status=None).returncode for _ in range(6)] == [0] * 5 + [1]
        zones = json.loads(tool(programs / "ratectl", "stats", "--json").stdout)["zones"]
        assert (zones["strict"]["allowed"], zones["strict"]["denied"]) == (5, 1)
        if (programs / "python").exists():
            assert tool(programs / "python", "-c", PYTHON_JOB, cwd=scratch).stdout == "5\n" * 3


def virtualenv(path):
    """Gives its programs. pip comes from ours, since Debian's Python may have no ensurepip."""
    tool(sys.executable, "-m", "venv", "--without-pip", path)
    tool(sys.executable, "-m", "pip", "--python", path / "bin/python", "install", "pip")
    return path / "bin"


def test_cargo_run_serves_the_readmes_checks():
    check, stats = ASK.splitlines()
    with serving(SERVE, "is ready", ROOT):
        # The first builds ratectl.
        assert "strict" in shell(stats)
        answers = shell(f"{check} || true\n" * 6).splitlines()
    assert [answer.split(":")[0] for answer in answers] == ["allow"] * 5 + ["deny"]


def test_the_debian_package(scratch):
    steps, _ = pages.blocks(pages.section("deployment.md", "The Debian package"), "sh")
    build, install, *_ = steps.splitlines()
    shell(build)
    (package,) = TARGET.glob(install.split()[3].removeprefix("./target/"))
    tool("dpkg", "--extract", package, scratch / "root")
    do_the_main_job(scratch / "root/usr/bin", scratch)


def test_pip_install_from_the_checkout_and_from_its_wheel(scratch):
    (steps,) = pages.blocks(pages.section("python.md", "Install"), "sh")
    builder, user = virtualenv(scratch / "builder"), virtualenv(scratch / "user")
    shell(f". {builder}/activate\n{steps}")
    do_the_main_job(builder, scratch)
    tool(builder / "python", "-c", "import ratezone.limits", cwd=scratch)

    wheel = max((TARGET / "wheels").glob("*.whl"), key=lambda it: it.stat().st_mtime)
    tool(user / "pip", "install", "--no-index", wheel, env={"PATH": str(user)})
    wheel.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATEZONE_DIR", str(scratch / "second"))
        (scratch / "elsewhere").mkdir()
        do_the_main_job(user, scratch / "elsewhere")


def test_the_example_service(scratch):
    (steps,) = pages.blocks(pages.section("../examples/service/README.md", "Run it"), "sh")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    # The virtualenv is made for it, as above.
    steps = steps.replace("python3 -m venv target/example && ", "")
    steps = steps.replace("target/example/bin", str(virtualenv(scratch / "venv")))
    with serving(f"{steps.strip()} {port}", "Serving", ROOT):
        ann = {"email": "ann@example.com", "password": "just an example"}
        answer = httpx.post(f"http://127.0.0.1:{port}/login", json=ann, trust_env=False)
    assert "token" in answer.json()


def test_cargo_install_from_git(scratch):
    # In our target directory, cargo would take the working tree's build for that of the commit.
    shell(BY_CARGO, CARGO_INSTALL_ROOT=str(scratch), CARGO_TARGET_DIR=str(scratch / "target"))
    do_the_main_job(scratch / "bin", scratch)


def test_pip_install_from_git(scratch):
    programs = virtualenv(scratch / "venv")
    shell(f". {programs}/activate\n{BY_PIP}")
    do_the_main_job(programs, scratch)

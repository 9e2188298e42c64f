"""Containers without an engine: bubblewrap gives each its own namespaces and a read-only root."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from deployment import tool
from support import BINARIES, PATIENCE, wait_until

IS_ROOT = os.geteuid() == 0
PROGRAMS = "/opt/bin"


def make_volume(path, mode, user, group):
    """A directory with that mode and, if we may give it one, that owner."""
    path.mkdir()
    if IS_ROOT:
        os.chown(path, user, group)
    path.chmod(mode)
    return path


@dataclass
class Container:
    """Under root the ids are real. Otherwise they are a user namespace's names for our own."""

    user: int
    group: int
    shared_group: int
    # Each is a path outside, its path inside, and whether it is read-only.
    mounts: list[tuple[Path, str, bool]]
    environment: dict[str, str] = field(default_factory=dict)

    def _command(self, command):
        words = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--as-pid-1"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/", "--clearenv"]
        for path in filter(Path.exists, map(Path, ["/usr", "/bin", "/lib", "/lib64"])):
            words += ["--ro-bind", path, path]
        programs = [(BINARIES / it, f"{PROGRAMS}/{it}", True) for it in ("ratezoned", "ratectl")]
        for outside, inside, is_read_only in programs + self.mounts:
            words += ["--dir", Path(inside).parent]
            words += ["--ro-bind" if is_read_only else "--bind", outside, inside]
        for name, value in {"PATH": f"{PROGRAMS}:/usr/bin:/bin", **self.environment}.items():
            words += ["--setenv", name, value]
        words += ["--remount-ro", "/"]
        if IS_ROOT:
            words += ["setpriv", "--reuid", self.user, "--regid", self.group]
            words += ["--groups", self.shared_group]
        else:
            words += ["--unshare-user", "--uid", self.user, "--gid", self.group]
        return [str(word) for word in [*words, *command]]

    def run(self, *command, **options):
        return tool("bwrap", *self._command(command), **options)

    @contextlib.contextmanager
    def start(self, *command):
        """Gives the running process. Its `signal(how)` reaches the container's PID 1."""
        with tempfile.TemporaryFile() as info:
            process = subprocess.Popen(
                ["bwrap", "--info-fd", str(info.fileno()), *self._command(command)],
                pass_fds=[info.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
            )

            def report():
                assert process.poll() is None, "bwrap cannot make namespaces here"
                text = os.pread(info.fileno(), 4096, 0).strip()
                return text.endswith(b"}") and json.loads(text)

            pid = wait_until(report, "the container starts")["child-pid"]
        process.signal = lambda how: os.kill(pid, how)
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        process.signal(signal.SIGKILL)
                process.wait(PATIENCE)

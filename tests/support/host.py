"""A host of a test's own, for what uses the default directories."""

import os
import subprocess

from support import BINARIES, PATIENCE

# It makes /run/systemd where systemd does not run, which only root may.
SYSTEMD_ANALYZE = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    *('mount -t tmpfs none /run && exec "$0" "$@"', "systemd-analyze"),
]


def on_a_new_host(script):
    """Runs `script` as user 1234 with an empty /run, /dev/shm and /var/lib, and no RATEZONE_DIR.

    The namespaces keep it away from the default directories of the real host, and end whatever it
    leaves running. `start ARGUMENTS` starts a daemon, and prints its first line.
    """
    outer = (
        "for path in /run /dev/shm /var/lib; do mount -t tmpfs none $path || exit; done; "
        'exec unshare --map-user=1234 --map-group=1234 sh -ec "$0"'
    )
    start = 'unset RATEZONE_DIR; start() { (./ratezoned "$@" &) | head -n 1; }\n'
    namespaces = ["--map-root-user", "--mount", "--pid", "--mount-proc", "--kill-child"]
    result = subprocess.run(
        ["unshare", *namespaces, "sh", "-c", outer, start + script],
        cwd=BINARIES,
        env=os.environ | {"HOME": "/run/home", "XDG_STATE_HOME": "/run/state"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()

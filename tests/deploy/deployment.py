"""The files that ship in daemon/dist, and other people's tools."""

import collections
import re
import subprocess

from support import PATIENCE, ROOT

DIST = ROOT / "daemon/dist"
UNITS = DIST / "systemd"
OWN_ZONE = ROOT / "tests/deploy/own_zone.c"
ZONES = 'zones.slow.rate = "3/year"\n'


def tool(*command, status=0, **options):
    """Runs a command to its end. `status=None` accepts any exit status."""
    options = {"timeout": PATIENCE, "stdin": subprocess.DEVNULL} | options
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def settings(unit):
    """Every value of each setting in a unit file."""
    found = collections.defaultdict(list)
    for name, value in re.findall(r"^(\w+)=(.*)$", (UNITS / unit).read_text(), re.M):
        found[name].append(value)
    return dict(found)

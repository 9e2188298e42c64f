"""What the Python tests share: where things are, real processes, and the vectors."""

import os
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve()
BINARIES = TARGET / "debug"

# Seconds. Only a failing test waits this long.
PATIENCE = 30


def wait_until(condition, what):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.005)
    return value

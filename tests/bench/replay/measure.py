"""Times `ratectl replay` on generated logs of two sizes, and reads its peak memory.

Both sizes have the same clients and the same traffic a second, up to a minute out of order, so the
larger should take ten times as long in the same memory. Sizes alternate, and figures are medians.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tables

ROOT = Path(__file__).resolve().parents[3]
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").resolve() / "release"

START = 1_767_225_600
LINES_A_SECOND = 1000
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0"
PATHS = ["/api/items/{}?page=2", "/api/search?q={}", "/articles/{}", "/static/app-{}.js"]

CONFIG = """
zones.api = { rate = "5/s", capacity = 10, key = "ip" }
zones.pages = { algorithm = "leaky-bucket", rate = "2r/s", burst = 5, key = "ip" }

[[rules]]
prefix = "/api/"
limits = [{ zone = "api", key = "address" }]

[[rules]]
except = { prefix = ["/api/", "/static/"] }
limits = [{ zone = "pages", key = "address" }]
"""


def combined(second: int, address: str, path: str) -> str:
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(second))
    return f'{address} - - [{stamp}] "GET {path} HTTP/1.1" 200 5120 "https://a.test/" "{AGENT}"\n'


def json_line(second: int, address: str, path: str) -> str:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(second))
    return (
        f'{{"time_iso8601":"{stamp}","remote_addr":"{address}","request_method":"GET",'
        f'"request_uri":"{path}","status":200,"http_user_agent":"{AGENT}"}}\n'
    )


FORMATS: dict[str, Callable[[int, str, str], str]] = {
    "combined": combined,
    "combined.gz": combined,
    "json": json_line,
}


def write(log: Path, form: str, lines: int, clients: int) -> None:
    """A few clients send much of the traffic, as on a real site."""
    draw = random.Random(1).random
    with gzip.open(log, "wt", compresslevel=4) if form.endswith(".gz") else log.open("w") as file:
        for line in range(lines):
            client = int(clients * draw() ** 3)
            address = f"10.{client >> 16}.{client >> 8 & 255}.{client & 255}"
            path = PATHS[int(draw() * len(PATHS))].format(int(draw() * 100_000))
            second = START + line // LINES_A_SECOND + int(draw() * 60)
            file.write(FORMATS[form](second, address, path))
    # Or the kernel would be writing it out while the replay is timed.
    with log.open("rb") as written:
        os.fsync(written.fileno())


def measure(config: Path, log: Path, lines: int) -> tuple[float, float, float]:
    """Seconds, processor seconds and peak MiB."""
    started = time.perf_counter()
    command = [str(RELEASE / "ratectl"), "replay", "--json", "--config", str(config), str(log)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        report = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    if report["requests"] != lines or not report["refused"]:
        sys.exit(f"the replay went wrong: {report}")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=500_000, help="in the smaller log")
    parser.add_argument("--clients", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--format", action="append", choices=FORMATS)
    options = parser.parse_args()
    build = "cargo build --quiet --release --locked --package ratezone-daemon --bin ratectl"
    subprocess.run(build.split(), cwd=ROOT, check=True)

    sizes = (options.lines, 10 * options.lines)
    columns = ["Format", "Lines", "A second", "A second of CPU time", "Peak MiB"]
    tables.heading("Replay: millions of lines", *columns, "Time / smaller", "Memory / smaller")
    # A child's peak starts at its parent's, so the logs are written by other processes.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(2) as writers:
        config = Path(scratch, "ratezone.toml")
        config.write_text(CONFIG)
        logs = {lines: Path(scratch, f"{lines}.log") for lines in sizes}
        for form in options.format or FORMATS:
            for job in [writers.submit(write, logs[n], form, n, options.clients) for n in sizes]:
                job.result()
            rounds = [[measure(config, logs[n], n) for n in sizes] for _ in range(options.rounds)]
            small, large = (
                [statistics.median(figure) for figure in zip(*runs, strict=True)]
                for runs in zip(*rounds, strict=True)
            )
            for lines, (wall, cpu, peak) in zip(sizes, (small, large), strict=True):
                speeds = f"{lines / wall / 1e6:.2f}", f"{lines / cpu / 1e6:.2f}"
                growth = f"{wall / small[0]:.1f}", f"{peak / small[2]:.2f}"
                tables.row(form, str(lines), *speeds, f"{peak:.1f}", *growth)


if __name__ == "__main__":
    main()

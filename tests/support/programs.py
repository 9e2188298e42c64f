"""ratezoned and ratectl as real processes."""

import json
import signal
import subprocess
import tempfile
from pathlib import Path

from support import BINARIES, PATIENCE


def run(program, *arguments, status=0, **options):
    """Runs one of our programs to its end. `status=None` accepts any exit status."""
    options = {"text": True, "timeout": PATIENCE} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    words = [word if isinstance(word, bytes) else str(word) for word in arguments]
    result = subprocess.run([BINARIES / program, *words], capture_output=True, **options)
    assert status in (None, result.returncode), result
    return result


class Daemon:
    """A ratezoned in `directory`. `options` go to `subprocess.Popen`."""

    def __init__(self, directory, config_path, arguments, **options):
        self.directory = Path(directory)
        self.socket = self.directory / "ratezone.sock"
        self.config_path = config_path
        self.command = [BINARIES / "ratezoned", "--runtime-dir", directory, *map(str, arguments)]
        if config_path is not None:
            self.command += ["--config", config_path]
        self.options = options
        self.process = None
        self._errors = tempfile.TemporaryFile("a+")  # noqa: SIM115 - lives until close()

    def start(self):
        """Starts it, or starts it again, and returns once it is ready."""
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            **self.options,
        )
        self.output = self.process.stdout.readline()
        assert self.output, f"ratezoned did not start: {self.errors()}"

    @property
    def pid(self):
        return self.process.pid

    def stop(self, how=signal.SIGTERM):
        """Ends it and returns its exit status. `output` then holds all that it printed."""
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        if not self.process.stdout.closed:
            with self.process.stdout as rest:
                self.output += rest.read()
        return self.process.returncode

    def close(self):
        """Stops it for good, and fails if it ever panicked."""
        with self._errors:
            if self.process is not None:
                self.stop()
            assert "panicked" not in self.errors(), self.errors()

    def errors(self):
        """Its standard error so far."""
        self._errors.seek(0)
        return self._errors.read()

    def ratectl(self, *arguments, **options):
        return run("ratectl", "--runtime-dir", self.directory, *arguments, **options)

    def set_time(self, seconds):
        """Moves the clock of a daemon that was started with --manual-clock."""
        self.ratectl("set-time", seconds)

    def stats(self):
        """Each zone's statistics, by its name."""
        return json.loads(self.ratectl("stats", "--json").stdout)["zones"]

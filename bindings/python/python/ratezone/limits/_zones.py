"""The storage's zones: their names and settings, and finding or making each on first use."""

from contextlib import suppress
from os.path import abspath
from urllib.parse import parse_qsl, unquote, urlsplit

from limits.errors import ConfigurationError

import ratezone
from ratezone import Limiter, Zone
from ratezone._native import connect_now

MAX_COUNT = 10**15
"""The largest count of a rate."""

FIXED_WINDOW = "limits.fixed-window"
SLIDING_WINDOW_COUNTER = "limits.sliding-window-counter"

# Every key of a sliding log has room for the zone's largest limit, so limits are sorted by size.
_SHORTEST_LOG, _LONGEST_LOG = 8, 16384
_LOG_LIMITS = [
    1 << bits for bits in range(_SHORTEST_LOG.bit_length() - 1, _LONGEST_LOG.bit_length())
]
_LOGS = {f"limits.moving-window.{limit}": limit for limit in _LOG_LIMITS}
_LOGS["limits.moving-window.large"] = MAX_COUNT
_LOG_NAMES = list(_LOGS)

# Each call brings its own rate. Keys may hold raw tokens, so only their digests are stored.
_COMMON = {"rate": "1/s", "key": "secret"}
_COUNTER = {**_COMMON, "algorithm": "fixed-window", "aligned": False}
_SETTINGS: dict[str, dict[str, object]] = {
    FIXED_WINDOW: _COUNTER,
    SLIDING_WINDOW_COUNTER: _COUNTER,
    **{name: {**_COMMON, "algorithm": "sliding-log", "max_limit": n} for name, n in _LOGS.items()},
}


def moving_window(limit: int) -> str:
    """The name of the smallest log that has room for `limit`."""
    index = ((limit - 1) // _SHORTEST_LOG).bit_length()
    return _LOG_NAMES[min(index, len(_LOG_NAMES) - 1)]


class Zones:
    """The zones of one storage URI. Threads that race to open one all get the same usage."""

    def __init__(self, uri: str | None, size: object) -> None:
        parts = urlsplit(uri or "")
        if parts.netloc:
            raise ConfigurationError(
                f"{uri} names a host; write {parts.scheme}:// or {parts.scheme}:///a/directory"
            )
        query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self._size = query.pop("size", size)
        if query or parts.fragment:
            raise ConfigurationError(f"{uri} has an unknown option; the only one is ?size=64MiB")
        self._directory = abspath(unquote(parts.path)) if parts.path.strip("/") else None
        self._limiter: Limiter | None = None
        self.opened: dict[str, Zone] = {}

    def open(self, name: str) -> Zone:
        """The zone called `name`, made if the directory lacks it or the URI gives its size."""
        zone = self.opened.get(name)
        if zone is None:
            if self._find(name) is None:
                self._make(name)
            elif self._size is not None:
                self._resize(name)
            zone = self.opened[name] = self._checked(self._connect(), name)
        return zone

    def forget(self) -> None:
        """Starts afresh, once a zone has gone. The limiter goes too, since it keeps its zones."""
        self._limiter = None
        self.opened.clear()

    def existing(self) -> list[Zone]:
        """Those that any process has made so far."""
        try:
            self._connect()
        except ratezone.NoDaemonError:
            return []
        return [zone for zone in map(self._find, _SETTINGS) if zone is not None]

    def _connect(self) -> Limiter:
        limiter = self._limiter
        if limiter is None:
            # The storage works with no daemon, so RATEZONE_WAIT is not for it.
            limiter = self._limiter = connect_now(self._directory)
        return limiter

    def _find(self, name: str) -> Zone | None:
        with suppress(ratezone.NoDaemonError, ratezone.UnknownZoneError):
            return self._connect().zone(name)
        return None

    def _make(self, name: str) -> None:
        config = {"zones": {name: {**_SETTINGS[name], "size": self._size}}}
        try:
            ratezone.embedded(config, self._directory).close()
        except ratezone.PermissionDeniedError as error:
            raise ratezone.PermissionDeniedError(
                f"cannot make zone {name!r}: {error}; or define it in the daemon's configuration"
            ) from None

    def _resize(self, name: str) -> None:
        """Leaves the zone as it is if it is the daemon's, or not this process's to change."""
        if self._connect().transport != "socket":
            with suppress(ratezone.PermissionDeniedError):
                self._make(name)

    @staticmethod
    def _checked(limiter: Limiter, name: str) -> Zone:
        found, needed = limiter.stats(name)[name]["algorithm"], _SETTINGS[name]["algorithm"]
        if found != needed:
            raise ratezone.ConfigError(f'zone "{name}" is a {found}; set algorithm = "{needed}"')
        return limiter.zone(name)

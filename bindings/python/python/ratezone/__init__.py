"""One exact set of rate limits for every process on a host.

    limiter = ratezone.connect()
    api = limiter.zone("api")
    if not api.allow("user:42"):
        ...

A refusal is a `Decision`. An `Error` is the caller's mistake, or a failure to connect.
"""

from ratezone import _methods, _pickling  # noqa: F401 - the native module must find it loaded
from ratezone._errors import (
    ClosedError,
    ConfigError,
    Error,
    InvalidArgumentError,
    InvalidKeyError,
    NoDaemonError,
    PermissionDeniedError,
    RateLimitedError,
    UnknownZoneError,
)
from ratezone._native import VERSION, Decision, Limiter, Zone, connect, embedded
from ratezone._types import Arguments, Color, Config, Key, Outcome, Reason, Request, ZoneStats

__all__ = [
    "Arguments",
    "ClosedError",
    "Color",
    "Config",
    "ConfigError",
    "Decision",
    "Error",
    "InvalidArgumentError",
    "InvalidKeyError",
    "Key",
    "Limiter",
    "NoDaemonError",
    "Outcome",
    "PermissionDeniedError",
    "RateLimitedError",
    "Reason",
    "Request",
    "UnknownZoneError",
    "Zone",
    "ZoneStats",
    "connect",
    "embedded",
]

__version__ = VERSION

_methods.attach()

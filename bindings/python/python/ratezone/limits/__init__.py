"""A storage for the `limits` package, and so for Flask-Limiter and slowapi.

Importing this module registers `ratezone://` and `async+ratezone://`. The URI's path, if it has
one, is the runtime directory.
"""

from importlib.util import find_spec

if find_spec("limits") is None:
    raise ModuleNotFoundError(
        "ratezone.limits needs the limits package; run: pip install 'ratezone[limits]'",
        name="limits",
    )

from ratezone.limits._storage import AsyncRatezoneStorage, RatezoneStorage

__all__ = ["AsyncRatezoneStorage", "RatezoneStorage"]

"""Private zones on a manual clock, for testing limits without waiting for them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ratezone import _native
from ratezone._native import Zone

__all__ = ["Sandbox"]


class Sandbox(_native.Sandbox):
    """The real engine, on zones that only this process and its forked children see.

    `config` is a path or a dict, as for `ratezone.embedded`. The clock starts at the Unix time
    `start`, by default midnight UTC on 1 January 2026. It stands still unless it is moved here, or
    by a `wait`, which moves it and does not sleep.
    """

    def zone(self, name: str) -> Zone:
        """The zone called `name`."""
        return self.limiter.zone(name)

    @contextmanager
    def degraded(self) -> Iterator[None]:
        """Has every call in a `with` block answered by its zone's `on_error`."""
        self.set_degraded(True)
        try:
            yield
        finally:
            self.set_degraded(False)

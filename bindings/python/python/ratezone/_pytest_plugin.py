"""The fixture that pytest finds through the package's entry point."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import pytest

from ratezone._types import Config
from ratezone.testing import Sandbox


@pytest.fixture
def ratezone_sandbox() -> Iterator[Callable[..., Sandbox]]:
    """`ratezone_sandbox(config, start=None)` gives private zones on a manual clock.

    Their limiter is closed when the test ends, so that no other test can use it by mistake.
    """
    with ExitStack() as limiters:

        def make(config: Config, *, start: float | None = None) -> Sandbox:
            sandbox = Sandbox(config, start=start)
            limiters.enter_context(sandbox.limiter)
            return sandbox

        yield make

"""Fixtures for the tests of the socket and the commands."""

import pytest


@pytest.fixture
def frozen(daemon):
    """Like `daemon`, with a clock that stands still."""
    return lambda config=None, **options: daemon(config, "--manual-clock", 1767225600, **options)

"""Fixtures for the C tests."""

import functools

import pytest

from c_programs import HERE, compile_c


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """`program(name)` is the path of tests/c/NAME.c, compiled."""
    directory = tmp_path_factory.mktemp("c")
    return functools.cache(lambda name: compile_c(HERE / f"{name}.c", directory / name))

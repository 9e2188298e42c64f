"""Gives the native classes their methods that are written in Python.

A subclass would do, but the interpreter takes its short path into a native method only for an
instance of the very class that defines it.
"""

from ratezone import _async, _decorator, _waiting
from ratezone._native import Limiter, Zone

_METHODS = {
    Zone: (
        _async.allow_async,
        _async.check_async,
        _async.peek_async,
        _async.charge_async,
        _async.refund_async,
        _async.reset_async,
        _waiting.wait,
        _waiting.wait_async,
        _decorator.limit,
    ),
    Limiter: (_async.zone_async, _async.check_all_async, _async.check_many_async),
}


def attach() -> None:
    for owner, methods in _METHODS.items():
        for method in methods:
            method.__qualname__ = f"{owner.__name__}.{method.__name__}"
            setattr(owner, method.__name__, method)

"""A program ends cleanly while its daemon threads are inside the module."""

import sys
from collections import UserDict
from datetime import timedelta
from ipaddress import ip_address, ip_interface

import pytest

import ratezone
from python_support import python, zones


def test_addresses_and_errors_run_no_bytecode_inside_the_module(ratezone_sandbox):
    api, entered, errors = ratezone_sandbox(zones(api="9/s")).zone("api"), [], []
    keys = [ip_address("192.0.2.1"), ip_address("2001:db8::1"), ip_interface("::1/64"), "", 1.5]
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
    try:
        for key in keys:
            try:
                api.check(key, max_delay=timedelta(0))
            except (ratezone.Error, TypeError) as error:
                errors.append(type(error))
    finally:
        sys.setprofile(None)
    assert (entered, errors) == ([], [ratezone.InvalidKeyError, TypeError])


def test_any_mapping_is_a_configuration(ratezone_sandbox):
    assert ratezone_sandbox(UserDict(zones(api=UserDict(rate="1/s")))).zone("api").allow("ann")


@pytest.mark.parametrize(
    "call",
    [
        "limiter.check_all(spin() for _ in 'a')",
        "limiter.check_many(Endless())",
        "api.check('ann', Endless())",
        "api.check('ann', max_delay=Endless())",
        "ratezone.connect(Endless())",
        "ratezone.embedded(Endless())",
        "ratezone.embedded(type('Settings', (UserDict,), {'items': spin})())",
    ],
)
def test_the_program_ends_cleanly_while_the_module_runs_a_threads_own_code(call):
    program = f"""if True:
        import ratezone, sys, threading, time
        from collections import UserDict
        limiter = ratezone.embedded({zones(api="1/s")})
        api, inside = limiter.zone("api"), threading.Event()

        def spin(*_):
            inside.set()
            while True:
                pass

        class Endless:
            __iter__ = __index__ = __float__ = __fspath__ = spin

        class Lingering:
            # Gives the thread its turn once the interpreter has begun to end.
            def __del__(self, sleep=time.sleep):
                sleep(0.05)

        sys.modules["lingering"] = Lingering()
        threading.Thread(target=lambda: {call}, daemon=True).start()
        print(inside.wait(30))
    """
    assert python("-c", program) == "True\n"

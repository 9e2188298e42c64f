"""racer.py DIRECTORY TRANSPORT ZONE KEY CALLS, which does what tests/c/racer.c does."""

import sys

import ratezone

directory, transport, name, key, calls = sys.argv[1:]
zone = ratezone.connect(directory, transport).zone(name)
print("ready", flush=True)
sys.stdin.readline()
decisions = [zone.check(key) for _ in range(int(calls))]
assert not any(decision.degraded for decision in decisions)
print(sum(map(bool, decisions)))

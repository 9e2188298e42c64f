"""A long-lived worker: `worker.py DIRECTORY TRANSPORT`. It answers each line of JSON with one."""

import collections
import functools
import json
import select
import sys

import ratezone

REFUND = 10


def answer(value):
    print(json.dumps(value), flush=True)


def call(zone, op, key, options):
    key = tuple(key) if isinstance(key, list) else key
    return getattr(zone, op)(key, **options).as_dict()


def sweep(zone, op, count):
    """Makes the call on the keys 0 to `count`, and counts each reason."""
    return collections.Counter(getattr(zone, op)(key).reason for key in range(count))


def load(zone, count):
    """Checks the keys 0 to `count` until the next line comes, and gives each one's net usage.

    A refused key gets a refund, so that there is always something to write.
    """
    used, degraded = [0] * count, 0
    answer("loading")
    while not select.select([sys.stdin], [], [], 0)[0]:
        for key in range(count):
            decision, change = zone.check(key), 1
            if not decision:
                decision, change = zone.refund(key, REFUND), -REFUND
            used[key] += change
            degraded += decision.degraded
    sys.stdin.readline()
    return {"used": used, "degraded": degraded}


def main():
    answer("connecting")
    limiter = ratezone.connect(sys.argv[1], transport=sys.argv[2])
    zone_called = functools.cache(limiter.zone)
    answer("connected")
    for line in iter(sys.stdin.readline, ""):
        task, name, *arguments = json.loads(line)
        try:
            run = {"call": call, "sweep": sweep, "load": load}[task]
            answer(run(zone_called(name), *arguments))
        except ratezone.Error as error:
            answer({"error": error.kind})


if __name__ == "__main__":
    main()

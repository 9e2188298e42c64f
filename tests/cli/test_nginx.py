"""The leaky bucket against a real nginx's limit_req."""

import json
import random
from collections import Counter

import pytest

import nginx


@pytest.fixture
def replay(ratectl, scratch):
    """Gives ratezone's verdicts in nginx's words, with delays in its whole milliseconds."""

    def verdicts(rate, options, requests, size="1m"):
        settings = [word if "=" in word else f"{word}=true" for word in options.split()]
        zone = ['algorithm="leaky-bucket"', f'rate="{rate}"', f'size="{size}"', *settings]
        config = scratch / "zones.toml"
        config.write_text("\n".join(["[zones.tested]", *zone]))
        trace = "".join(
            json.dumps({"t": (nginx.START * 1000 + time) / 1000, "zone": "tested", "key": key})
            + "\n"
            for time, key in requests
        )
        lines = ratectl("replay", "--config", config, "--each", "-", input=trace).stdout
        words = {"allow": "PASSED", "delay": "DELAYED", "deny": "REJECTED"}
        decisions = map(json.loads, lines.splitlines())
        return [(words[one["outcome"]], round(one["delay"] * 1e9) // 10**6) for one in decisions]

    return verdicts


@pytest.fixture
def both(scratch, replay):
    """Gives nginx's verdicts and ratezone's."""

    def verdicts(rate, options, requests):
        with nginx.running(scratch, rate, options) as server:
            return server.verdicts(requests), replay(rate, options, requests)

    return verdicts


def traffic(interval, step):
    """400 requests on three keys, in bursts and lulls, at multiples of `step` milliseconds."""
    chance, time, requests = random.Random(interval), 0, []
    for _ in range(400):
        longest = chance.choices([0, interval / 2, interval * 15], weights=[40, 58, 2])[0]
        time += step * round(chance.uniform(0, longest) / step)
        requests.append((time, chance.choice("aabc")))
    return requests


# At these rates and steps nginx's drain is a whole number of its units, so it rounds nothing.
@pytest.mark.parametrize(
    ("rate", "interval", "step", "options"),
    [
        ("10r/s", 100, 1, ""),
        ("2r/s", 500, 1, "burst=5 nodelay"),
        ("30r/m", 2000, 2, "burst=3 nodelay"),
        ("20r/s", 50, 1, "burst=6"),
        ("10r/s", 100, 1, "burst=4 delay=2"),
        ("37r/s", 27, 1, "burst=12 delay=8"),
        ("900r/m", 67, 1, "burst=5 delay=1"),
        ("200r/s", 5, 1, "burst=10"),
        ("25r/s", 40, 1, "burst=3 delay=9"),
    ],
)
def test_the_same_times_get_the_same_verdicts_and_delays(both, rate, interval, step, options):
    theirs, ours = both(rate, options, traffic(interval, step))
    # nginx logs a delay of under a millisecond as a pass.
    assert [("PASSED", 0) if one == ("DELAYED", 0) else one for one in ours] == theirs

    seen = Counter(status for status, _ in theirs)
    never_delays = options in ("", "burst=3 delay=9") or "nodelay" in options
    assert len(seen) == (2 if never_delays else 3)
    assert min(seen.values()) >= 10, "the traffic no longer exercises every verdict"


@pytest.mark.parametrize(
    ("rate", "exact", "rounded"),
    [("1r/m", 60_000, 62_500), ("5r/m", 12_000, 12_049), ("100r/m", 600, 601)],
)
def test_nginx_rounds_a_rate_per_minute_down_and_ratezone_does_not(both, rate, exact, rounded):
    times = sorted({0, exact - 1, exact, rounded - 1, rounded})
    passed = [
        [time for time, (status, _) in zip(times, verdicts, strict=True) if status == "PASSED"]
        for verdicts in both(rate, "", [(time, "k") for time in times])
    ]
    assert passed == [[0, rounded], [0, exact]]


def test_nginx_rounds_a_delay_down_to_a_millisecond_and_ratezone_does_not(both):
    theirs, ours = both("2000r/s", "burst=2", [(0, "k")] * 3)
    assert theirs == [("PASSED", 0), ("PASSED", 0), ("DELAYED", 1)]
    assert ours == [("PASSED", 0), ("DELAYED", 0), ("DELAYED", 1)]


def test_a_mebibyte_holds_16000_keys_where_nginx_holds_under_8200(scratch, replay):
    keys = [f"key{number}" for number in range(16_000)]
    with nginx.running(scratch, "1r/m", "") as server:
        assert all(map(server.passes, keys))
        # It forgets the oldest first, and only a key that it forgot passes again.
        held = next(count for count, key in enumerate(reversed(keys)) if server.passes(key))
    print(f"nginx holds {held} keys in 1 MiB")
    assert 8000 < held < 8200
    ours = replay("1r/m", "", [(0, key) for key in keys * 2])
    assert ours == [("PASSED", 0)] * len(keys) + [("REJECTED", 0)] * len(keys)


def test_a_flood_frees_an_offender_from_nginx_and_not_from_ratezone(scratch, replay):
    # 64 KiB holds under 1,400 keys in either, so this is over 20 times what fits.
    flood = [f"key{number}" for number in range(28_000)]
    keys = ["offender", "offender", *flood, "offender"]
    with nginx.running(scratch, "1r/m", "", size="64k") as server:
        theirs = [server.passes(key) for key in keys]
    ours = [one[0] == "PASSED" for one in replay("1r/m", "", [(0, k) for k in keys], size="64k")]
    assert theirs == [True, False, *[True] * len(flood), True]
    assert ours == [True, False, *[True] * len(flood), False]

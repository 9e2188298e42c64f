"""A mapped worker that can no longer open anything in the runtime directory."""

from operations_support import reload
from support import wait_until

ZONE = 'zones.api = {{ rate = "{rate}", size = "{size}" }}\n'
NEW_ZONE = 'zones.extra = { rate = "1/s", size = "32k" }\n'


def confine(server, attach, scratch):
    """The worker knows the directory by a link, which then goes, as a path does under chroot."""
    link = scratch / "link"
    link.symlink_to(server.directory)
    worker = attach(link, "shared")
    assert worker.check("api", "warm")["reason"] == "within_limit"
    link.unlink()
    return worker, link


def test_a_new_zone_does_not_keep_it_from_following_its_own_limit(daemon, attach, scratch):
    server = daemon(ZONE.format(rate="100/year", size="32k"))
    worker, _ = confine(server, attach, scratch)
    reload(server, ZONE.format(rate="3/year", size="32k") + NEW_ZONE)
    reasons = [worker.check("api", "ann")["reason"] for _ in range(5)]
    assert reasons == ["within_limit"] * 3 + ["over_limit"] * 2


def test_a_table_out_of_reach_degrades_only_until_it_is_in_reach(daemon, attach, scratch):
    server = daemon(ZONE.format(rate="100/year", size="32k"))
    worker, link = confine(server, attach, scratch)
    reload(server, ZONE.format(rate="100/year", size="64k"))
    assert worker.check("api", "warm")["reason"] == "degraded"
    assert server.stats()["api"]["degraded"] == 1
    link.symlink_to(server.directory)
    wait_until(
        lambda: worker.check("api", "probe")["reason"] == "within_limit", "it maps the table"
    )
    assert worker.check("api", "warm")["remaining"] == 98


def test_a_table_out_of_reach_is_decided_on_the_socket(daemon, attach, scratch):
    server = daemon(ZONE.format(rate="100/year", size="32k"))
    worker, link = confine(server, attach, scratch)
    link.mkdir()
    (link / "ratezone.sock").symlink_to(server.socket)
    reload(server, ZONE.format(rate="100/year", size="64k"))
    assert worker.check("api", "warm")["remaining"] == 98

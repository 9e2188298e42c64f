"""The pod of the Kubernetes manifest, acted out in namespaces."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from containers import Container, make_volume
from deployment import DIST, ZONES
from support import PATIENCE, ROOT, wait_until

DOCKERFILE = (DIST / "container/Dockerfile").read_text()
ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1])
CONFIG_MAP, DEPLOYMENT = yaml.safe_load_all((DIST / "container/kubernetes.yaml").read_text())
SPEC = DEPLOYMENT["spec"]["template"]["spec"]
(SIDECAR,), (APPLICATION,) = SPEC["initContainers"], SPEC["containers"]
GROUP = SPEC["securityContext"]["fsGroup"]


class Pod:
    """Does the kubelet's part."""

    def __init__(self, memory, disk):
        self.volumes = {}
        for volume in SPEC["volumes"]:
            is_memory = volume.get("emptyDir", {}).get("medium") == "Memory"
            path = (memory if is_memory else disk) / volume["name"]
            self.volumes[volume["name"]] = make_volume(path, 0o2777, 0, GROUP)
        self.versions = itertools.count()
        ((name, text),) = CONFIG_MAP["data"].items()
        self.config = self.volumes["ratezone-config"] / name
        self.update_config(text)
        self.config.symlink_to(f"..data/{name}")
        self.sidecar, self.application = map(self.container, (SIDECAR, APPLICATION))

    def container(self, spec):
        security = spec["securityContext"]
        assert security["readOnlyRootFilesystem"] and security["runAsUser"] != 0
        mounts = [
            (self.volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False))
            for mount in spec["volumeMounts"]
        ]
        environment = {it["name"]: it["value"] for it in spec.get("env", [])}
        return Container(security["runAsUser"], security["runAsGroup"], GROUP, mounts, environment)

    def update_config(self, text):
        """A new directory takes over by the rename of a link, and then the old one goes."""
        data, draft = (self.config.with_name(name) for name in ("..data", "..data_tmp"))
        old = data.resolve()
        new = make_volume(data.with_name(f"..{next(self.versions)}"), 0o2755, 0, GROUP)
        (new / self.config.name).write_text(text)
        (new / self.config.name).chmod(0o644)
        draft.symlink_to(new.name)
        draft.rename(data)
        if old != data:
            shutil.rmtree(old)

    def passes(self, probe):
        return self.sidecar.run(*SIDECAR[probe]["exec"]["command"], status=None).returncode == 0

    def is_well(self):
        return self.sidecar.run("ratectl", "health", status=None).returncode == 0

    @contextlib.contextmanager
    def start_sidecar(self):
        with self.sidecar.start(*ENTRYPOINT, *SIDECAR["args"]) as process:
            wait_until(lambda: self.passes("startupProbe"), "the sidecar has started")
            yield process

    def left(self, *options):
        """What the application finds that key "k" of zone "slow" has left."""
        answer = self.application.run("ratectl", "peek", "slow", "k", "--json", *options)
        return json.loads(answer.stdout)["remaining"]


@pytest.fixture
def pod(scratch):
    with tempfile.TemporaryDirectory(prefix="rz-", dir="/dev/shm") as memory:
        yield Pod(Path(memory), scratch.resolve())


def test_containers_that_race_by_both_transports_share_one_limit(pod):
    def check(transport):
        words = ["ratectl", "check", "exports", "k", f"--transport={transport}"]
        return pod.application.run(*words, status=None).returncode

    with pod.start_sidecar(), ThreadPoolExecutor(4) as workers:
        assert sorted(workers.map(check, 6 * ["shared", "socket"])) == 5 * [0] + 7 * [1]


def test_an_application_that_starts_first_waits_for_the_sidecar(pod):
    script = "echo started; exec ratectl check api k"
    with pod.application.start("sh", "-c", script) as application:
        assert application.stdout.readline() == "started\n"
        assert not pod.passes("startupProbe")
        with pod.start_sidecar():
            assert application.wait(PATIENCE) == 0


def test_each_update_of_the_config_map_is_taken_up_with_usage_kept(pod):
    pod.update_config(ZONES)
    with pod.start_sidecar():
        pod.application.run("ratectl", "check", "slow", "k")
        pod.update_config('zones.slow.rate = "10/year"')
        wait_until(lambda: pod.left() == 9, "the first update applies")
        pod.update_config('zones.slow = { rate = "20/year", size = "1MiB" }')
        wait_until(lambda: pod.left() == 19, "the second update applies")


def test_a_bad_config_map_is_reported_and_does_not_get_the_sidecar_killed(pod):
    pod.update_config(ZONES)
    with pod.start_sidecar():
        pod.update_config('zones.slow.rat = "10/year"')
        wait_until(lambda: not pod.is_well(), "the update is refused")
        assert '"rat"' in pod.sidecar.run("ratectl", "health", status=1).stdout
        assert pod.passes("livenessProbe") and pod.left() == 3
        pod.update_config(ZONES)
        wait_until(pod.is_well, "it is healthy again")


def test_a_damaged_snapshot_does_not_hold_the_application_back(pod):
    pod.update_config(ZONES)
    with pod.start_sidecar() as sidecar:
        sidecar.signal(signal.SIGTERM)
        assert sidecar.wait(PATIENCE) == 0
    (snapshot,) = (path for it in pod.volumes.values() for path in it.rglob("*.snapshot"))
    snapshot.write_bytes(b"garbage")
    with pod.start_sidecar():
        assert not pod.is_well()


def test_a_hung_sidecar_fails_its_probe_and_its_restart_loses_nothing(pod):
    pod.update_config(ZONES)
    with pod.start_sidecar() as sidecar:
        pod.application.run("ratectl", "check", "slow", "k")
        sidecar.signal(signal.SIGSTOP)
        assert not pod.passes("livenessProbe")
    pod.application.run("ratectl", "check", "slow", "k")
    with pod.start_sidecar():
        assert pod.left("--transport=socket") == 1


def test_usage_outlives_the_memory_volume_as_in_a_reboot_of_the_node(pod):
    pod.update_config(ZONES)
    with pod.start_sidecar() as sidecar:
        pod.application.run("ratectl", "check", "slow", "k")
        sidecar.signal(signal.SIGTERM)
        assert sidecar.wait(PATIENCE) == 0
    for path in pod.volumes["ratezone-run"].iterdir():
        path.unlink()
    with pod.start_sidecar():
        assert pod.left() == 2


def test_the_image_and_the_manifest_agree():
    security = SIDECAR["securityContext"]
    assert f"\nUSER {security['runAsUser']}:{security['runAsGroup']}\n" in DOCKERFILE
    assert f" -t {SIDECAR['image']} " in DOCKERFILE
    sources = re.findall(r"^COPY (?!--from)(\S+)", DOCKERFILE, re.M)
    assert sources and all((ROOT / source).exists() for source in sources)

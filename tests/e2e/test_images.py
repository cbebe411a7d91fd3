"""Images on their way to a real cluster's nodes, under a root agent and a rootless one."""

import os

import pytest

from tests.support.cluster import REFERENCE_SLURM_CONF, wait_until
from tests.support.images import PASSWORD, Throttle


def test_a_refused_login_fails_the_job_alone_and_a_good_one_is_shown_nowhere(cluster, private_registry):
    image = f"--container-image={private_registry.image}"
    refused = cluster.run("srun", image, "true", check=False, env={"HOME": str(cluster.work)})
    assert refused.returncode
    assert f"{private_registry.address} refused" in refused.stderr
    assert "drain" not in cluster.out("sinfo", "-h", "-o", "%T")
    login = {"REGISTRY_AUTH_FILE": private_registry.auth_file(cluster.work / "auth.json")}
    assert cluster.out("srun", image, "cat", "/etc/greeting", env=login) == "hello from the image"
    assert PASSWORD not in cluster.daemon_logs()


def test_a_job_goes_to_the_node_that_has_its_image(cluster, registry):
    image = f"--container-image={registry.push('placed:1')}"
    last = cluster.nodes[-1]
    cluster.run("srun", "-w", last, image, "true")
    assert cluster.out("srun", image, "sh", "-c", "echo $SLURMD_NODENAME") == last


@pytest.mark.parametrize("agent", ["root", "rootless"])
def test_a_pull_outlives_the_agent_and_goes_with_the_cluster(make_cluster, registry, request, agent):
    user = request.getfixturevalue("other_user") if agent == "root" or os.geteuid() == 0 else None
    cluster = make_cluster(slurm_conf=REFERENCE_SLURM_CONF, user=user if agent == "rootless" else None)
    registry.push(f"{agent}:1")
    with Throttle(registry, allowance=300_000) as slow:
        script = cluster.script("#!/bin/sh\ncat /etc/greeting")
        job = cluster.submit(f"--container-image={slow.address}#{agent}:1", script, user=user)
        wait_until(lambda: "downloading" in cluster.out("stoker", "status", user=user), "the download to show")
        cluster.kill_agent()
        cluster.up()
        slow.opened.set()
        assert cluster.finish(job) == "COMPLETED"
    assert cluster.log(job) == "hello from the image\n"
    assert registry.downloads(agent) == 2
    cluster.down()
    assert not list(cluster.root.glob("nodes/*/images"))


def test_a_retained_job_keeps_its_image_past_the_budget_and_a_restart(make_cluster, images):
    cluster = make_cluster(config='[containers]\ncache = "1M"\n')
    job = cluster.submit(f"--container-image={images.squashfs}", cluster.script("#!/bin/sh\nexit 1"))
    assert cluster.finish(job) == "FAILED"
    cluster.kill_agent()
    cluster.up()
    cluster.run("srun", f"--container-image={images.oci_archive}", "true")

    def unpacked():
        return list(cluster.root.glob("nodes/*/images/users/*/*"))

    wait_until(lambda: len(unpacked()) == 1, "the idle image to go")
    assert cluster.out("stoker", "shell", job, "--", "cat", "/etc/greeting") == "hello from the image"
    cluster.run("stoker", "release", job)
    wait_until(lambda: not unpacked(), "the released image to go")

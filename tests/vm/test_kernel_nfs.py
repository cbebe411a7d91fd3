"""The kernel's NFS client, against the kernel's server."""

import pwd
from pathlib import Path

import pytest

from tests.support.cluster import STOKER, wait_until
from tests.support.containers import image_option
from tests.support.volumes import left_behind


@pytest.mark.parametrize(("name", "kind", "in_container"), [("v3", "nfs", False), ("v4", "nfs4", True)])
def test_a_named_export_is_mounted_by_the_kernel_for_the_job_alone(
    cluster, export, other_user, images, name, kind, in_container
):
    file = f"{name}-{in_container}"
    script = f"grep ' /data ' /proc/mounts; echo written > /data/{file}; cat /data/private 2>&1 || true"
    options = [f"--volume={name}:/data", *[image_option(images.folder)] * in_container]
    mount, refusal = cluster.out("srun", *options, "sh", "-c", script, user=other_user).splitlines()
    assert mount.split()[2] == kind and {"nosuid", "nodev"} <= set(mount.split()[3].split(","))
    assert "Permission denied" in refusal
    assert ((export / file).read_text(), (export / file).owner()) == ("written\n", other_user)
    assert str(export) not in Path("/proc/mounts").read_text()
    wait_until(lambda: not left_behind(cluster), "the export to be unmounted")


def test_a_job_outwaits_a_restart_of_the_server(cluster, export, other_user):
    script = (
        "exec 3> /data/log; echo one >&3; sync /data/log; until [ -e go ]; do sleep 0.2; done; touch gone; echo two >&3"
    )
    job = cluster.submit("--volume=v4:/data", "--wrap", script, user=other_user)
    wait_until(lambda: (export / "log").exists() and (export / "log").read_text(), "the first line")
    cluster.run("systemctl", "stop", "nfs-server")
    try:
        (cluster.work / "go").touch()
        wait_until((cluster.work / "gone").exists, "the second write")
    finally:
        cluster.run("systemctl", "start", "nfs-server")
    assert cluster.finish(job) == "COMPLETED", cluster.log(job)
    assert (export / "log").read_text() == "one\ntwo\n"


def test_a_job_runs_in_a_home_that_is_closed_to_root(cluster, export, other_user):
    (mounted := cluster.work / "homes").mkdir()
    cluster.run("mount", "-t", "nfs", f"127.0.0.1:{export}", mounted)
    try:
        home = mounted / other_user
        cluster.run("mkdir", "-m", "700", home, user=other_user)
        with pytest.raises(PermissionError):
            list(home.iterdir())
        submit = "echo '#!/bin/sh\nsrun -o step.out pwd; cat step.out' > job.sh; sbatch --parsable -o logs/out job.sh"
        job = cluster.sh(f"cd {home}; {submit}", user=other_user).stdout.strip()
        assert cluster.finish(job) == "COMPLETED"
        assert cluster.out(STOKER, "logs", job) == str(home)
        assert (export / other_user / "logs" / "out").stat().st_uid == pwd.getpwnam(other_user).pw_uid
    finally:
        cluster.run("umount", "--lazy", mounted)

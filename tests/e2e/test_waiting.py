"""What the commands say while a job waits for its image, and until its writes have reached their store."""

import json
import signal

import pytest

from stoker.text import encode
from tests.support.cluster import STOKER, wait_until
from tests.support.containers import ONE_NODE, image_option
from tests.support.images import Throttle, layer
from tests.support.terminal import Terminal

ERASE = "\r\x1b[K"


@pytest.fixture
def slow_image(registry, request):
    """The option for an image that no node has, and the event that lets its download finish."""
    name = f"{request.node.name}:1"
    registry.push(name, layer(("name", encode(name))))
    with Throttle(registry, allowance=300_000) as slow:
        yield image_option(f"{slow.address}#{name}"), slow.opened


def test_srun_shows_a_pull_and_erases_it(cluster, slow_image):
    option, opened = slow_image
    with Terminal(cluster, "srun", "-w", "node2", "--pty", option, "sh", "-c", "read a; echo got-$a") as terminal:
        terminal.expect("srun: downloading")
        assert "% of " in wait_until(lambda: cluster.out(STOKER, "status").partition("downloading")[2])
        opened.set()
        wait_until(lambda: terminal.modes() != terminal.initial_modes, "the terminal to be raw")
        terminal.type("this\n")
        assert terminal.exit_status() == 0
        assert terminal.screen.rpartition(ERASE)[2].split() == ["this", "got-this"]


def test_ctrl_c_ends_the_wait_for_an_image(cluster, slow_image):
    with Terminal(cluster, "srun", "-w", "node1", "--pty", slow_image[0], "true") as terminal:
        terminal.expect("srun: ")
        job = cluster.out("squeue", "-h", "-o", "%i")
        terminal.type("\x03")
        assert terminal.exit_status() != 0
    assert cluster.finish(job) == "CANCELLED"


def test_a_variable_chooses_the_container_for_a_job_and_not_again_for_its_steps(cluster, images):
    image_option(images.folder)
    (cluster.work / "data").mkdir()
    commands = "echo mine >/srv/a; srun cp /srv/a /data"
    environ = {"PYXIS_CONTAINER_IMAGE": str(images.folder)}
    job = cluster.submit("--container-mounts=./data:/data:rw", "--wrap", commands, env=environ)
    assert (cluster.finish(job), cluster.read("data/a")) == ("COMPLETED", "mine\n")
    record = cluster.out("scontrol", "show", "job", job).split()
    assert {f"Container={images.folder}", f"ContainerMounts={cluster.work}/data:/data:rw"} <= set(record)
    assert set(cluster.out("sacct", "-nP", "-j", job, "-o", "Container").split()) == {str(images.folder)}


def test_a_job_has_not_ended_until_its_writes_have_arrived(fuse, cluster, s3):
    bucket = s3.bucket()
    commands = "echo result; touch written; until [ -e stop ]; do sleep 0.05; done"
    volume = f"s3://{bucket.name}:/mnt/out"
    srun = cluster.start("srun", f"--volume={volume}", "-o", "/mnt/out/log", "sh", "-c", commands, env=s3.env)
    wait_until((cluster.work / "written").exists, "the task to write")
    job = cluster.out("squeue", "-h", "-o", "%i")
    assert f"Volumes={volume}" in cluster.out("scontrol", "show", "job", job)
    s3.process.send_signal(signal.SIGSTOP)
    (cluster.work / "stop").touch()
    cluster.await_state(job, "COMPLETING")

    assert cluster.out("sacct", "-nXP", "-j", job, "-o", "State,End") == "COMPLETING|Unknown"
    assert cluster.out("sacct", "-nXP", "-j", job, "-s", "CD") == ""
    assert json.loads(cluster.out("squeue", "--json", "-j", job))["jobs"][0]["job_state"] == ["COMPLETING"]
    assert srun.poll() is None
    s3.process.send_signal(signal.SIGCONT)
    assert srun.wait() == 0
    assert (bucket / "log").read_text() == "result\n"


def test_a_failed_upload_fails_srun_and_salloc(fuse, make_cluster, s3):
    cluster = make_cluster(config=ONE_NODE.format('[jobs]\nupload_timeout = "1s"'))
    volume = f"--volume=s3://{s3.bucket().name}:/mnt/out"
    task = ["sh", "-c", "exec >/mnt/out/$0; echo result; touch $0; until [ -e stop ]; do sleep 0.05; done"]
    srun = cluster.start("srun", volume, *task, "first", env=s3.env)
    salloc = cluster.start("salloc", volume, "srun", *task, "second", env=s3.env)
    wait_until(lambda: all((cluster.work / name).exists() for name in ("first", "second")), "the tasks to write")
    s3.stop()
    (cluster.work / "stop").touch()
    for process in (srun, salloc):
        assert process.wait() == 1
        assert "not uploaded" in process.stderr.read()

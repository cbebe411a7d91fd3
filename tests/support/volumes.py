"""What the tests of volumes ask about a cluster's nodes."""

import os
from pathlib import Path

import psutil
import pytest

from tests.support.cluster import missing, need_root

# rclone otherwise spends a minute or more on a store that is down.
IMPATIENT = {"RCLONE_LOW_LEVEL_RETRIES": "1", "RCLONE_RETRIES": "1", "RCLONE_RETRIES_SLEEP": "0"}


@pytest.fixture
def fuse():
    need_root()
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        missing("/dev/fuse")


def helpers(cluster, *names):
    """The processes of those names that work on the cluster's volumes."""
    named = (process for process in psutil.process_iter(["name", "cmdline"]) if process.info["name"] in names)
    return [process for process in named if str(cluster.root) in " ".join(process.info["cmdline"] or ())]


def left_behind(cluster):
    processes = helpers(cluster, "rclone", "stoker-volumes")
    mounts = [line for line in Path("/proc/self/mounts").read_text().splitlines() if str(cluster.root) in line]
    return [*processes, *mounts, *cluster.root.glob("nodes/*/volumes/*"), *cluster.root.glob("nodes/*/jobs/*/volumes")]


def failure_of(cluster, job):
    """All that the cluster says about it."""
    return cluster.out("scontrol", "show", "job", job) + cluster.run("stoker", "logs", job, check=False).stderr

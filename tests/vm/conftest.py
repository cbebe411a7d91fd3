"""These tests start services and export folders, so they exist only in the guest that `make vm-test` boots."""

import os
import subprocess

import pytest

from stoker.layout import SYSTEM_DIRECTORY, Layout
from tests.support.cluster import STOKER, Cluster, wait_until

collect_ignore_glob = [] if os.environ.get("STOKER_TEST_GUEST") else ["test_*.py"]

CONFIG = """
placeholders = true
jobs = {retain_failed = "0s"}
nodes = [{name = "guest", cpus = 4}]
"""


class Installed(Cluster):
    """The machine's own cluster, under the units."""

    def __init__(self):
        super().__init__()
        self.root, self.layout = SYSTEM_DIRECTORY, Layout(SYSTEM_DIRECTORY)
        del self.environ["STOKER_DIR"]

    def up(self):
        self.root.mkdir(exist_ok=True)
        self.layout.config.write_text(CONFIG)
        self.run("systemctl", "enable", "--now", "stoker-controller")
        wait_until(lambda: "serving" in self.daemon_logs(), "the controller")
        self.sh(self.out(STOKER, "invite", "guest", "--trusted") + " --join-only")
        self.run("systemctl", "enable", "--now", "stoker-agent")
        self.run(STOKER, "link")
        self.await_node()

    def await_node(self):
        def state():
            return self.run("sinfo", "-h", "-o", "%T", check=False).stdout.strip()

        wait_until(lambda: state() in ("idle", "mixed", "allocated"), "the node")

    def down(self):
        self.run("systemctl", "disable", "--now", "stoker-agent", "stoker-controller")
        self.run("systemctl", "stop", "stoker-jobs")

    def daemon_logs(self):
        return subprocess.check_output(["journalctl", "--unit=stoker-*", "--lines=60", "--output=cat"], text=True)


@pytest.fixture(scope="module")
def installed():
    cluster = Installed()
    try:
        cluster.up()
        yield cluster
    finally:
        print(cluster.daemon_logs())
        cluster.destroy()

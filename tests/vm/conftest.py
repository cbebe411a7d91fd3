"""These tests start services and export folders, so they exist only in the guest that `make vm-test` boots."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stoker.layout import SYSTEM_DIRECTORY, Layout
from tests.support.cluster import STOKER, Cluster, wait_until

collect_ignore_glob = [] if os.environ.get("STOKER_TEST_GUEST") else ["test_*.py"]

EXPORT = Path("/srv/export")
CONFIG = f"""
placeholders = true
jobs = {{retain_failed = "0s"}}
nodes = [{{name = "guest", cpus = 8}}]
volumes = [
    {{name = "v3", uri = "nfs://127.0.0.1{EXPORT}?version=3"}},
    {{name = "v4", uri = "nfs://127.0.0.1{EXPORT}?version=4.2"}},
]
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


@pytest.fixture(scope="session")
def installed():
    cluster = Installed()
    try:
        cluster.up()
        yield cluster
    finally:
        print(cluster.daemon_logs())
        cluster.destroy()


@pytest.fixture
def cluster(installed):
    installed.new_work_folder()
    yield installed
    print(installed.daemon_logs(), file=sys.stderr)
    installed.empty()


@pytest.fixture(scope="session")
def export():
    """A folder that the kernel serves over NFS. It squashes root, as a lab's server does."""
    EXPORT.mkdir(exist_ok=True)
    EXPORT.chmod(0o1777)
    (EXPORT / "private").touch(0o600)
    Path("/etc/exports").write_text(f"{EXPORT} 127.0.0.1(rw,root_squash,no_subtree_check)\n")
    # After each start the server opens no file for this long, 90 s by default.
    Path("/etc/nfs.conf").write_text("[nfsd]\ngrace-time = 10\nlease-time = 10\n")
    subprocess.run(["systemctl", "restart", "nfs-server"], check=True)
    return EXPORT


def pytest_runtest_logreport(report):
    """The summary may be a long time coming."""
    if report.failed:
        print(f"\n{report.longreprtext}\n{report.capstderr}", flush=True)

"""Fixtures that more than one folder of tests uses."""

import secrets
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.cluster import REFERENCE_SLURM_CONF, Cluster, as_user, missing, need, need_root  # noqa: E402
from tests.support.images import images, private_registry, registry  # noqa: E402, F401
from tests.support.stores import nfs, s3  # noqa: E402, F401
from tests.support.volumes import fuse  # noqa: E402, F401

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")

# Under nohup or in the background, the commands that tests signal would ignore these too. Handlers are not inherited.
for _number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(_number) == signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(scope="session")
def shared_cluster():
    cluster = Cluster(slurm_conf=REFERENCE_SLURM_CONF)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(shared_cluster):
    """An idle cluster of the reference shape. Tests share it, so they leave its daemons, nodes and partitions alone."""
    shared_cluster.new_work_folder()
    yield shared_cluster
    _show_logs(shared_cluster)
    shared_cluster.empty()


@pytest.fixture
def make_cluster(request):
    """Makes clusters of the test's own, from the arguments of `Cluster`. With `start=False`, `up()` is left to it."""

    def make(*, start=True, **options):
        cluster = Cluster(**options)
        request.addfinalizer(cluster.destroy)
        request.addfinalizer(lambda: _show_logs(cluster))
        if start:
            cluster.up()
        return cluster

    return make


@pytest.fixture
def private_cluster(make_cluster):
    """A cluster of the reference shape that the test may damage."""
    return make_cluster(slurm_conf=REFERENCE_SLURM_CONF)


@pytest.fixture(scope="session")
def other_user():
    """The name of an ordinary user who exists while the tests run."""
    yield from _temporary_user()


@pytest.fixture(scope="session")
def third_user():
    yield from _temporary_user()


def _show_logs(cluster):
    """pytest keeps them to itself unless the test has failed."""
    print(cluster.daemon_logs(), file=sys.stderr)


def _temporary_user():
    need_root()
    name = f"stoker-{secrets.token_hex(3)}"
    subprocess.run([need("useradd"), "--no-create-home", "--home-dir", "/", "--shell", "/bin/bash", name], check=True)
    try:
        if not _can_import_stoker(name):
            missing("a Python and a checkout that other users can read")
        yield name
    finally:
        # The user's idle command server may outlive the fixture, and userdel refuses without --force.
        subprocess.run([need("userdel"), "--force", name], check=True, capture_output=True)


def _can_import_stoker(user):
    try:
        probe = subprocess.run([sys.executable, "-c", "import stoker"], cwd="/", capture_output=True, **as_user(user))
    except PermissionError:
        return False
    return probe.returncode == 0

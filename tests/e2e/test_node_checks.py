"""The agent's own checks, and `stoker doctor` beside a cluster."""

import asyncio
import json
import socket
from dataclasses import replace

import pynvml

from stoker.layout import Layout
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker_cli.doctor import connection
from tests.support.cluster import wait_until
from tests.support.nvml import StandInDriver, StandInGpu


def findings(cluster, *options, **settings):
    result = cluster.run("stoker", "doctor", "--json", *options, check=False, **settings)
    return [(each["subject"], each["verdict"], each["detail"]) for each in json.loads(result.stdout)]


def test_a_node_whose_driver_is_mismatched_takes_no_job_until_that_is_mended(make_cluster, tmp_path):
    driver = StandInDriver(tmp_path, [StandInGpu(), StandInGpu()], error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    cluster = make_cluster(config='placeholders = true\n[[nodes]]\nname = "n1"\ncpus = 2\n', env=driver.env)
    job = cluster.submit("--wrap", "true")
    assert cluster.out("sinfo", "-h", "-o", "%T %E").startswith("drained GPU driver mismatch")
    assert "mismatch" in cluster.out("stoker", "status")
    found = [finding[:2] for finding in findings(cluster, env=driver.env)]
    assert {("driver", "fault"), ("nodes", "fault"), ("certificates", "ok"), ("controller", "ok")} < set(found)
    assert found.count(("network", "ok")) == 2
    assert cluster.state(job) == "PENDING"

    driver.error = None
    driver.save()
    assert cluster.finish(job) == "COMPLETED"
    wait_until(lambda: cluster.out("sinfo", "-h", "-o", "%T") == "idle")
    # Each task finds this in place of the real one, which would take many seconds to say the same.
    (tmp_path / "tensorflow.py").write_text("raise ModuleNotFoundError('none here', name='tensorflow')")
    trials = [finding[1:] for finding in findings(cluster, "--train", env={"PYTHONPATH": str(tmp_path)})[-2:]]
    said = "nothing was trained, since there is no TensorFlow (none here)"
    assert trials == [("limited", f"n1:{gpu}: {said}") for gpu in (0, 1)]


def test_a_cluster_with_no_real_gpu_has_nothing_to_train_on(cluster):
    assert findings(cluster, "--train")[-1] == (
        "train",
        "limited",
        "nothing was trained, since no node has a GPU that works",
    )


def test_the_way_to_the_controller_and_a_damaged_identity_are_told_apart(cluster, tmp_path):
    identity = NodeIdentity.load(cluster.layout.node_identity(cluster.nodes[0]))
    layout = Layout(tmp_path)
    (folder := layout.node_identity("n1")).mkdir(parents=True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        stranger = Authority.open(tmp_path / "stranger").certificate_pem
        replace(identity, authority=stranger, nodes_address=f"127.0.0.1:{closed.getsockname()[1]}").save(folder)
        users, nodes = asyncio.run(connection.network(layout))
    assert (users.verdict, "is not trusted" in users.detail) == ("fault", True)
    assert (nodes.verdict, nodes.detail.startswith("nothing listens")) == ("fault", True)

    replace(identity, key=signing.key_pem(signing.new_key())).save(folder)
    [damaged] = connection.certificates(layout)
    assert (damaged.verdict, "`stoker invite n1`" in damaged.fix) == ("fault", True)

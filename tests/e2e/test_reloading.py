"""Reloading the configuration, and watching the controller from outside."""

import json
import sqlite3
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import STOKER, Cluster, wait_until
from tests.support.operations import TWO_NODES, assert_refused, audited, await_entry, hang_up, log_entries, until

pytestmark = pytest.mark.xdist_group("reloading")

CONFIG = f'{TWO_NODES}\n[controller]\nmetrics = "127.0.0.1:0"\n'


@pytest.fixture(scope="module")
def watched():
    cluster = Cluster(config=CONFIG)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(watched):
    watched.new_work_folder()
    yield watched
    print(watched.daemon_logs())
    watched.layout.config.write_text(CONFIG)
    watched.run("scontrol", "reconfigure")
    watched.empty()


def get(cluster, path):
    url = await_entry(cluster.layout.controller_log, "serving /metrics")["url"]
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def metrics(cluster):
    families = text_string_to_metric_families(get(cluster, "/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_reload_reaches_the_queue_and_the_agents_and_disturbs_nothing(cluster):
    layout = cluster.layout
    running = cluster.submit("--wrap", until("stop"))
    cluster.await_state(running, "RUNNING")
    connections = [entry for entry in log_entries(layout.controller_log) if "connected" in entry["message"]]
    prolog = cluster.script(f"touch {cluster.work}/prolog-ran", "prolog")
    layout.config.write_text(f'{CONFIG}[jobs]\nprolog = "{prolog}"\n[[partitions]]\nname = "fresh"\n')
    assert cluster.run(STOKER, "reload").stderr == ""
    assert cluster.out("srun", "-p", "fresh", "ls", "prolog-ran") == "prolog-ran"

    layout.config.write_text(f'name = "hung-up"\n{CONFIG}')
    for pid_file in (layout.agent_pid("n1"), layout.agent_pid("n2"), layout.controller_pid):
        hang_up(pid_file)
    wait_until(lambda: "hung-up" in cluster.out("scontrol", "show", "config"), "the reload")
    (cluster.work / "stop").touch()
    assert cluster.finish(running) == "COMPLETED"
    assert [entry for entry in log_entries(layout.controller_log) if "connected" in entry["message"]] == connections
    assert audited(cluster)[-2:] == [("Reconfigure", True)] * 2


def test_a_bad_file_is_refused_whole(cluster):
    config = cluster.layout.config
    config.write_text(f'name = "changed"\n{CONFIG}node_timeuot = "1m"\n')
    assert_refused(cluster.run("scontrol", "reconfigure", check=False), "did you mean node_timeout?")
    config.write_text("\ufeff\r\n")
    assert_refused(cluster.run("scontrol", "reconfigure", check=False), "is empty")
    config.unlink()
    hang_up(cluster.layout.controller_pid)
    wait_until(lambda: audited(cluster)[-3:] == [("Reconfigure", False)] * 3, "the third refusal")
    assert await_entry(cluster.layout.controller_log, "has gone")["level"] == "error"
    assert "changed" not in cluster.out("scontrol", "show", "config")
    assert metrics(cluster)["stoker_config_refused",] == 1
    cluster.run("srun", "-N2", "true")


def test_what_an_admin_cannot_have_meant_is_refused(cluster):
    (cluster.work / "empty.toml").touch()
    for arguments, cause in (
        (("reload", "--check", "empty.toml"), "is empty"),
        (("invite", "desk", "--owner", "root"), "give --trusted"),
        (("invite", "desk", "--owner", "Ada Lovelace"), "cannot be a login name"),
        (("backup", "-"), "name a file"),
    ):
        assert_refused(cluster.run(STOKER, *arguments, check=False), cause)


def test_keys_that_need_a_restart_are_named_and_the_rest_applied(cluster):
    cluster.layout.config.write_text(f'{TWO_NODES}[controller]\nport = 1\nnode_timeout = "77s"\n')
    assert cluster.out("scontrol", "reconfigure") == "Restart the controller to change port, metrics"
    assert "= 77 sec" in cluster.out("scontrol", "show", "config")
    assert get(cluster, "/health")[0] == 200


def test_metrics_follow_the_jobs(cluster):
    before = metrics(cluster)
    running, _ = cluster.submit("-c3", "--wrap", f"{until('stop')}; exit 1"), cluster.submit("--hold", "--wrap", "true")
    cluster.await_state(running, "RUNNING")
    during = metrics(cluster)
    assert [during["stoker_jobs", "main", state] for state in ("PENDING", "RUNNING")] == [1, 1]
    assert [during["stoker_cpus", use] for use in ("allocated", "free", "unavailable")] == [3, 5, 0]
    assert [during["stoker_nodes", state] for state in ("busy", "idle", "down")] == [1, 1, 0]
    (cluster.work / "stop").touch()
    cluster.finish(running)
    after = metrics(cluster)
    for key, more in ((("stoker_submissions_total",), 2), (("stoker_job_ends_total", "FAILED"), 1)):
        assert after[key] == before.get(key, 0) + more
    assert get(cluster, "/other")[0] == 404


def test_health_fails_while_the_store_cannot_be_written(cluster):
    assert get(cluster, "/health") == (200, '{"status": "ok"}\n')
    with closing(sqlite3.connect(cluster.layout.store, isolation_level=None)) as store:
        # The submission fails, and then each attempt of the nodes to connect again.
        for table in ("blobs", "nodes"):
            store.execute(f"CREATE TRIGGER broken_{table} BEFORE INSERT ON {table} BEGIN SELECT * FROM missing; END")
        try:
            cluster.run("sbatch", "--wrap", "true", check=False, env={"STOKER_PATIENCE": "0"})
            _, body = wait_until(lambda: (answer := get(cluster, "/health"))[0] == 503 and answer, "ill health")
        finally:
            store.executescript("DROP TRIGGER broken_blobs; DROP TRIGGER broken_nodes")
    assert "the store cannot be written" in json.loads(body)["cause"]
    wait_until(lambda: get(cluster, "/health")[0] == 200 and metrics(cluster)["stoker_nodes", "idle"] == 2, "recovery")

"""Pools of the local provider, whose machines are real agents."""

import json

import psutil

from stoker.pools import local_machines
from tests.support.cluster import wait_until


def shown(cluster):
    return json.loads(cluster.out("stoker", "pool", "show", "burst", "--json"))


def await_pool(cluster, state, **counts):
    def is_so():
        pool = shown(cluster)
        return (pool["state"], {name: count for name, count in pool["counts"].items() if count}) == (state, counts)

    wait_until(is_so, f"the pool to be {state} with {counts}")


def processes_of_pools(cluster):
    folder = str(cluster.root / "local-pools")
    return [each for each in psutil.process_iter(["cmdline"]) if folder in " ".join(each.info["cmdline"] or ())]


def gate(cluster, name):
    """A line of shell that waits until the test makes a file of that name."""
    return f"until [ -e {cluster.work}/{name} ] || [ ! -d {cluster.work} ]; do sleep 0.05; done"


def test_a_pool_at_zero_grows_for_a_job_of_two_nodes_and_returns_to_zero(cluster):
    setup = cluster.work / "setup.sh"
    setup.write_bytes(f"\ufeff#!/bin/sh\r\n{gate(cluster, 'boot')}\r\n".encode())
    cluster.sh(f"stoker pool create burst --provider local --min 0 --max 2 --idle 1h --setup {setup}")
    try:
        assert cluster.out("sinfo", "-h", "-p", "burst", "-o", "%R %D") == "burst 0"
        assert "CPUs on one node" in cluster.run("sbatch", "-p", "burst", "-c9999", "--wrap=true", check=False).stderr
        job = cluster.submit("-p", "burst", "-N2", "--wrap", f"srun printenv SLURMD_NODENAME; {gate(cluster, 'end')}")
        await_pool(cluster, "resizing", preparing=2)
        assert cluster.out("squeue", "-h", "-j", job, "-o", "%r") == "PoolGrowing"
        (cluster.work / "boot").touch()
        await_pool(cluster, "steady", running=2)
        assert "confirm with --yes" in cluster.run("stoker", "pool", "delete", "burst", check=False).stderr

        (cluster.work / "end").touch()
        assert cluster.finish(job) == "COMPLETED"
        assert sorted(cluster.log(job).split()) == ["burst-1", "burst-2"]
        assert "2 idle, 0 running" in cluster.out("stoker", "pool", "show", "burst")

        # An agent that is frozen keeps its machine from leaving for long enough to be seen.
        agent = psutil.Process(int((local_machines(cluster.layout)[0] / "agent-burst-1.pid").read_text()))
        agent.suspend()
        cluster.sh("stoker pool resize burst --idle 0s")
        await_pool(cluster, "resizing", leaving=1)
        agent.resume()
        await_pool(cluster, "steady")
        assert not local_machines(cluster.layout) and not processes_of_pools(cluster)
        assert "burst-1" not in cluster.out("scontrol", "show", "nodes")
        assert "ChangePool" in cluster.out("stoker", "audit")
    finally:
        cluster.sh("stoker pool delete burst --yes")
        wait_until(lambda: "burst" not in cluster.out("sinfo"), "the pool to go")


def test_killing_the_controller_in_the_middle_of_a_resize_leaks_no_machine(private_cluster):
    cluster = private_cluster
    setup = cluster.script(f"[ $STOKER_NODE = burst-1 ] || {gate(cluster, 'boot')}")
    cluster.sh(f"stoker pool create burst --provider local --size 2 --setup {setup}")
    await_pool(cluster, "resizing", idle=1, preparing=1)
    cluster.kill_controller()
    (cluster.work / "boot").touch()
    cluster.up()
    await_pool(cluster, "steady", idle=2)

    cluster.sh("stoker pool resize burst --size 1")
    cluster.kill_controller()
    cluster.up()
    await_pool(cluster, "steady", idle=1)
    (machine,) = local_machines(cluster.layout)
    assert all(str(machine) in " ".join(each.info["cmdline"]) for each in processes_of_pools(cluster))

    cluster.down()
    assert not local_machines(cluster.layout) and not processes_of_pools(cluster)

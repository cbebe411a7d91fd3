"""Workspaces, experiments and runs, as a lab types them."""

import csv
import json

from tests.support.cluster import need_root

CONFIG = """
placeholders = true
[[nodes]]
name = "node1"
cpus = 4
gpus = "a100:2"
[[machines]]
name = "pair"
cpus = 3
gpus = "a100:2"
"""
SCRIPT = """#STOKER --machine=pair --experiment=depth --flag layers=2
echo "$SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE $*"
echo '{"step": 1, "accuracy": 0.5}' >"$STOKER_OUTPUT_DIR/metrics.jsonl"
"""


def test_a_lab_shares_an_experiment_across_a_restart(make_cluster, other_user):
    need_root()
    cluster = make_cluster(config=CONFIG)
    cluster.run("stoker", "workspace", "create", "Vision", "--member", f"root,{other_user}")
    assert other_user in cluster.out("sacctmgr", "-nP", "show", "associations", "account=vision", "format=user").split()

    script = cluster.script(SCRIPT)
    shared = cluster.submit("--workspace=vision", "--flag", "layers=8", script)
    private = cluster.submit(script)
    assert cluster.finish(shared) == cluster.finish(private) == "COMPLETED"
    assert cluster.log(shared) == "3 2 --layers=8\n"
    cluster.kill_controller()
    cluster.up()

    (row,) = csv.DictReader(cluster.out("stoker", "runs", "--all", "--csv", user=other_user).splitlines())
    assert (row["id"], row["machine"], row["flags.layers"], row["metrics.accuracy"]) == (shared, "pair", "8", "0.5")
    assert float(row["gpu_hours"]) > 0

    assert "--force" in cluster.run("stoker", "workspace", "delete", "vision", check=False).stderr
    cluster.run("stoker", "workspace", "delete", "vision", "--force")
    left = json.loads(cluster.out("stoker", "experiment", "list", "--json"))
    assert [(each["workspace"], each["name"], each["runs"]) for each in left] == [(None, "depth", 1)]

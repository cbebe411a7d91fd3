"""Workspaces, experiments and runs, as a lab types them."""

import csv
import json

import pytest
from typer.testing import CliRunner

from stoker.errors import StokerError
from stoker_cli.admin.app import build_app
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


def test_a_cluster_without_configuration_has_machine_types_and_takes_workspaces(make_cluster):
    cluster = make_cluster()

    def stoker(line):
        """In this process, which spares a start of Python for each."""
        words = [*line.split(), "--dir", str(cluster.root)]
        result = CliRunner().invoke(build_app(words), words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in words else result.output

    assert {each["name"]: each["nodes"] for each in stoker("machines --json")}["standard_gpu"] == 1
    assert "standard_gpu" in stoker("machines")
    assert "you have no runs" in stoker("runs")

    stoker("workspace create lab --description Ours")
    assert "Jobs of ada, bob go there" in stoker("workspace add lab ada bob")
    stoker("workspace remove lab bob")
    stoker("experiment create rates --workspace lab")
    shown = stoker("workspace show LAB --json")
    assert ("ada" in shown["members"], "bob" in shown["members"]) == (True, False)
    assert [each["name"] for each in shown["experiments"]] == ["rates"]

    options = ("--machine=standard_gpu", "--workspace=lab", "--experiment=rates", "--wrap=true")
    jobs = [cluster.submit(*options, f"--flag=lr={lr}") for lr in ("0.1", "1e-3", "5")]
    assert [cluster.finish(job) for job in jobs] == ["COMPLETED"] * 3
    assert stoker("runs -e rates -t cd -f lr<1 -s lr --columns lr --json") == [{"lr": "1e-3"}, {"lr": "0.1"}]
    assert "did you mean lr?" in stoker("runs --sort -lrr")
    assert "1e-3" in stoker("experiment show rates")

    for line, complaint in {
        "runs 999": "there is no job 999",
        "runs --filter lr": "is no comparison",
        "workspace create lab": "already an account",
        "workspace add lap ada": "did you mean lab",
        "workspace remove lab bob": "not a member",
        "experiment create a/b": "not a name",
        "experiment create a -w none": "no workspace",
        "experiment delete rates": "has 3 runs",
    }.items():
        with pytest.raises(StokerError, match=complaint):
            stoker(line)
    stoker("experiment delete rates --force")
    assert [run["experiment"] for run in stoker("runs --json")] == [None] * 3

"""The folders of examples/training, each run as its first lines say."""

import json
import re
import shutil
from pathlib import Path

import pytest

from stoker.trust import login
from tests.support.cluster import STOKER, missing, need

EXAMPLES = Path(__file__).parents[2] / "examples" / "training"
SECONDS = 300

pytestmark = pytest.mark.timeout(2 * SECONDS)


def train(cluster, example, *arguments):
    """The command's result, the run's record and its collected folder."""
    shutil.copytree(EXAMPLES / example, cluster.work, dirs_exist_ok=True)
    result = cluster.run("stoker", "train", *arguments, timeout=SECONDS)
    job = re.match(r"Submitted batch job (\d+)", result.stdout)[1]
    return result, records(cluster)[job], cluster.work / "runs" / job


def records(client):
    return {str(run["id"]): run for run in json.loads(client.out("stoker", "runs", "--json"))}


class Stranger:
    """A client whose own files lie over the cluster's folder, so that neither sees the other's."""

    def __init__(self, cluster):
        unshare = (need("unshare"), "--map-root-user", "--mount")
        hide = 'mount -t tmpfs laptop "$0" && mkdir "$0/project" && echo hidden && exec cat'
        holder = cluster.start(*unshare, "sh", "-c", hide, cluster.home)
        if holder.stdout.readline() != "hidden\n":
            missing("a mount namespace")
        self.cluster = cluster
        self.folder = Path(f"/proc/{holder.pid}/root{cluster.home}/project")
        self.enter = need("nsenter"), f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"
        token = login.from_text(cluster.out("stoker", "token", "create"))
        token.home = bytes(cluster.work)
        self.out("stoker", "login", input=login.as_text(token))

    def out(self, *command, **options):
        home = self.cluster.home
        path = f"{home}/.local/state/stoker-login/bin:{STOKER.parent}:/usr/bin:/bin"
        env = {"HOME": str(home), "PATH": path, "STOKER_DIR": None, "XDG_STATE_HOME": None, "XDG_CACHE_HOME": None}
        inside = ("env", f"--chdir={home}/project", *command)
        return self.cluster.out(*self.enter, *inside, env=env, timeout=SECONDS, **options)


def test_two_runs_from_a_client_that_shares_no_files_are_collected_and_compared(cluster):
    pytest.importorskip("tensorflow")
    client = Stranger(cluster)
    shutil.copytree(EXAMPLES / "mnist", client.folder, dirs_exist_ok=True)
    assert not (cluster.home / "project").exists()
    program = client.folder / "train.py"
    original = program.read_text()

    first = client.out("stoker", "train", "train.py", "--flag", "dropout=0.3", "--flag", "epochs=2", "--parsable")
    program.write_text(original.replace("batch_size=128", "batch_size=64"))
    second = client.out("stoker", "train", "--config", "job.yml", "--flag", "dropout=0.1", "--hold", "--parsable")
    program.write_text("raise SystemExit('edited while the second waits')\n")
    client.out("scontrol", "release", second)
    assert [cluster.finish(job, SECONDS) for job in (first, second)] == ["COMPLETED"] * 2

    client.out("stoker", "collect", first, second)
    runs = records(client)
    for job in (first, second):
        log = (client.folder / "runs" / job / "stdout.txt").read_text()
        printed = float(re.search(r"Validation accuracy: (\S+)", log)[1])
        assert printed > 0.8
        assert runs[job]["metrics"]["val_accuracy"] == pytest.approx(printed, abs=1e-4)
        assert (client.folder / "runs" / job / "model.keras").stat().st_size

    comparison = json.loads(client.out("stoker", "compare", first, second, "--json"))
    assert comparison["flags"] == {"dropout": ["0.3", "0.1"], "epochs": ["2", "5"], "lr": [None, "1e-3"]}
    assert [len(run["curves"]["val_accuracy"]["values"]) for run in comparison["runs"]] == [2, 5]
    [change] = comparison["code"][0]["files"]
    assert change["path"] == "train.py"
    assert "+        batch_size=64," in change["diff"] and "edited" not in change["diff"]


def test_two_nodes_train_one_model(cluster):
    pytest.importorskip("tensorflow")
    _, run, folder = train(cluster, "two-nodes", "--config", "job.yml")
    last_lines = [(folder / f"stdout-{rank}.txt").read_text().splitlines()[-1] for rank in (0, 1)]
    accuracy = run["metrics"]["val_accuracy"]
    assert accuracy > 0.8
    # Each saw half of the digits, so they agree only if they shared their gradients.
    assert last_lines == [f"Worker {rank} of 2, epoch 3: validation accuracy {accuracy:.4f}" for rank in (0, 1)]


def test_r_installs_its_package_and_reports_its_accuracy(cluster):
    need("Rscript")
    result, run, folder = train(cluster, "r", "--config", "job.yml", "--flag", "epochs=30")
    assert run["metrics"]["val_accuracy"] > 0.8
    assert f"Validation accuracy: {run['metrics']['val_accuracy']:.4f}" in result.stdout
    assert len((folder / "metrics.jsonl").read_text().splitlines()) == 30
    assert (folder / "weights.rds").exists()


def test_a_batch_ai_job_runs(cluster):
    pytest.importorskip("tensorflow")
    result, run, folder = train(cluster, "batchai", "--config", "job.json")
    assert "schedulingPriority has no meaning here" in result.stderr
    assert "y = 3.00 x + 2.00" in result.stdout
    assert (folder / "model" / "line.txt").read_text() == "y = 3.00 x + 2.00\n"
    assert max(run["metrics"].values()) < 1e-6


def test_a_cloudml_file_in_the_folder_starts_a_sweep(cluster):
    result, sweep, _ = train(cluster, "cloudml", "train.py", "--flag", "epochs=3")
    assert "reading cloudml.yml" in result.stderr and "region has no meaning here" in result.stderr
    trials = json.loads(cluster.out("stoker", "runs", "--sweep", sweep["id"], "--json"))
    assert len(trials) == 4
    for flags in (trial["flags"] for trial in trials):
        assert 0.01 <= float(flags["lr"]) <= 1 and flags["batch"] in ("32", "128") and flags["epochs"] == "3"
    assert max(trial["metrics"]["val_accuracy"] for trial in trials) > 0.7

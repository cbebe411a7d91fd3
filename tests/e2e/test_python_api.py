"""The public Python API, as a notebook or a project's own tests would use it."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import stoker
from tests.support.cluster import is_running, wait_until

TRAIN = """
import os, sys, pathlib, stoker
x = float(sys.argv[-1].removeprefix("--x="))
stoker.log(step=1, loss=(x - 2) ** 2)
pathlib.Path(os.environ["STOKER_OUTPUT_DIR"], "model").write_text(str(x))
"""


@pytest.fixture
def here(cluster, monkeypatch):
    for name in os.environ.keys() - cluster.environ.keys():
        monkeypatch.delenv(name)
    for name, value in cluster.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(cluster.work)
    return cluster


def processes_naming(folder):
    return [
        each.pid for each in psutil.process_iter(["cmdline"]) if str(folder) in " ".join(each.info["cmdline"] or ())
    ]


def test_importing_stoker_is_light_and_every_public_name_is_there():
    probe = "import sys, stoker; stoker.log; print({'grpc', 'google', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"
    assert all(getattr(stoker, name).__doc__ for name in stoker.__all__)


def test_a_script_from_inside_a_running_event_loop(here):
    async def cell():
        script = '#!/bin/sh\necho "$1 $SLURM_CPUS_PER_TASK"\nuntil [ -e go ]; do sleep 0.05; done\nprintf é\nexit 3\n'
        job = stoker.submit(script, "--a b", cpus_per_task=2, job_name="cell")
        lines = job.stream()
        assert next(lines) == "--a b 2\n"
        with pytest.raises(TimeoutError):
            job.wait(timeout=0)
        Path("go").touch()
        assert list(lines) == ["é"]
        return stoker.Job(job.id).wait()

    status = asyncio.run(cell())
    assert (status.name, status.state, status.exit_code, status.done, status.ok) == ("cell", "FAILED", 3, True, False)


def test_many_threads(here):
    def held_and_cancelled(_):
        job = stoker.submit(wrap="true", hold=True)
        reason = job.status().reason
        job.cancel()
        job.cancel()
        return reason, job.wait().state

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(held_and_cancelled, range(8))) == {("JobHeldUser", "CANCELLED")}


def test_an_array_is_as_good_as_its_worst_task(here):
    status = stoker.submit(wrap="exit $((SLURM_ARRAY_TASK_ID == 2))", array="1-3").wait()
    assert (status.state, status.exit_code) == ("FAILED", 1)


def test_refusals(here):
    with pytest.raises(stoker.StokerError, match=r"^unrecognized option '--gpsu"):
        stoker.submit(wrap="true", gpsu=1)
    with pytest.raises(stoker.StokerError, match="Invalid partition"):
        stoker.submit(here.script("true"), partition="none")
    with pytest.raises(stoker.StokerError, match="Invalid job id"):
        stoker.Job(1).wait()
    with pytest.raises(stoker.StokerError, match="Invalid job id"):
        list(stoker.Job(1).stream())


def test_training_sweeping_collecting_and_listing(here):
    Path("train.py").write_text(TRAIN)
    Path("job.yml").write_text("command: train.py\nexperiment: api\ntuning: {minimize: loss, flags: {x: [7, 8]}}")
    job = stoker.train(config="job.yml", flags={"x": 5}, name="single")
    sweep = stoker.sweep("train.py", flags={"x": [1, 2.5]}, minimize="loss", parallel=2, experiment="api")
    assert job.wait().metrics == {"loss": 9}
    assert (job.collect() / "model").read_text() == "5.0"
    assert sweep.wait().ok
    assert (sweep.best().flags, len(sweep.trials())) == ({"x": "2.5"}, 2)
    frame = stoker.list_runs("loss<5", experiment="api", sort="loss")
    assert frame[["flags.x", "metrics.loss"]].to_numpy().tolist() == [[2.5, 0.25], [1, 1]]
    assert {row["trial"] for row in stoker.list_runs(sweep=sweep, frame=False)} == {1, 2}


def test_a_local_cluster_leaves_nothing_behind_after_an_exception(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SBATCH_PARTITION", "of-the-real-cluster")
    before = dict(os.environ)
    with pytest.raises(ZeroDivisionError), stoker.LocalCluster(2, cpus=8, gpus=3) as cluster:
        folder = cluster.directory
        assert subprocess.check_output(["sinfo", "-ho", "%N %c %G"], text=True) == "node[1-2] 8 gpu:3\n"
        assert "node2" in subprocess.check_output(["stoker", "status"], text=True, env=cluster.env)
        pid = int(next(stoker.submit(wrap="echo $$; exec sleep 100", gpus=4, nodes=2).stream()))
        raise ZeroDivisionError
    assert (is_running(pid), processes_naming(folder), folder.parent.exists()) == (False, [], False)
    assert dict(os.environ) == before


def test_a_local_cluster_goes_when_its_owner_is_killed():
    owner = (
        "import os, stoker\nwith stoker.LocalCluster() as c: print(c.directory, flush=True); os.kill(os.getpid(), 9)"
    )
    folder = Path(subprocess.run([sys.executable, "-c", owner], stdout=subprocess.PIPE, text=True).stdout.strip())
    assert folder.name == "cluster"
    wait_until(lambda: not folder.parent.exists() and not processes_naming(folder), "the cluster to go")


def test_a_local_cluster_that_cannot_start_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(stoker.StokerError, match=r"did not start: .*memory"), stoker.LocalCluster(memory="plenty"):
        pass
    assert not list(tmp_path.iterdir())

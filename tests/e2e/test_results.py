"""A run on its nodes: its copy, its metrics, and its output folder however it ends."""

import shutil

from tests.support.cluster import STOKER, wait_until
from tests.support.containers import ONE_NODE, image_option, shell
from tests.support.outputs import curves, record, so_far, stored

LOG = """echo '{"step": %d, "loss": %d}' >> $STOKER_OUTPUT_DIR/metrics.jsonl"""


def test_each_node_runs_its_own_copy_without_the_submitters_files(cluster):
    (cluster.work / "data").write_text("as sent\n")
    (cluster.work / "metrics.jsonl").write_text('{"stale": 1}\n')
    script = """test -w $HOME -a -w $TMPDIR || exit 1
        cd $SLURM_SUBMIT_DIR
        python -c 'import stoker; stoker.log(step=3, loss=0.5)'
        echo aside >&2
        srun sh -c 'cat data; echo $SLURM_PROCID | tee made $0/shard >&2' $STOKER_OUTPUT_DIR"""
    elsewhere = "--export=HOME=/absent,TMPDIR=/absent,PATH=/absent"
    job = cluster.submit("--snapshot", "--hold", "-N2", elsewhere, "--wrap", script)
    shutil.rmtree(cluster.work)
    cluster.new_work_folder()
    cluster.run("scontrol", "release", job)

    assert cluster.finish(job) == "COMPLETED"
    files = stored(cluster, job)
    assert "node1" in files.pop("execution.log") and "node2" in files.pop("node-1/execution.log")
    assert sorted(files.pop("stderr.txt").split()) == ["0", "1", "aside"] and files.pop("metrics.jsonl")
    assert files == {
        "stdout.txt": "as sent\n" * 2,
        **dict.fromkeys(["stdout-0.txt", "stdout-1.txt"], "as sent\n"),
        **dict.fromkeys(["stderr-0.txt", "made", "shard"], "0\n"),
        **dict.fromkeys(["stderr-1.txt", "node-1/made", "node-1/shard"], "1\n"),
    }
    assert curves(cluster, job) == {"loss": {3: 0.5}}
    assert any(package.startswith("grpcio==") for package in record(cluster, job).packages)


def test_workers_of_one_rank_on_two_nodes_both_keep_their_logs(cluster):
    steps = "for node in node1 node2; do srun -N1 -n2 -w $node printenv SLURMD_NODENAME; done"
    job = cluster.submit("--snapshot", "-N2", "--ntasks-per-node=2", "--wrap", steps)
    assert cluster.finish(job) == "COMPLETED"
    assert [so_far(cluster, job, name) for name in ("stdout-1.txt", "node-1/stdout-1.txt")] == ["node1\n", "node2\n"]


def test_a_run_is_seen_live_outlasts_its_agent_and_is_stored_when_cancelled(make_cluster):
    cluster = make_cluster(config=ONE_NODE.format("enforce = false"))
    job = cluster.submit("--snapshot", "--wrap", f"echo begun > progress; {LOG % (1, 9)}; sleep 600")
    wait_until(lambda: curves(cluster, job) == {"loss": {1: 9}}, "the first metric")
    assert so_far(cluster, job, "progress") == "begun\n"
    cluster.kill_agent()
    cluster.up()
    assert shell(cluster, job, f"cat progress; {LOG % (2, 8)}") == "begun"
    wait_until(lambda: curves(cluster, job) == {"loss": {1: 9, 2: 8}}, "the second metric")

    cluster.run("scancel", job)
    assert cluster.finish(job) == "CANCELLED"
    assert stored(cluster, job)["progress"] == "begun\n"
    wait_until(lambda: not list(cluster.root.glob("nodes/n1/runs/*/jobs/*")), "its folder to go")


def test_a_requeued_run_finds_what_it_had_saved(cluster):
    script = f"""if [ -z "$SLURM_RESTART_COUNT" ]; then
            echo a > here; echo b > $STOKER_OUTPUT_DIR/there; echo c > $STOKER_CHECKPOINT_DIR/state
            echo first; {LOG % (1, 9)}; scontrol requeue $SLURM_JOB_ID; sleep 600
        fi
        cat here $STOKER_OUTPUT_DIR/there $STOKER_CHECKPOINT_DIR/state; {LOG % (2, 8)}"""
    job = cluster.submit("--snapshot", "--hold", "--retries=1", "--wrap", script)
    shutil.rmtree(cluster.work)
    cluster.new_work_folder()
    cluster.run("scontrol", "release", job)
    cluster.await_state(job, "COMPLETED")
    files = stored(cluster, job)
    assert files["stdout.txt"].split() == ["first", "a", "b", "c"]
    assert {"here", "there", "checkpoints/state"} < set(files)
    assert curves(cluster, job) == {"loss": {1: 9, 2: 8}}


def test_a_failed_setup_fails_the_job_alone_and_can_be_cancelled(cluster):
    failing = cluster.submit("--snapshot", "--setup=echo no compiler; exit 3", "--wrap", "echo ran")
    endless = cluster.submit("--snapshot", "--setup=echo started; sleep 600", "--wrap", "echo ran")
    assert cluster.finish(failing) == "FAILED"
    assert "the setup command failed with exit status 3: no compiler" in " ".join(
        cluster.out(STOKER, "why", failing).split()
    )
    assert stored(cluster, failing)["stderr.txt"] == "no compiler\n"
    assert "drain" not in cluster.out("sinfo", "-h", "-o", "%t")

    wait_until(lambda: "\nstarted" in so_far(cluster, endless, "execution.log"), "the setup to begin")
    cluster.run("scancel", endless)
    assert cluster.finish(endless) == "CANCELLED"
    assert set(stored(cluster, endless)) == {"execution.log"}


def test_a_run_in_a_container_has_its_copy_and_its_setup(cluster, images):
    (cluster.work / "tool").write_text("#!/bin/sh\nreadlink /bin/sh\n")
    setup = "--setup=cp tool $STOKER_SETUP_DIR/bin; chmod +x $STOKER_SETUP_DIR/bin/tool"
    script = f"tool > made; srun cat made; {LOG % (1, 9)}; exit 1"
    job = cluster.submit("--snapshot", "--retain=5m", image_option(images.oci_archive), setup, "--wrap", script)
    assert cluster.finish(job) == "FAILED"
    files = stored(cluster, job)
    assert "busybox" in files["made"] and files["made"] == files["stdout.txt"]
    assert curves(cluster, job) == {"loss": {1: 9}}
    assert shell(cluster, job, "cat made") == files["made"].strip()
    cluster.run(STOKER, "release", job)

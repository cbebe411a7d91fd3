"""kill -9 of any daemon changes nothing that a user sees."""

import os
import signal
import threading

import pytest

from tests.support.cluster import REFERENCE_SLURM_CONF, Cluster, wait_until

COUNT_UNTIL_STOPPED = """
n=0
until [[ -e stop ]]; do seq $((n + 1)) $((n += 200)); sleep 0.01; done
echo $n >count.$SLURM_PROCID
exit $SLURM_PROCID
"""

# Each round, the two tasks swap a value through PMI-1. Rank 0 decides when they stop.
EXCHANGE_UNTIL_STOPPED = """
ask() { echo "cmd=$*" >&$PMI_FD; read -r reply <&$PMI_FD; }
ask init pmi_version=1 pmi_subversion=1
ask get_my_kvsname
space=$(grep -o 'kvsname=[^ ]*' <<<"$reply")
for ((round = 0; ; round++)); do
  [[ $PMI_RANK == 0 && -e stop ]] && word=stop || word=go
  ask put $space key=$PMI_RANK-$round value=$word
  ask barrier_in
  ask get $space key=$((1 - PMI_RANK))-$round
  [[ $reply == *value=go* || $reply == *value=stop* ]] || { echo "$reply"; exit 1; }
  [[ $word == stop || $reply == *value=stop* ]] && break
  : >round
done
ask finalize
"""


@pytest.fixture(scope="module")
def own_cluster():
    cluster = Cluster(slurm_conf=REFERENCE_SLURM_CONF)
    try:
        cluster.up()
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(own_cluster):
    """These tests share a cluster that no others use, and each starts again what it has killed."""
    own_cluster.new_work_folder()
    yield own_cluster
    own_cluster.empty()


def kill_everything(cluster):
    cluster.kill_controller()
    cluster.kill_agent()
    cluster.kill_command_server()


def test_a_step_loses_and_repeats_nothing(cluster):
    cluster.script(COUNT_UNTIL_STOPPED, "task.sh")
    job = cluster.submit("-N2", cluster.script("srun -l -o counted ./task.sh; echo status $?; srun -N1 echo next"))

    def await_more_output():
        seen = len(cluster.read("counted"))
        wait_until(lambda: all(f"\n{rank}: " in cluster.read("counted")[seen:] for rank in (0, 1)), "more output")

    await_more_output()
    cluster.kill_command_server()
    await_more_output()
    cluster.kill_controller()
    await_more_output()
    cluster.kill_agent()
    cluster.up()
    await_more_output()
    # The step ends while nobody is there to see it.
    kill_everything(cluster)
    (cluster.work / "stop").touch()
    counts = [int(wait_until(lambda rank=rank: cluster.read(f"count.{rank}"))) for rank in (0, 1)]
    cluster.up()

    assert cluster.finish(job) == "COMPLETED"
    assert cluster.log(job) == "srun: error: node2: task 1: Exited with exit code 1\nstatus 1\nnext\n"
    lines = cluster.read("counted").splitlines()
    for rank, count in enumerate(counts):
        assert [line for line in lines if line[0] == str(rank)] == [f"{rank}: {n + 1}" for n in range(count)]


def test_input_arrives_whole(cluster):
    data = os.urandom(12 << 20)
    task = "head -c 5000000 >copy; touch half; until [ -e go ]; do sleep 0.05; done; cat >>copy"
    srun = cluster.start("srun", "sh", "-c", task, text=False)
    feeder = threading.Thread(target=srun.communicate, args=[data])
    feeder.start()
    wait_until((cluster.work / "half").exists, "half of the input")
    kill_everything(cluster)
    cluster.up()
    (cluster.work / "go").touch()
    feeder.join()
    assert srun.returncode == 0
    assert (cluster.work / "copy").read_bytes() == data


def test_commands_that_wait_neither_submit_nor_speak_twice(cluster):
    sbatch = cluster.start("sbatch", "--wait", "--hold", "--parsable", "--wrap", "exit 3")
    batch_job = sbatch.stdout.readline().strip()
    srun = cluster.start("srun", "--hold", "echo", "ran")
    assert "held state" in srun.stderr.readline()
    queued_job = srun.stderr.readline().split()[2]
    salloc = cluster.start("salloc", "-Q", "sh", "-c", "echo began; read line; exit 4")
    assert salloc.stdout.readline() == "began\n"

    kill_everything(cluster)
    cluster.up()
    cluster.run("scontrol", "release", f"{batch_job},{queued_job}")

    assert (sbatch.communicate(), sbatch.returncode) == (("", ""), 3)
    assert srun.communicate() == ("ran\n", f"srun: job {queued_job} has been allocated resources\n")
    assert (salloc.communicate("\n"), salloc.returncode) == (("", ""), 4)
    jobs = cluster.out("sacct", "-nPX", "-o", "JobID").split()
    assert len([job for job in jobs if int(job) >= int(batch_job)]) == 3


def test_srun_reports_a_node_that_is_given_up(cluster):
    srun = cluster.start("srun", "-N2", "sh", "-c", "echo up; exec sleep 600")
    assert [srun.stdout.readline() for _ in range(2)] == ["up\n", "up\n"]
    cluster.kill_agent("node2")
    cluster.run("scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    assert "node2: task 1: Node failure" in srun.communicate()[1]
    assert srun.returncode in (1, 128 + signal.SIGTERM)
    cluster.up()
    cluster.run("scontrol", "update", "NodeName=node2", "State=RESUME")


def test_a_pmi_exchange_goes_on_where_it_was(cluster):
    cluster.script(EXCHANGE_UNTIL_STOPPED, "task.sh")
    srun = cluster.start("srun", "-N2", "--mpi=pmi2", "./task.sh")
    for damage in (cluster.kill_command_server, cluster.kill_command_server, cluster.kill_agent):
        # Several, for each task may still finish the round that it was in when the last blow fell.
        for _ in range(3):
            (cluster.work / "round").unlink(missing_ok=True)
            wait_until((cluster.work / "round").exists, "another round")
        damage()
    cluster.up()
    (cluster.work / "stop").touch()
    assert (srun.communicate(), srun.returncode) == (("", ""), 0)

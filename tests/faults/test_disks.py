"""A full disk under the controller, under an agent, and under a job's output."""

from tests.faults.deployment import AGENT, CONTROLLER, COUNT, FILLER, WAIT
from tests.support.cluster import wait_until


def fill(host, leaving=0):
    host.sh(f"cat /dev/zero >>{FILLER} || truncate --size=-{leaving} {FILLER}")


def test_a_controller_with_a_full_disk_refuses_jobs_and_loses_none(site):
    running = site.submit("-w n1,n2", COUNT)
    site.await_text(f"slurm-{running}.out", "1: 1\n")
    fill(site.head)
    # The store's log may have room left in it, so the scripts are large and no two are alike.
    flood = """
        while { echo '#!/bin/sh'; head -c 300k /dev/urandom | base64; } | sbatch --parsable --hold -J flood; do :; done
    """
    result = site.n1.sh(f"export STOKER_PATIENCE=1; {flood}", user="ada")
    assert "disk is full" in result.stderr and "nothing was changed" in result.stderr
    assert site.ask("squeue -h -n flood -o %i").split() == result.stdout.split()

    site.path("stop").touch()
    wait_until(lambda: site.read("count.0") and site.read("count.1"), "the tasks to end")
    site.head.kill(CONTROLLER)
    site.head.sh(f"rm {FILLER}")
    site.check_count(running, tasks=2)
    assert site.ask("squeue -h -n flood -o %i").split() == result.stdout.split()
    assert site.finish(site.submit("", "true")) == "COMPLETED"


def test_a_node_with_a_full_disk_keeps_its_jobs_and_takes_no_more_until_there_is_room(site):
    running = site.submit("-w n1", COUNT)
    site.await_text(f"slurm-{running}.out", "0: 1\n")
    fill(site.n1)
    wait_until(lambda: site.node("n1") == "draining The disk of /var/lib/stoker/nodes/n1 is full", "the drain")
    waiting = site.submit("-w n1 --no-requeue", "true")
    assert "this must pass" in site.head.sh("scontrol update NodeName=n1 State=RESUME", check=False).stderr

    # Not even what the old agent frees is left for the new one.
    site.n1.keep_down("stoker-agent")
    site.n1.kill(AGENT)
    site.n1.sh("rm /var/lib/stoker/agent-n1.pid")
    fill(site.n1)
    site.n1.sh("systemctl start stoker-agent")
    site.path("stop").touch()
    site.check_count(running, tasks=1)
    assert site.state(waiting) == "PENDING"

    site.n1.sh(f"rm {FILLER}")
    assert site.finish(waiting) == "COMPLETED"
    assert site.node("n1") == "idle"


def test_a_job_whose_script_finds_no_room_is_requeued(site):
    fill(site.n1, leaving="600K")
    job = site.submit("-w n1", f"{WAIT}\n#{'.' * 900_000}")
    wait_until(lambda: len(site.attempts(job)) == 2, "the requeue")
    assert site.node("n1").endswith("is full")
    site.path("stop").touch()
    site.n1.sh(f"rm {FILLER}")
    assert site.finish(job) == "COMPLETED"
    assert site.read(f"slurm-{job}.out") == "attempt 1\n"


def test_output_that_fills_its_disk_harms_no_node(site):
    site.n1.sh("mount --mkdir -t tmpfs -o size=64k none /run/small")
    batch = site.submit("-w n1 -o /run/small/batch", "exec yes")
    assert site.finish(batch) == "FAILED"
    srun = site.n1.sh("srun -w n2 sh -c 'seq 1000000; touch survived' >/run/small/step", user="ada")
    assert srun.stderr.count("No space left on device") == 1
    assert site.path("survived").exists()
    site.await_nodes("idle", "n1", "n2")
    site.n1.sh("umount /run/small")

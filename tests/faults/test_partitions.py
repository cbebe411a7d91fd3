"""Nodes that fall silent, and come back."""

from tests.faults.deployment import AGENT, COUNT, WAIT
from tests.support.cluster import wait_until


def states(site, job):
    return [attempt.split("|")[0] for attempt in site.attempts(job)]


def test_a_job_that_ends_behind_a_partition_loses_nothing(site):
    job = site.submit("-w n1,n2", COUNT)
    site.await_text(f"slurm-{job}.out", "1: 1\n")
    site.n2.cut_off()
    site.await_growth(f"slurm-{job}.out")
    site.path("stop").touch()
    wait_until(lambda: site.read("count.0") and site.read("count.1"), "the tasks to end")
    assert site.state(job) == "RUNNING"
    site.n2.reconnect()
    site.check_count(job, tasks=2)


def test_a_step_waits_for_nodes_that_reach_the_controller_but_not_each_other(site):
    site.n1.isolate()
    site.n2.isolate()
    job = site.submit("-w n1,n2", COUNT)
    site.await_text(f"slurm-{job}.out", "0: 1\n")
    site.path("stop").touch()
    wait_until(lambda: site.read("count.1"), "the far task to end")
    assert "1: " not in site.read(f"slurm-{job}.out")
    site.n2.reconnect()
    site.check_count(job, tasks=2)


def test_silent_nodes_lose_their_jobs_and_resume_by_themselves(site):
    site.configure(node_timeout="5s")
    holding = f"exec 9>held.$SLURM_JOB_ID.$SLURM_RESTART_COUNT; flock 9; {WAIT}"
    again = site.submit("-w n1", holding)
    once = site.submit("-w n2 --no-requeue", holding)
    for job in (again, once):
        site.await_text(f"slurm-{job}.out", "attempt 0")
    [agent] = site.n2.processes(AGENT)

    site.n1.cut_off()
    agent.suspend()
    try:
        assert site.finish(once) == "NODE_FAIL"
        site.await_state(again, "PENDING")
        assert [site.node(name) for name in ("n1", "n2")] == ["down* Not responding"] * 2
    finally:
        site.n1.reconnect()
        agent.resume()

    # The attempts that were given up are dead before anything else starts there.
    site.await_text(f"slurm-{again}.out", "attempt 1")
    site.head.sh(f"flock --nonblock held.{again}. true", user="ada")
    site.n2.sh(f"srun -w n2 flock --nonblock held.{once}. true", user="ada")
    site.path("stop").touch()
    assert site.finish(again) == "COMPLETED"
    assert (states(site, again), states(site, once)) == (["NODE_FAIL", "COMPLETED"], ["NODE_FAIL"])


def test_the_job_of_a_node_without_power_moves_to_another(site):
    site.configure(node_timeout="5s")
    site.ask("scontrol update NodeName=n2 State=DRAIN Reason=spare")
    job = site.submit("-N2", f"srun bash -c '{WAIT}'")
    wait_until(lambda: site.read(f"slurm-{job}.out").count("attempt 0") == 2, "both tasks")
    site.ask("scontrol update NodeName=n2 State=RESUME")

    site.n1.power_off()
    site.await_text(f"slurm-{job}.out", "attempt 1")
    site.path("stop").touch()
    assert site.finish(job) == "COMPLETED"
    assert site.attempts(job) == ["NODE_FAIL|1:0|head,n1", "COMPLETED|0:0|head,n2"]
    assert "DUE TO NODE FAILURE" in site.read(f"slurm-{job}.out")
    site.n1.power_on()
    site.await_nodes("idle", "n1")


def test_a_reboot_is_noticed_without_waiting_for_the_timeout(site):
    job = site.submit("-w n1", WAIT)
    site.await_text(f"slurm-{job}.out", "attempt 0")
    site.n1.power_off()
    site.n1.power_on()
    site.await_text(f"slurm-{job}.out", "attempt 1")
    assert states(site, job) == ["NODE_FAIL", "RUNNING"]

"""kill -9 of each of Stoker's processes."""

from tests.faults.deployment import AGENT, COMMAND_SERVER, CONTROLLER, COUNT, KEEPER, WAIT
from tests.support.cluster import wait_until


def test_a_job_outlasts_the_controller_its_agents_and_its_command_server(site):
    job = site.submit("-w n1,n2", COUNT)
    for rank in (0, 1):
        site.await_text(f"slurm-{job}.out", f"{rank}: 1\n")
    for host, victim in ((site.n1, COMMAND_SERVER), (site.head, CONTROLLER), (site.n2, AGENT), (site.n1, AGENT)):
        host.kill(victim)
        site.await_growth(f"slurm-{job}.out")
    site.path("stop").touch()
    site.check_count(job, tasks=2)


def test_a_keepers_jobs_are_requeued_or_fail_and_leave_no_process(site):
    script = f"setsid flock held.$SLURM_JOB_ID.$SLURM_RESTART_COUNT sleep 600 & {WAIT}"
    again, once = (site.submit(f"-w n1 {option}", script) for option in ("--requeue", "--no-requeue"))
    for job in (again, once):
        wait_until(site.path(f"held.{job}.").exists, "the job's daemon")
    site.n1.kill(KEEPER)

    site.await_text(f"slurm-{again}.out", "attempt 1")
    assert site.finish(once) == "NODE_FAIL"
    site.head.sh(f"flock --nonblock held.{again}. flock --nonblock held.{once}. true", user="ada")
    site.path("stop").touch()
    assert site.finish(again) == "COMPLETED"
    assert [attempt.split("|")[0] for attempt in site.attempts(again)] == ["NODE_FAIL", "COMPLETED"]


def test_a_job_that_comes_while_the_next_keeper_starts_is_not_lost(site):
    [lost] = site.n1.processes(KEEPER)
    site.n1.kill(KEEPER)
    [successor] = wait_until(lambda: [keeper for keeper in site.n1.processes(KEEPER) if keeper != lost], "a keeper")
    successor.suspend()
    try:
        # Time for the agent to take it as its keeper: a credential comes from the same event loop.
        site.n1.sh("stoker status", user="ada")
        job = site.submit("-w n1 --no-requeue", "true")
        site.await_state(job, "RUNNING")
    finally:
        successor.resume()
    assert site.finish(job) == "COMPLETED"


def test_a_keeper_lost_while_the_controller_is_away_is_not_taken_for_the_scripts_failure(site):
    job = site.submit("-w n1,n2 --no-requeue", "srun -l bash -c 'echo up; exec sleep 600'")
    site.await_text(f"slurm-{job}.out", "1: up")
    site.head.sh("systemctl stop stoker-controller")
    site.n2.kill(KEEPER)
    wait_until(lambda: site.n2.processes(KEEPER), "the next keeper")
    site.head.sh("systemctl start stoker-controller")
    assert site.finish(job) == "NODE_FAIL"


def test_sbatch_waits_for_a_controller_that_is_away(site):
    site.n1.sh("squeue", user="ada")
    site.n1.kill(COMMAND_SERVER)
    site.head.sh("systemctl stop stoker-controller")
    sbatch = site.n1.start("env -u STOKER_PATIENCE sbatch --parsable -J patient --wrap true", user="ada")
    wait_until(lambda: site.n1.processes(COMMAND_SERVER), "a command server")
    site.head.sh("systemctl start stoker-controller")
    printed, complaint = sbatch.communicate()
    assert (printed.split(), complaint) == ([site.ask("sacct -anPX --name=patient -o JobID")], "")


def test_sbatch_makes_one_job_although_the_answer_was_lost(site):
    site.n1.sh("squeue", user="ada")
    # The request arrives on the connection that squeue has left open, and all that comes back goes astray.
    site.head.sh(f"ip neighbour replace {site.n1.address} dev eth0 lladdr 02:00:00:00:00:ff")
    try:
        sbatch = site.n1.start("sbatch --parsable --hold -J unanswered --wrap true", user="ada")
        job = wait_until(lambda: site.ask("squeue -h -n unanswered -o %i"), "the job")
        site.head.kill(CONTROLLER)
        site.n1.kill(COMMAND_SERVER)
    finally:
        site.head.sh(f"ip neighbour delete {site.n1.address} dev eth0")
    assert (sbatch.communicate(), sbatch.returncode) == ((f"{job}\n", ""), 0)
    assert site.ask("squeue -h -n unanswered -o %i") == job

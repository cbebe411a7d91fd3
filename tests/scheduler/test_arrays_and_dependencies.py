import pytest

from stoker.config.model import ControllerConfig
from stoker.errors import StokerError
from stoker_protos.controller_pb2 import JobControl
from tests.scheduler.simulation import Simulation


def test_an_array_is_one_record_until_tasks_start(sim):
    array = sim.submit("-a 0-999999")
    assert (len(sim.cluster.jobs), sim.job(array).array.tasks) == (9, "8-999999")
    sim.cancel(array)
    assert not sim.cluster.jobs
    assert len(sim.cluster.family(array)) == 9


def test_the_last_task_keeps_the_arrays_id(sim):
    array = sim.submit("-a 1-3")
    assert [sim.job(f"{array}_{task}").id for task in (1, 2, 3)] == [array + 1, array + 2, array]


def test_a_throttle_holds_tasks_back_and_can_be_raised(sim):
    array = sim.submit("-a 1-5%2")
    assert sim.states(f"{array}_2", f"{array}_3") == ["RUNNING", "JobArrayTaskLimit"]
    sim.end_step(f"{array}_1")
    assert sim.states(f"{array}_3", f"{array}_4") == ["RUNNING", "JobArrayTaskLimit"]
    sim.control(array, update=JobControl.Update(array_throttle=3))
    assert sim.states(f"{array}_4", f"{array}_5") == ["RUNNING", "JobArrayTaskLimit"]


def test_tasks_cancelled_together_stay_one_record(sim):
    array = sim.submit("-H -a 1-9")
    sim.cancel(f"{array}_[2-4]")
    assert sorted(job.array.tasks for job in sim.cluster.family(array)) == ["1,5-9", "2-4"]


@pytest.mark.parametrize(
    ("kind", "code", "state"),
    [
        ("afterok", 0, "RUNNING"),
        ("afterok", 1, "DependencyNeverSatisfied"),
        ("afternotok", 0, "DependencyNeverSatisfied"),
        ("afternotok", 1, "RUNNING"),
        ("afterany", 1, "RUNNING"),
    ],
)
def test_a_dependency_is_judged_alike_before_and_after_its_job_ends(sim, kind, code, state):
    parent = sim.submit()
    early = sim.submit(f"-d {kind}:{parent}")
    assert sim.state(early) == "Dependency"
    sim.end_step(parent, code=code)
    assert sim.states(early, sim.submit(f"-d {kind}:{parent}")) == [state, state]


def test_after_waits_for_the_start_and_its_delay(sim):
    job = sim.submit(f"-d after:{sim.submit()}+2")
    sim.wait(119)
    assert sim.state(job) == "Dependency"
    sim.wait(1)
    assert sim.state(job) == "RUNNING"


def test_one_failed_alternative_does_not_doom_the_other(sim):
    bad, good = sim.submit(), sim.submit()
    job = sim.submit(f"-d afterok:{bad}?afterok:{good}")
    sim.end_step(bad, code=1)
    assert sim.state(job) == "Dependency"
    sim.end_step(good)
    assert sim.state(job) == "RUNNING"


def test_a_requeue_does_not_count_as_an_end(sim):
    parent = sim.submit()
    job = sim.submit(f"-d afterany:{parent}")
    sim.control(parent, requeue=JobControl.Requeue())
    assert sim.states(parent, job) == ["RUNNING", "Dependency"]


def test_a_broken_chain_is_cancelled_to_its_end(sim):
    chain = [sim.submit()]
    for _ in range(20):
        chain.append(sim.submit(f"-d afterok:{chain[-1]} --kill-on-invalid-dep=yes"))
    sim.end_step(chain[0], code=1)
    assert set(sim.states(*chain[1:])) == {"CANCELLED"}


def test_aftercorr_pairs_tasks_even_those_that_ended_earlier(sim):
    parent = sim.submit("-a 1-4")
    sim.end_step(f"{parent}_2")
    child = sim.submit(f"-a 1-4 -d aftercorr:{parent}")
    sim.end_step(f"{parent}_4", code=1)
    sim.end_step(f"{parent}_1")
    tasks = (f"{child}_{task}" for task in range(1, 5))
    assert sim.states(*tasks) == ["RUNNING", "RUNNING", "Dependency", "DependencyNeverSatisfied"]


def test_singletons_of_one_name_take_turns(sim):
    first, second, third = (sim.submit("-J chain -d singleton") for _ in range(3))
    sim.end_step(first)
    assert sim.states(second, third) == ["RUNNING", "Dependency"]


def test_a_dependency_on_an_id_yet_to_be_given_is_no_dependency(sim):
    assert sim.state(sim.submit(f"-d afterany:{sim.cluster.next_job_id}")) == "RUNNING"


def test_unknown_and_circular_dependencies_are_refused(sim):
    with pytest.raises(StokerError, match="there is no job 99"):
        sim.submit("-d afterok:99")
    first = sim.submit("-H")
    second = sim.submit(f"-d afterok:{first}")
    with pytest.raises(StokerError, match="Circular"):
        sim.update(first, f"-d afterok:{second}")


def test_an_array_sends_one_mail_for_its_start_and_one_for_its_end():
    sim = Simulation(controller=ControllerConfig(mail_program="mail"))
    array = sim.submit("-a 1-2 --mail-type=ALL --mail-user=ada@example.org")
    sim.end_step(f"{array}_1", code=3)
    sim.end_step(f"{array}_2")
    assert [(mail.recipient, mail.subject.split(" Name=job ")[1]) for mail in sim.mails] == [
        ("ada@example.org", "Began, Queued time 00:00:00"),
        ("ada@example.org", "Failed, Run time 00:00:00, FAILED, ExitCode 3"),
    ]
    assert sim.mails[0].subject.startswith(f"Slurm Array Summary Job_id={array}_* ({array}) ")


@pytest.mark.parametrize(("typed", "sent"), [("a@b, c@d", ["a@b,c@d"]), ("-oQ", []), ("|sh,/etc/x,ada", ["ada"])])
def test_mail_goes_only_to_what_can_be_an_address(typed, sent):
    sim = Simulation(controller=ControllerConfig(mail_program="mail"))
    sim.submit(f"--mail-type=BEGIN --mail-user='{typed}'")
    assert [mail.recipient for mail in sim.mails] == sent


def test_a_cancelled_job_has_ended_but_not_failed():
    sim = Simulation(controller=ControllerConfig(mail_program="mail"))
    sim.cancel(sim.submit("--mail-type=FAIL"))
    sim.cancel(job := sim.submit("--mail-type=END,FAIL"))
    (mail,) = sim.mails
    told = [mail.variables[f"SLURM_JOB_{name}"] for name in ("ID", "MAIL_TYPE", "STATE")]
    assert told == [str(job), "Ended", "CANCELLED"]

"""Old history goes, in slices, with all that belongs to it; and nothing that is still needed goes with it."""

from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import Inheritance, Job
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store import pruning
from tests.scheduler.simulation import ADMIN


def sweep(sim, ended_before=0, up_to_id=0):
    return pruning.prune_jobs(sim.store.connection, ended_before, up_to_id, sim.cluster.needs_history_of)


def prune(sim, **limits):
    list(sweep(sim, **limits))
    return stored(sim, "DISTINCT id FROM jobs")


def stored(sim, what):
    return sorted(value for (value,) in sim.store.connection.execute(f"SELECT {what}"))


def finished(sim, options="", **fields):
    job = sim.submit(options, **fields)
    sim.end_step(job)
    return job


def test_an_old_job_goes_with_its_attempts_steps_events_and_blobs(sim):
    old = sim.submit("-J old", inheritance=Inheritance(environment=[b"SHARED=1"]))
    sim.step(old)
    sim.control(old, requeue=JobControl.Requeue())
    sim.end_step(old)
    sim.wait(100)
    new = finished(sim, "-J new", inheritance=Inheritance(environment=[b"SHARED=1"]))
    newest = finished(sim, "-J new", inheritance=Inheritance(environment=[b"SHARED=1"]))

    assert prune(sim, ended_before=sim.now - 50) == [new, newest]
    assert stored(sim, "DISTINCT job_id FROM events") == stored(sim, "DISTINCT job_id FROM steps") == [new, newest]
    assert stored(sim, "digest FROM blobs") == sorted([sim.job(new).script_digest, sim.job(new).inheritance_digest])


def test_what_is_live_retained_or_waited_for_stays_and_no_id_is_used_twice(sim):
    running, retained, awaited = sim.submit(), finished(sim, "--retain=1d"), sim.submit()
    waiting = sim.submit(f"--dependency=after:{awaited}+600")
    sim.end_step(awaited)
    finished(sim)
    newest = finished(sim)
    sim.wait(100)
    assert prune(sim, ended_before=sim.now) == [running, retained, awaited, waiting, newest]
    sim.restart()
    assert sim.submit() == newest + 1


def test_an_array_stays_whole_until_it_is_over(sim):
    array = sim.submit("--array=1-3")
    sim.end_step(f"{array}_1")
    sim.end_step(f"{array}_3")
    newest = finished(sim)
    sim.wait(100)
    assert len(prune(sim, ended_before=sim.now)) == 4
    sim.end_step(f"{array}_2")
    sim.wait(100)
    assert prune(sim, ended_before=sim.now) == [array, newest]
    assert prune(sim, ended_before=sim.now) == [newest]


def test_history_can_be_limited_by_count(sim):
    jobs = [finished(sim) for _ in range(5)]
    assert prune(sim, up_to_id=jobs[2]) == jobs[3:]


def test_a_leap_in_the_ids_does_not_count_as_jobs(store):
    assert pruning.last_id_beyond(store, 1) == 0
    attempts = [(1, 0), (2, 0), (1_000_003, 0), (1_000_003, 1)]
    store.commit(Changes(jobs={key: Job(id=key[0], attempt=key[1]) for key in attempts}))
    assert [pruning.last_id_beyond(store, count) for count in (1, 2, 3, 100)] == [2, 1, 0, 0]


def test_no_slice_deletes_more_than_its_allowance_even_of_one_job(sim):
    job = sim.submit()
    for _ in range(3 * pruning.SLICE_ROWS):
        sim.cluster.log(sim.job(job), "hint")
    sim.end_step(job)
    newest = finished(sim)
    left = stored(sim, "count(*) FROM events")
    for _ in sweep(sim, up_to_id=job):
        left += stored(sim, "count(*) FROM events")
        assert left[-2] - left[-1] <= pruning.SLICE_ROWS
    assert stored(sim, "DISTINCT job_id FROM events") == stored(sim, "id FROM jobs") == [newest]


def test_old_audit_entries_go(sim):
    for _ in range(3):
        sim.cluster.audit(ADMIN.did("Something", ""))
        sim.wait(10)
        sim.settle()
    list(pruning.prune_audit(sim.store.connection, sim.now - 15))
    assert stored(sim, "id FROM audit") == [3]

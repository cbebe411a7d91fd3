"""When the controller takes a job for hung, and what it does then."""

from stoker.config.model import PartitionConfig
from stoker.jobs import attempt_of
from stoker_protos.job_pb2 import Exit, FailedRank, Hang, StepSpec
from stoker_protos.node_pb2 import Report
from tests.scheduler.simulation import Simulation


def tell(sim, job, *nodes, **stillness):
    for node in nodes or sim.layout(job):
        sim.report(node, stillness=Report.Stillness(attempt=attempt_of(sim.job(job)), **stillness))


def answer(sim, text="stacks"):
    for node, order in sim.sent("dump_stacks"):
        sim.report(node, stacks=Report.Stacks(attempt=order.attempt, text=text))


def logged(sim, job, kind):
    return [event.text for event in sim.store.events(job) if event.kind == kind]


def test_a_job_is_flagged_only_when_idle_on_every_node_and_until_it_stirs(sim):
    job = sim.submit("-N2")
    tell(sim, job, "n1", idle=True)
    assert not sim.job(job).HasField("hang")
    tell(sim, job, "n2", idle=True)
    answer(sim, "a\n\x1b[2Jb" + "c" * 10**6)
    assert [text[:13] for text in logged(sim, job, "stacks")] == ["on n1\na\n?[2Jb", "on n2\na\n?[2Jb"]
    assert sum(map(len, logged(sim, job, "stacks"))) < 140_000
    sim.restart()
    tell(sim, job, idle=True)
    sim.wait(3600)
    assert (sim.state(job), sim.job(job).HasField("hang"), len(logged(sim, job, "hung"))) == ("RUNNING", True, 1)
    tell(sim, job, "n2", idle=False)
    assert not sim.job(job).HasField("hang")


def test_the_jobs_word_beats_the_partitions_and_a_terminal_is_left_alone():
    sim = Simulation(partitions=(PartitionConfig("main", default=True, on_hang="cancel"),))
    jobs = [sim.submit(options) for options in ("", "--on-hang=flag", "--on-hang=ignore", "")]
    sim.step(jobs[3], terminal=StepSpec.Terminal(rows=24, columns=80))
    for job in jobs:
        tell(sim, job, idle=True)
    answer(sim)
    assert sim.states(*jobs) == ["FAILED", "RUNNING", "RUNNING", "RUNNING"]
    assert [sim.job(job).HasField("hang") for job in jobs] == [True, True, False, False]


def test_the_end_waits_for_the_stacks_across_a_restart_but_not_for_ever(sim):
    job = sim.submit("--on-hang=cancel")
    tell(sim, job, idle=True)
    sim.restart()
    sim.wait(59)
    assert (sim.state(job), len(sim.sent("dump_stacks"))) == ("RUNNING", 2)
    sim.wait(1)
    assert (sim.state(job), sim.job(job).reason) == ("FAILED", "Hung")


def test_a_job_that_always_hangs_is_given_up(sim):
    job = sim.submit("--on-hang=requeue")
    for _ in range(4):
        tell(sim, job, idle=True)
        answer(sim)
    assert (sim.state(job), sim.job(job).attempt) == ("FAILED", 3)


def test_ranks_that_wait_are_flagged_only_a_while_after_one_has_failed(sim):
    job = sim.submit("-N2")
    sim.step(job)
    tell(sim, job, waiting={0: True})
    sim.wait(3600)
    failed = FailedRank(rank=1, exit=Exit(signal=11))
    sim.report("n2", rank_failed=Report.RankFailed(attempt=attempt_of(sim.job(job)), step_id=0, failed=failed))
    sim.wait(299)
    assert not sim.job(job).HasField("hang")
    sim.wait(1)
    hang = sim.job(job).hang
    assert (hang.kind, hang.rank, hang.exit.signal) == (Hang.RANK_FAILED, 1, 11)

"""A few seconds of what `make chaos` does."""

from tests.chaos.plan import PARTITION, Fault, make_plan
from tests.chaos.storm import Storm
from tests.chaos.verdict import breaches
from tests.faults.deployment import AGENT, COMMAND_SERVER, CONTROLLER, KEEPER


def test_jobs_come_through_one_fault_of_each_kind(site):
    jobs = [job for job in make_plan(seed=1, job_count=100, fault_count=0)[0] if job.rounds <= 10]
    faults = [
        Fault(AGENT, "n1"),
        Fault(CONTROLLER, "head", hasty=True),
        Fault(PARTITION, "n2", seconds=2),
        Fault(COMMAND_SERVER, "head"),
        Fault(KEEPER, "head"),
    ]
    assert breaches(jobs, Storm(site).run(jobs, faults)) == []

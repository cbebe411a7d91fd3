"""What a seed stands for. It fixes the jobs and the faults; how they interleave is up to the machine."""

import random
from dataclasses import dataclass

from tests.faults.deployment import AGENT, COMMAND_SERVER, CONTROLLER, KEEPER, NAMES

PARTITION = "partition"
# An agent that is killed must be back by then, on however busy a machine.
NODE_TIMEOUT_SECONDS = 75
# The timeout runs only once the silence has been noticed.
LONG_PARTITION_SECONDS = 45 + NODE_TIMEOUT_SECONDS + 10
_FAULTS_PER_LONG_PARTITION = 33
_WEIGHTS = {CONTROLLER: 25, AGENT: 30, KEEPER: 12, COMMAND_SERVER: 15, PARTITION: 18}


@dataclass(frozen=True)
class Job:
    name: str
    submitted_on: str = "head"
    # Each on a node of its own. With none, the script does the work itself.
    tasks: int = 0
    rounds: int = 1
    status: int = 0
    requeue: bool = True

    def command(self):
        requeue = "--requeue" if self.requeue else "--no-requeue"
        options = f"--parsable -J {self.name} -o out/{self.name} -N{self.tasks or 1} {requeue}"
        return f"sbatch {options} job.sh {self.name} {self.tasks} {self.rounds} {self.status}"

    def lines(self, attempt):
        """All that an attempt prints, task by task."""
        ranks = range(self.tasks or 1)
        return [f"{attempt} {rank} {round} {n}\n" for rank in ranks for round in range(self.rounds) for n in range(40)]


@dataclass(frozen=True)
class Fault:
    # The module of the process to kill, or PARTITION.
    kind: str
    host: str
    # For how long the host is cut off, or the daemon is kept down.
    seconds: float = 0
    # It does not wait for the cluster to recover from the one before.
    hasty: bool = False


def make_plan(seed, job_count, fault_count):
    dice = random.Random(seed)
    jobs = [_job(dice, f"j{number}") for number in range(job_count)]
    faults = [_fault(dice) for _ in range(fault_count)]
    for place in range(_FAULTS_PER_LONG_PARTITION // 2, fault_count, _FAULTS_PER_LONG_PARTITION):
        faults[place] = Fault(PARTITION, dice.choice(NAMES), LONG_PARTITION_SECONDS)
    return jobs, faults


def _job(dice, name):
    return Job(
        name,
        submitted_on=dice.choice(NAMES),
        tasks=dice.choice([0, 0, 1, 2]),
        rounds=dice.choices([1, 4, 10, 60], [40, 35, 23, 2])[0],
        status=dice.choice([0, 0, 0, dice.randrange(1, 128), 128 + dice.choice([9, 10, 15])]),
        requeue=dice.random() < 0.7,
    )


def _fault(dice):
    [kind] = dice.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    seconds = dice.uniform(1, 12) if kind == PARTITION else dice.choice([0, 0, 3]) * (kind in (CONTROLLER, AGENT))
    return Fault(kind, "head" if kind == CONTROLLER else dice.choice(NAMES), seconds, hasty=dice.random() < 0.25)

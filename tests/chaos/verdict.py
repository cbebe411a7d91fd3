"""Holding the controller's records against what sbatch answered and what the jobs themselves wrote."""

from collections import Counter
from dataclasses import dataclass

from stoker import hostlist
from tests.chaos.plan import PARTITION
from tests.faults.deployment import KEEPER

# Records have whole seconds, and a job can be sent to a node just before its loss is noticed.
_SLACK_SECONDS = 3


@dataclass
class Blow:
    kind: str
    host: str
    began: float
    ended: float


@dataclass
class Attempt:
    """A line of sacct."""

    job_id: str
    state: str
    exit_code: str
    nodes: str
    start: int
    end: int


@dataclass
class Evidence:
    """All but the blows are by the job's name."""

    blows: list[Blow]
    answers: dict[str, str]
    attempts: dict[str, list[Attempt]]
    ledgers: dict[str, str]
    outputs: dict[str, str]


def breaches(jobs, evidence):
    return [f"{job.name}: {breach}" for job in jobs for breach in _breaches_of(job, evidence)]


def tally(jobs, evidence):
    counts = Counter()
    for job in jobs:
        attempts = evidence.attempts[job.name]
        if attempts and attempts[-1].state == "NODE_FAIL":
            counts["ended as NODE_FAIL"] += 1
        elif attempts:
            how = "after a requeue" if len(attempts) > 1 else "at the first attempt"
            output = "exact" if _has_exact_output(job, evidence) else "incomplete"
            counts[f"ended with their own status {how}, output {output}"] += 1
    return counts


def _breaches_of(job, evidence):
    answer, attempts = evidence.answers.get(job.name, "nothing"), evidence.attempts[job.name]
    if not answer.isdigit():
        yield f"sbatch answered {answer}"
    elif (ids := {attempt.job_id for attempt in attempts}) != {answer}:
        yield f"it was acknowledged as {answer}, and recorded as {sorted(ids)}"
    else:
        yield from _breaches_in_ledger(answer, len(attempts), evidence.ledgers[job.name])
        yield from _breaches_in_ends(job, attempts, evidence)


def _breaches_in_ledger(job_id, attempts, ledger):
    for entry, times in Counter(ledger.splitlines()).items():
        ran_as, attempt, _ = entry.split()
        if times > 1:
            yield f"`{entry}` happened {times} times"
        if ran_as != job_id or int(attempt) >= attempts:
            yield f"`{entry}` is of an attempt that has no record"


def _breaches_in_ends(job, attempts, evidence):
    *earlier, last = attempts
    if any(attempt.state != "NODE_FAIL" for attempt in earlier) or (earlier and not job.requeue):
        yield f"it ended more than once: {[attempt.state for attempt in attempts]}"
    for attempt in attempts:
        if attempt.state == "NODE_FAIL" and not _was_hit(attempt, evidence.blows, KEEPER, PARTITION):
            yield f"no keeper's kill or partition explains {attempt}"
    if last.state == "NODE_FAIL":
        if job.requeue:
            yield "it was not requeued"
        return
    truth = f"{job.status}:0" if job.status < 128 else f"0:{job.status - 128}"
    if (last.state, last.exit_code) != ("FAILED" if job.status else "COMPLETED", truth):
        yield f"it is recorded as {last.state} {last.exit_code}, and was to exit with {truth}"
    if f"{last.job_id} {len(earlier)} ended-{job.status}" not in evidence.ledgers[job.name].splitlines():
        yield "its last attempt did not reach its end"
    # A keeper takes with it what srun has yet to fetch. No other fault may cost a byte.
    if not _has_exact_output(job, evidence) and not _was_hit(last, evidence.blows, KEEPER):
        yield "its output is not what it wrote"


def _has_exact_output(job, evidence):
    number = len(evidence.attempts[job.name]) - 1
    lines = evidence.outputs[job.name].splitlines(keepends=True)
    if number:
        lines = [line for line in lines if line.startswith(f"{number} ")]
    return sorted(lines, key=lambda line: line.split()[1:2]) == job.lines(number)


def _was_hit(attempt, blows, *kinds):
    nodes = hostlist.expand(attempt.nodes)
    return any(
        # With `head` cut off, the controller is too.
        (blow.host in nodes or (blow.kind, blow.host) == (PARTITION, "head"))
        and blow.began - _SLACK_SECONDS <= attempt.end
        and attempt.start <= blow.ended + _SLACK_SECONDS
        for blow in blows
        if blow.kind in kinds
    )

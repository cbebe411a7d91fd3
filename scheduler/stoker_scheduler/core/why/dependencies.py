"""Which job a dependency waits for, or was broken by."""

import shlex
from collections import deque
from itertools import islice

from stoker.jobs import has_ended, state_name
from stoker.why import words
from stoker_protos.job_pb2 import COMPLETED, FAILED, PENDING, Dependency, Job, State
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import arrays, dependencies, listing
from stoker_scheduler.core.cluster import Cluster, namesakes_of

_MOST_NAMED = 4
# Up a pipeline, in search of a job that will never start.
_MOST_VISITED = 200
_NEEDS = {"after": "start", "afterany": "end", "afterok": "succeed", "aftercorr": "succeed", "afternotok": "fail"}


def name_breaker(cluster: Cluster, answer: Explanation, job: Job) -> bool:
    """Returns whether it can never start, by a condition of its own or one of a job that it waits for."""
    frontier, seen = deque([(job, job)]), {job.id}
    while frontier and len(seen) < _MOST_VISITED:
        waiter, first_link = frontier.popleft()
        if dependencies.can_never_be_met(waiter):
            _tell_of_breaker(cluster, answer, job, waiter, first_link)
            return True
        # Where any one condition is enough, another may yet be met.
        for condition in () if waiter.any_dependency else islice(waiter.dependencies, _MOST_VISITED):
            for target in dependencies.targets(cluster, waiter, condition)[:_MOST_NAMED]:
                if target.state == PENDING and target.id not in seen:
                    seen.add(target.id)
                    frontier.append((target, target if waiter is job else first_link))
    return False


def name_awaited(cluster: Cluster, answer: Explanation, job: Job) -> None:
    told = [_awaited(cluster, job, condition) for condition in job.dependencies[:_MOST_NAMED]]
    if (count := len(job.dependencies)) == 1:
        answer.headline = f"It waits for {told[0]}."
        return
    answer.headline = f"It waits for {'one' if job.any_dependency else 'all'} of {count} dependencies."
    answer.evidence.extend(f"For {each}." for each in told)
    answer.evidence.extend([f"And {count - len(told)} more."] if count > len(told) else [])


def _tell_of_breaker(cluster: Cluster, answer: Explanation, job: Job, broken: Job, first_link: Job) -> None:
    condition = next(condition for condition in broken.dependencies if condition.failed)
    targets = dependencies.targets(cluster, broken, condition)
    breaker = next((target for target in targets if target.state != COMPLETED), next(iter(targets), None))
    answer.broken_by = words.label(breaker) if breaker else str(condition.job_id)
    fate = _fate(cluster, breaker) if breaker else "is no longer on record"
    cause = f"job {words.shortened(answer.broken_by)} had to {_NEEDS[condition.kind]}, and it {fate}"
    answer.headline = f"It {'could' if has_ended(job) else 'can'} never start: {cause}."
    if broken is not job:
        link = "" if first_link is broken else f", and through that for job {words.label(broken)}"
        answer.evidence.append(f"It waits for job {words.label(first_link)}{link}, whose dependency that was.")
    if breaker and breaker.state != COMPLETED and breaker.user.name == job.user.name:
        answer.advice.add(text="See what went wrong there.", command=f"stoker why {shlex.quote(words.label(breaker))}")


def _awaited(cluster: Cluster, job: Job, condition: Dependency) -> str:
    if condition.kind == "singleton":
        rivals = (cluster.jobs[other] for other in sorted(cluster.namesakes[namesakes_of(job)]))
        rival = next((rival for rival in rivals if arrays.submission_id(rival) != arrays.submission_id(job)), None)
        return f"job {words.label(rival)}, of the same name, to end" if rival else "the jobs of the same name to end"
    need = _NEEDS[condition.kind] + (f", plus {condition.delay_minutes} min" if condition.delay_minutes else "")
    targets = dependencies.targets(cluster, job, condition)
    if len(targets) == 1 and not condition.whole_array:
        return f"job {words.label(targets[0])} to {need}; that one {_fate(cluster, targets[0])}"
    return f"the tasks of job {condition.job_id} to {need}"


def _fate(cluster: Cluster, job: Job) -> str:
    if job.state == PENDING:
        return f"is waiting ({listing.explained(cluster, job).reason or 'None'})"
    if not has_ended(job):
        return f"is {state_name(job).lower()}"
    if job.state == FAILED and job.reason in ("NonZeroExitCode", "RaisedSignal"):
        return words.ending(job.exit)
    return "succeeded" if job.state == COMPLETED else f"ended as {State.Name(job.state)}"

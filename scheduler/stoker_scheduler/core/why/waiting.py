"""Why a job waits: what blocks it, who is ahead, when it should start, and what would start it now."""

from itertools import islice
from math import inf

from stoker.jobs import time_limit_at
from stoker.text import counted
from stoker.units import format_bytes
from stoker.why import words
from stoker_protos.job_pb2 import Job
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import listing, review
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Plan
from stoker_scheduler.core.judge import MOST_CLAIMS
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.rehearsal import Rehearsal, foretell
from stoker_scheduler.core.shape import shape_of
from stoker_scheduler.core.sharing import limits, preemption
from stoker_scheduler.core.vacancies import YEAR_MINUTES
from stoker_scheduler.core.why import dependencies, refusals
from stoker_scheduler.core.why.remedies import remedies

_MOST_RIVALS_NAMED = 3
# A start further off than this rests on a job that has no time limit.
_FORESEEABLE_SECONDS = 60 * YEAR_MINUTES / 2
# What no amount of waiting mends, unless an admin changes the cluster.
_HOPELESS = frozenset({"PartitionConfig", "PartitionTimeLimit", "PartitionNodeLimit", "ReservationDeleted"})


def judge(cluster: Cluster, answer: Explanation, job: Job) -> None:
    job = listing.explained(cluster, job)
    answer.verdict, answer.reason, answer.headline = Explanation.WAITING, job.reason, job.explanation
    rehearsal = Rehearsal(cluster, job)
    if job.id in cluster.queue:
        _queued(cluster, answer, job, rehearsal)
    elif not job.hold and job.dependencies:
        _dependent(cluster, answer, job)
    elif not job.hold:
        answer.expected_start = job.expected_start
    found = remedies(cluster, job, rehearsal)
    answer.advice.extend(found)
    if not found and job.id in cluster.queue and answer.verdict == Explanation.WAITING:
        answer.advice.add(text="No smaller request was found that would start now.")


def _dependent(cluster: Cluster, answer: Explanation, job: Job) -> None:
    if dependencies.name_breaker(cluster, answer, job):
        answer.verdict = Explanation.NEVER_STARTS
        answer.evidence.append("It stays in the queue until it is cancelled, or the dependency is changed.")
    else:
        dependencies.name_awaited(cluster, answer, job)


def _queued(cluster: Cluster, answer: Explanation, job: Job, rehearsal: Rehearsal) -> None:
    answer.evidence.append(_request(job))
    prospects = prospects_of(cluster, shape := shape_of(job))
    if job.reason in _HOPELESS or all(limits.lasting_obstacle(cluster, shape, each) for each in prospects):
        answer.verdict, answer.headline = Explanation.NEVER_STARTS, f"It cannot start as it is. {job.explanation}"
    if not Wait(job.reason).is_for_nodes:
        if answer.verdict == Explanation.WAITING and job.reason.startswith(limits.REASON_PREFIXES):
            answer.evidence.extend(_at_the_limit(cluster, limits.jobs_in_the_way(cluster, shape, prospects[0])))
        return
    answer.nodes.extend(refusals.summary(cluster, job, rehearsal))
    if all(prospect.obstacle for prospect in prospects):
        return
    ahead = list(islice(rehearsal.ahead(), words.MOST_COUNTED_AHEAD))
    answer.ahead_count = len(ahead)
    if job.reason == "Priority" and ahead:
        count = f"{len(ahead)} or more jobs" if len(ahead) == words.MOST_COUNTED_AHEAD else counted(len(ahead), "job")
        answer.headline = f"It waits behind {count}."
    _, plans = foretell(cluster, until=ahead[:_MOST_RIVALS_NAMED][-1]) if ahead else (None, {})
    for rival in (cluster.jobs[job_id] for job_id in ahead[:_MOST_RIVALS_NAMED]):
        start = _foreseen(cluster, plan.start) if (plan := plans.get(rival.id)) else 0
        cause = _precedence(cluster, rival, job)
        answer.ahead.add(
            job=words.label(rival), user=rival.user.name, wanted=rival.wanted, cause=cause, expected_start=start
        )
    if plan := rehearsal.expected_start():
        answer.expected_start = _foreseen(cluster, plan.start)
        answer.may_start_later = len(ahead) >= MOST_CLAIMS or any(cluster.jobs[each].array.tasks for each in ahead)
        if job.reason == "Resources" and job.id not in cluster.preemptors and (holders := _in_its_way(cluster, plan)):
            answer.headline = f"It {'' if ahead else 'is first in line, and '}waits for {holders} to end."
        if not answer.expected_start:
            answer.evidence.append("When it starts cannot be told, for a job in its way has no time limit.")
        elif 0 < job.request.deadline < plan.start + 60 * (job.request.min_time_minutes or job.time_limit_minutes):
            answer.evidence.append("Unless jobs in its way end early, it will miss its --deadline and never run.")
    if exempt_until := _end_of_exemption(cluster, job, prospects):
        left = words.length(exempt_until - cluster.now)
        answer.evidence.append(f"It may start sooner: a job that it can preempt is exempt for only {left} more.")


def _at_the_limit(cluster: Cluster, holders: list[Job]) -> list[str]:
    if not holders:
        return []
    holders.sort(key=lambda job: time_limit_at(job) or inf)
    end = time_limit_at(holders[0])
    soon = f"; {'the first' if holders[1:] else 'it'} ends within {words.length(end - cluster.now)}" if end else ""
    return [f"Running against that limit: {_named(holders)}{soon}."]


def _end_of_exemption(cluster: Cluster, job: Job, prospects: list[Prospect]) -> float:
    if job.id in cluster.preemptors or not preemption.is_open_to(cluster, shape := shape_of(job)):
        return 0
    ends = (end for each in prospects for _, end in preemption.outranked(cluster, shape, each.partition))
    return min((end for end in ends if end > cluster.now), default=0)


def _in_its_way(cluster: Cluster, plan: Plan) -> str:
    holders = {job_id for portion in plan.portions for job_id in cluster.nodes[portion.node].shares}
    ends = sorted(((cluster.vacancies.expected_end(job_id), job_id) for job_id in holders), reverse=True)
    leaving = [cluster.jobs[job_id] for end, job_id in ends if end <= plan.start]
    return _named(leaving) if leaving else ""


def _named(jobs: list[Job]) -> str:
    others = f" and {counted(len(jobs) - 1, 'other')}" if len(jobs) > 1 else ""
    return f"job {words.label(jobs[0])} ({jobs[0].user.name}){others}"


def _request(job: Job) -> str:
    wanted = job.wanted
    parts = [counted(wanted.gpus, "GPU")] if wanted.gpus else []
    parts += [counted(wanted.shards, "GPU shard")] if wanted.shards else []
    parts += [
        counted(wanted.cpus, "CPU"),
        *([f"{format_bytes(wanted.memory_mb << 20)} of memory"] if wanted.memory_mb else []),
    ]
    what = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    where = f"{counted(wanted.nodes, 'node')} of {' or '.join(job.request.partitions)}"
    length = f"for {words.length(60 * job.time_limit_minutes)}" if job.time_limit_minutes else "with no time limit"
    return f"It asks for {what} on {where}, {length}."


def _foreseen(cluster: Cluster, start: float) -> float:
    return start if start - cluster.now < _FORESEEABLE_SECONDS else 0


def _precedence(cluster: Cluster, rival: Job, job: Job) -> str:
    (_, theirs), (_, own) = review.place_of(cluster, rival), review.place_of(cluster, job)
    if theirs.negated_tier != own.negated_tier:
        return "its partition goes first"
    if rival.id in cluster.preemptors:
        return "it has preempted other jobs"
    if cluster.priorities.yields(job.request.qos) > cluster.priorities.yields(rival.request.qos):
        return f"QOS {job.request.qos} can be preempted, and so goes last"
    if (higher := cluster.priorities.of(rival)) != (lower := cluster.priorities.of(job)):
        if cluster.priorities.keeps_its_place(rival):
            return "it has waited long, and keeps its place"
        factor = cluster.priorities.deciding_factor(rival, job)
        return f"priority {higher} against {lower}" + (f", mostly by {factor}" if factor else "")
    return "submitted earlier"

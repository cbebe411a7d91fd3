"""The whole answer about one job."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker.jobs import has_ended, node_names
from stoker.text import legible
from stoker.why import usage
from stoker.why.words import label
from stoker_protos.job_pb2 import PENDING, RUNNING, Job, JobEvent, Step
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.why import dependencies, ended, next_steps, running, waiting
from stoker_scheduler.core.why.timeline import timeline


@dataclass(frozen=True)
class Dossier:
    """What is on record of one attempt."""

    job: Job
    steps: Sequence[Step] = ()
    events: Sequence[JobEvent] = ()
    previous: "Dossier | None" = None


def explain(cluster: Cluster, dossier: Dossier) -> Explanation:
    """A waiting job must be the cluster's own record."""
    job = dossier.job
    answer = verdict_on(cluster, dossier)
    if dossier.previous:
        answer.previous.CopyFrom(verdict_on(cluster, dossier.previous))
    # When a job fails as soon as its rank does, the end is all that the story needs.
    is_news = answer.other_ranks or (answer.HasField("failure") and not has_ended(job))
    answer.timeline.extend(timeline(job, dossier.events, answer.failure if is_news else None))

    if job.state != PENDING and answer.verdict != Explanation.LAUNCH_FAILURE:
        nodes = [cluster.nodes[name].record for name in node_names(job) if name in cluster.nodes]
        answer.usage.extend(usage.uses(job, cluster.now, usage.gpu_memory_bytes(job, nodes)))
        answer.usage_notes.extend(usage.notes(job, cluster.now, nodes))
        if not job.usage.ByteSize() and has_ended(job):
            # Its nodes were lost, or have yet to report.
            del answer.usage[1:]
    _add_entrance(cluster, answer, job)
    return answer


def verdict_on(cluster: Cluster, dossier: Dossier) -> Explanation:
    job = dossier.job
    answer = heading(cluster, job)
    if job.state == PENDING:
        waiting.judge(cluster, answer, job)
    elif has_ended(job):
        blamed = ended.judge(answer, job, dossier.steps)
        if answer.verdict == Explanation.BROKEN_DEPENDENCY:
            dependencies.name_breaker(cluster, answer, job)
        answer.advice.extend(next_steps.advise(cluster, answer, job, blamed))
    else:
        running.judge(cluster, answer, job, dossier.steps)
    return answer


def heading(cluster: Cluster, job: Job) -> Explanation:
    return Explanation(
        job=label(job),
        name=legible(job.request.name),
        user=job.user.name,
        state=job.state,
        reason=job.reason,
        attempt=job.attempt,
        at=cluster.now,
    )


def _add_entrance(cluster: Cluster, answer: Explanation, job: Job) -> None:
    if job.state != RUNNING and job.retained_until <= cluster.now:
        return
    names = node_names(job)
    alive = [name for name in names if name in cluster.nodes and cluster.nodes[name].record.responding]
    if node := answer.failure.node if answer.failure.node in alive else next(iter(alive), None):
        answer.enter = f"stoker shell {label(job)}" + (f" --node {node}" if node != names[0] else "")
        answer.retained_until = job.retained_until

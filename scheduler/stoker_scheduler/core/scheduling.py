"""One pass over the queue: by priority, with backfill."""

from collections.abc import Iterator

from stoker_scheduler.core import arrays, lifecycle
from stoker_scheduler.core.agenda import Order
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Plan
from stoker_scheduler.core.judge import Judge
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import PRIORITY, RESOURCES, Line, Wait
from stoker_scheduler.core.sharing import limits, preemption

# How often a job that waits for usage to fade is tried again.
_FADING_SECONDS = 60


def schedule(cluster: Cluster) -> None:
    agenda = cluster.agenda
    cluster.pass_at = None
    preemption.drop_void_promises(cluster)
    cluster.priorities.promote_oldest()
    agenda.begin_pass()
    for line, found in verdicts(cluster, Judge(cluster)):
        if isinstance(found, Wait):
            entry = agenda.entries[line]
            line.wait, entry.explained_in = _meanwhile(cluster, line, found), agenda.passes
            entry.group.wait = PRIORITY if found is RESOURCES else found
        else:
            cluster.priorities.note_start(line)
            job = arrays.first_task(cluster, cluster.jobs[line.ranks[0].job_id])
            lifecycle.start(cluster, job, found)
            arrays.apply_throttle(cluster, job)


def _meanwhile(cluster: Cluster, line: Line, wait: Wait) -> Wait:
    """Do what can be done for a line that must wait."""
    if wait is RESOURCES:
        cluster.priorities.note_head(line)
    if wait in (RESOURCES, PRIORITY) and preemption.is_open_to(cluster, line.shape):
        prospects = _allowed(cluster, line)
        return wait if isinstance(prospects, Wait) else preemption.make_room(cluster, line, prospects) or wait
    cluster.preemptors.pop(line.ranks[0].job_id, None)
    if limits.eases_with_time(wait):
        cluster.look_again_by(cluster.now + _FADING_SECONDS)
    return wait


def _allowed(cluster: Cluster, line: Line) -> list[Prospect] | Wait:
    prospects = [prospect for prospect in prospects_of(cluster, line.shape) if not prospect.obstacle]
    return limits.within_limits(cluster, line.shape, prospects) if prospects else []


def verdicts(
    cluster: Cluster, judge: Judge, before: Order | None = None, without: int = 0
) -> Iterator[tuple[Line, Plan | Wait]]:
    """For each line that is worth trying, in order. One that gets a plan comes up again, with its next job."""
    walk = cluster.agenda.walk(judge.is_hopeless)
    for line in walk:
        if before is not None and cluster.agenda.entries[line].order >= before:
            return
        if line.ranks[0].job_id == without and len(line.ranks) == 1:
            walk.pass_line(line)
            continue
        prospects = judge.open_prospects(line.shape)
        if isinstance(prospects, Wait):
            walk.pass_line(line)
            yield line, prospects
        elif plan := judge.plan(line.shape, prospects):
            yield line, plan
        else:
            (walk.pass_group if judge.is_impartial else walk.pass_line)(line)
            yield line, judge.block(line, prospects)


def wait_of(cluster: Cluster, job_id: int) -> Wait:
    """A pass notes why the lines that it tries wait. The others learn of it when one of their jobs is shown."""
    if job_id in cluster.preemptors:
        return preemption.LEAVING
    agenda, line = cluster.agenda, cluster.queue.line_of(job_id)
    if (entry := agenda.entries.get(line)) and entry.explained_in != agenda.passes:
        limit = _allowed(cluster, line)
        line.wait, entry.explained_in = limit if isinstance(limit, Wait) else entry.group.wait, agenda.passes
    return cluster.queue.wait_of(job_id)

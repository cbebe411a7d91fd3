"""The smallest changes that would start a waiting job now.

Each is put through all that `scontrol update` and the next pass would do with it, so none is a guess.
"""

import shlex
from bisect import bisect_left
from collections.abc import Sequence

from stoker.errors import StokerError
from stoker.why.words import label
from stoker_protos.controller_pb2 import JobControl
from stoker_protos.job_pb2 import Job, JobRequest
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import arrays, job_update, review, vetting
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.rehearsal import Rehearsal
from stoker_scheduler.core.why import concessions
from stoker_scheduler.core.why.concessions import Change, Scale

_MOST_OFFERED = 3
_MOST_AT_ONCE = 3
# On a short scale, every step is tried: some counts of GPUs do not go with the rest of a request.
_MOST_TRIED_IN_TURN = 16
# A gap before a job ahead shrinks while the user reads and types.
_SPARE_MINUTES = 2


def remedies(cluster: Cluster, job: Job, rehearsal: Rehearsal) -> list[Explanation.Advice]:
    trial = _Trial(cluster, job, rehearsal)
    if job.id not in cluster.queue:
        gates = _gates(cluster, job)
        return [_advice(job, gates)] if (gates or job.hold == Job.BY_USER) and trial.starts(gates) else []
    scales = concessions.scales(cluster, job)
    singles = [change for change in concessions.alternatives(cluster, job) if trial.starts([change])][:2]
    singles += filter(None, (trial.least_of(scale, []) for scale in scales))
    if singles:
        return [_advice(job, [change]) for change in sorted(singles, key=lambda change: change.loss)[:_MOST_OFFERED]]
    together = trial.least_of_all(scales)
    return [_advice(job, together)] if 0 < len(together) <= _MOST_AT_ONCE else []


def _gates(cluster: Cluster, job: Job) -> list[Change]:
    """What opens those that keep it out of the queue."""
    gates = []
    if job.dependencies:
        gates.append(Change("without its dependency", "Dependency=", JobRequest(dependency="")))
    if job.request.begin_at > cluster.now:
        gates.append(Change("without --begin", "StartTime=now", JobRequest(begin_at=cluster.now)))
    return gates


class _Trial:
    def __init__(self, cluster: Cluster, job: Job, rehearsal: Rehearsal) -> None:
        self._cluster, self._job, self._rehearsal = cluster, job, rehearsal
        self._time_caps = concessions.time_caps(cluster, job)

    def starts(self, changes: Sequence[Change]) -> bool:
        request = JobRequest()
        for change in changes:
            request.MergeFrom(change.request)
        if not self._starts_with(request):
            return False
        if not request.time_limit_minutes or request.time_limit_minutes in self._time_caps:
            return True
        request.time_limit_minutes += _SPARE_MINUTES
        return self._starts_with(request)

    def least_of(self, scale: Scale, others: Sequence[Change]) -> Change | None:
        def is_enough(value: int) -> bool:
            return self.starts([*others, scale.change(value)])

        values = scale.values
        if len(values) > _MOST_TRIED_IN_TURN:
            # Most often nothing will do, and that takes one try.
            values = values[bisect_left(values, True, key=is_enough) :][:1] if is_enough(values[-1]) else ()
        return next(map(scale.change, filter(is_enough, values)), None)

    def least_of_all(self, scales: Sequence[Scale]) -> list[Change]:
        """Give up everything, and then take back what can be had, the dearest first."""
        given = {index: scale.change(scale.values[-1]) for index, scale in enumerate(scales)}
        if len(scales) < 2 or not self.starts(list(given.values())):
            return []
        for index, scale in enumerate(scales):
            most = given.pop(index)
            if not self.starts(others := list(given.values())):
                given[index] = self.least_of(scale, others) or most
        return list(given.values())

    def _starts_with(self, changes: JobRequest) -> bool:
        cluster, job = self._cluster, self._job
        try:
            draft = job_update.drafted(cluster, Caller(job.user), job, JobControl.Update(changes=changes))
        except StokerError:
            return False
        if draft.hold == Job.BY_USER:
            draft.hold = Job.NOT_HELD
            draft.priority = vetting.priority_of(draft)
        return review.may_queue(cluster, draft) and bool(self._rehearsal.plan_for(draft))


def _advice(job: Job, changes: Sequence[Change]) -> Explanation.Advice:
    name, phrases, commands = shlex.quote(label(job)), [change.phrase for change in changes], []
    if changes:
        commands.append(f"scontrol update JobId={name} {' '.join(change.assignments for change in changes)}")
    if job.hold:
        phrases.append("once released")
        commands.append(f"scontrol release {name}")
    who = "Its next task" if len(arrays.tasks_of(job)) > 1 else "It"
    text = f"{who} would start now {' and '.join(phrases)}."
    return Explanation.Advice(text=text, command=" && ".join(commands), starts_now=True)

"""Choosing jobs by what the controller's query has no filter for, and reading the filters that need a look-up."""

import pwd
import socket
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from stoker import licenses
from stoker.errors import NotFound, StokerError
from stoker.indices import IndexSet
from stoker.jobs import node_names, state_name
from stoker.selectors import selector_of
from stoker.spelling import quoted
from stoker.text import encode, legible
from stoker_cli.format.jobs import DEFAULT_QOS, JobView, StepView, steps_of
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import JobQuery, JobSelector
from stoker_protos.job_pb2 import Job, Step

# Slurm's MinJobAge, for how long it lists a job that has ended. Here they are kept for ever.
RECENT_SECONDS = 300


@dataclass(frozen=True)
class JobFilter:
    """A job must match every filter that has values, and any one value of each."""

    states: Collection[str] = ()
    nodes: Collection[str] = ()
    qos: Collection[str] = ()
    reservations: Collection[str] = ()
    wckeys: Collection[str] = ()
    licenses: Collection[str] = ()

    def apply(self, jobs: Iterable[Job]) -> list[Job]:
        if self.states:
            jobs = (job for job in jobs if state_name(job) in self.states)
        if nodes := set(self.nodes):
            jobs = (job for job in jobs if not nodes.isdisjoint(node_names(job)))
        if self.qos:
            jobs = (job for job in jobs if (job.request.qos or DEFAULT_QOS) in self.qos)
        if self.reservations:
            jobs = (job for job in jobs if job.request.reservation and job.request.reservation in self.reservations)
        if self.wckeys:
            jobs = (job for job in jobs if job.request.wckey and job.request.wckey in self.wckeys)
        if wanted := set(self.licenses):
            jobs = (job for job in jobs if not wanted.isdisjoint(licenses.parse(job.request.licenses)))
        return list(jobs)


def job_query(
    selectors: Iterable[JobSelector] = (),
    *,
    users: Iterable[str] = (),
    names: Iterable[str] = (),
    partitions: Iterable[str] = (),
    accounts: Iterable[str] = (),
) -> JobQuery:
    """It asks for whole jobs, even where a selector names a step."""
    return JobQuery(
        jobs=[JobSelector(job_id=selector.job_id, tasks=selector.tasks) for selector in selectors],
        users=users,
        names=map(encode, names),
        partitions=map(legible, partitions),
        accounts=map(legible, accounts),
    )


class Selectors:
    """Tells which of the ids that a user gave stand for a record. Asking costs the same however many there are."""

    def __init__(self, selectors: Iterable[JobSelector]) -> None:
        self._by_id: dict[int, list[JobSelector]] = {}
        for selector in selectors:
            self._by_id.setdefault(selector.job_id, []).append(selector)

    def naming(self, job: Job) -> list[JobSelector]:
        array = job.array
        own = self._by_id.get(job.id, []) if job.id != array.job_id else []
        return own + [selector for selector in self._by_id.get(array.job_id, ()) if _names_tasks(selector, job)]

    def admit(self, job: Job, step_id: int | None = None) -> bool:
        """Whether the job, or that step of it, is among those named. With no selectors, all are."""
        return not self._by_id or any(
            not selector.HasField("step_id") or selector.step_id == step_id for selector in self.naming(job)
        )


def running_steps(views: Iterable[JobView], steps: Iterable[Step], selectors: Iterable[JobSelector]) -> list[StepView]:
    admit = Selectors(selectors).admit
    return [step for _, own in steps_of(views, steps) for step in own if step.is_live and admit(step.job, step.step.id)]


def user_names(words: Sequence[str], *, from_afar: bool = False) -> list[str]:
    """From names or numbers, as this machine knows them."""
    # A laptop has not got the cluster's accounts.
    return [legible(word) if from_afar or not word else _user_name(word) for word in words]


def known_nodes(words: Sequence[str], nodes: Sequence[Node]) -> list[str]:
    """Nodes' names, from those or from the names of their machines."""
    meanings: dict[str, list[str]] = {}
    for node in nodes:
        meanings.setdefault(node.inventory.hostname, []).append(node.name)
    meanings["localhost"] = meanings.get(socket.gethostname(), [])
    meanings |= {node.name: [node.name] for node in nodes}
    for word in words:
        if not meanings.get(word):
            raise NotFound(f"Invalid node name {quoted(word)}; sinfo lists the nodes")
    return [name for word in words for name in meanings[word]]


def _user_name(word: str) -> str:
    try:
        return (pwd.getpwuid(int(word)) if word.isdecimal() else pwd.getpwnam(word)).pw_name
    except (KeyError, OverflowError, ValueError):
        raise StokerError(f"Invalid user: {quoted(word)}; give the name or number of a user of this machine") from None


def _names_tasks(selector: JobSelector, job: Job) -> bool:
    return not selector.tasks or bool(IndexSet.parse(selector.tasks) & IndexSet.parse(selector_of(job).tasks))

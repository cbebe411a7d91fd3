"""Making room for a job by ending others, so that the least work is lost.

A job that has preempted is promised its room: it goes before every other, and counts on the jobs that are leaving.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from math import inf

from stoker.jobs import has_ended, node_names, run_seconds
from stoker_protos.job_pb2 import PREEMPTED, Job, Preemptor
from stoker_scheduler.core import eviction
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.forecast import Forecast, expected_seconds
from stoker_scheduler.core.placement import fit
from stoker_scheduler.core.pool import Portion, Room
from stoker_scheduler.core.prospects import Prospect
from stoker_scheduler.core.queue import Line, Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing.meters import BILLING
from stoker_scheduler.core.sweep_jobs import is_sweep

LEAVING = Wait("Resources", "It has preempted other jobs, and waits for them to leave.")
# The sets of victims that are tried for one node, or for a job of several, beyond the greedy choice.
_MOST_TRIES = 256
_NODES_FOR_EACH_SECOND = 500
# Whether the job would fit if these were gone.
Fits = Callable[[Collection[int]], bool]


def is_on(cluster: Cluster) -> bool:
    by = cluster.config.sharing.preempt
    return cluster.books.tree.in_use if by == "qos" else by == "partition"


def is_open_to(cluster: Cluster, shape: Shape) -> bool:
    by = cluster.config.sharing.preempt
    return bool(cluster.books.tree.qos_named(shape.qos).preempts) if by == "qos" else by == "partition"


def make_room(cluster: Cluster, line: Line, prospects: list[Prospect]) -> Wait | None:
    """For a line whose first job has found no room."""
    job = cluster.jobs[line.ranks[0].job_id]
    searched_for, again_at = line.searched
    if searched_for == job.id and cluster.now < again_at <= cluster.now + _pause(cluster):
        cluster.look_again_by(again_at)
        return LEAVING if job.id in cluster.preemptors else None
    had_promise = cluster.preemptors.pop(job.id, None) is not None
    for prospect in prospects:
        if (found := _Search(cluster, line, prospect).run(had_promise)) is None:
            continue
        victims, cluster.preemptors[job.id] = found
        for victim in victims:
            _preempt(cluster, cluster.jobs[victim], job)
        if victims:
            line.searched = 0, 0
            cluster.log(job, "preempting", ", ".join(f"job {victim}" for victim in sorted(victims)))
        break
    if had_promise != (job.id in cluster.preemptors):
        cluster.queue.touched[line] = None
    return LEAVING if job.id in cluster.preemptors else None


def drop_void_promises(cluster: Cluster) -> None:
    """Those to jobs that have left the front of their line."""
    queue = cluster.queue
    for job_id in list(cluster.preemptors):
        if job_id not in queue or queue.line_of(job_id).ranks[0].job_id != job_id:
            del cluster.preemptors[job_id]


def terms(cluster: Cluster, qos_name: str, partition_name: str) -> tuple[str, int, int]:
    """For a victim: the mode, the grace, and how long it is safe after its start."""
    config, qos = cluster.config.sharing, cluster.books.tree.qos_named(qos_name)
    mode, grace = qos.preempt_mode, qos.grace_seconds
    if config.preempt == "partition":
        partition = next((each for each in cluster.config.partitions if each.name == partition_name), None)
        mode, grace = (partition.preempt_mode, partition.grace_seconds) if partition else ("", 0)
    return mode or config.preempt_mode, grace, qos.exempt_seconds or config.preempt_exempt_seconds


def outranked(cluster: Cluster, shape: Shape, partition: str) -> Iterator[tuple[Job, float]]:
    """The jobs that it may preempt there, each with the time until which it is exempt."""
    tree, tier = cluster.books.tree, cluster.partitions[partition].priority_tier
    for (qos, theirs), jobs in cluster.books.running.items():
        if cluster.config.sharing.preempt == "qos":
            yields = tree.qos_named(qos).name in tree.qos_named(shape.qos).preempts
        else:
            yields = theirs in cluster.partitions and cluster.partitions[theirs].priority_tier < tier
        mode, _, exempt = terms(cluster, qos, theirs)
        if yields and mode != "off":
            holders = (job for job in jobs.values() if not is_sweep(job))
            yield from ((job, job.started_at + exempt if exempt else 0) for job in holders)


def _preempt(cluster: Cluster, victim: Job, job: Job) -> None:
    mode, grace, _ = terms(cluster, victim.request.qos, victim.partition)
    by_qos = cluster.config.sharing.preempt == "qos"
    rank = f"QOS {job.request.qos}" if by_qos else f"partition {job.request.partitions[0]}"
    victim.preempted_by.CopyFrom(Preemptor(job_id=job.id, user=job.user.name, at=cluster.now))
    explanation = f"It was preempted by job {job.id} of {job.user.name}, in {rank}."
    eviction.evict(cluster, victim, PREEMPTED, "Preempted", explanation, requeue=mode == "requeue", grace_seconds=grace)


def _pause(cluster: Cluster) -> int:
    """Between two searches for one job. A search visits every node, and must not be part of every pass."""
    return len(cluster.nodes) // _NODES_FOR_EACH_SECOND


def _is_leaving(job: Job) -> bool:
    return has_ended(job) or job.HasField("eviction")


class _Search:
    def __init__(self, cluster: Cluster, line: Line, prospect: Prospect) -> None:
        self._cluster, self._shape, self._prospect = cluster, line.shape, prospect
        self._job_id = line.ranks[0].job_id
        self._line = line
        # By job id: the work that would be lost.
        self._costs: dict[int, float] = {}
        self._best: Collection[int] | None = None
        self._least = inf

    def run(self, had_promise: bool) -> tuple[Collection[int], list[Portion]] | None:
        cluster, demand = self._cluster, self._prospect.demand
        candidates = list(self._candidates())
        if not candidates and not had_promise:
            return None
        self._line.searched = self._job_id, cluster.now + _pause(cluster)
        self._costs = {job.id: self._work_lost(job) for job in candidates if not _is_leaving(job)}
        nodes = self._open_nodes()
        if portions := self._fit(nodes, ()):
            # Room that comes free in the ordinary way goes by the ordinary order.
            staying = (cluster.jobs[job_id] for portion in portions for job_id in cluster.nodes[portion.node].shares)
            return ((), portions) if had_promise or any(job.HasField("preempted_by") for job in staying) else None
        # Its earlier victims come first, even if their nodes are out of reach just now, as after a restart.
        if any(job.preempted_by.job_id == self._job_id for job in candidates) or not self._fit(nodes, self._costs):
            return None
        if demand.may_use_one_node:
            for floor, name in sorted(((self._least_possible(name), name) for name in nodes), key=lambda pair: pair[0]):
                if floor >= self._least:
                    break
                self._improve(self._on([name]), self._fits_on([name]))
        if demand.max_nodes > 1:
            self._choose_for_several(nodes)
        victims = self._costs if self._best is None else self._best
        return victims, self._fit(nodes, victims) or []

    def _candidates(self) -> Iterator[Job]:
        cluster = self._cluster
        for job, safe_until in outranked(cluster, self._shape, self._prospect.partition):
            if cluster.now < safe_until:
                cluster.look_again_by(safe_until)
            else:
                yield job

    def _work_lost(self, job: Job) -> float:
        """One that saves its state when it is told to loses only the time for that."""
        seconds = run_seconds(job, self._cluster.now)
        if job.request.HasField("checkpoint"):
            seconds = min(seconds, job.request.checkpoint.seconds)
        return (1 + seconds) * self._cluster.books.held_by(job)[BILLING]

    def _open_nodes(self) -> list[str]:
        now = self._cluster.now
        end = now + expected_seconds(self._shape.min_minutes or self._prospect.minutes)
        others = Forecast(self._cluster).reservations_of_others(self._shape, now, end)
        closed = {name for reservation in others for name in reservation.nodes}
        return [node.name for node in self._prospect.nodes if node.name not in closed and not node.stale]

    def _on(self, nodes: Iterable[str]) -> list[int]:
        """The possible victims there, the cheapest first."""
        found = {job_id for name in nodes for job_id in self._cluster.nodes[name].shares if job_id in self._costs}
        return sorted(found, key=lambda job_id: (self._costs[job_id], -job_id))

    def _least_possible(self, name: str) -> float:
        """What the GPUs that it lacks on one node would cost, if victims could be taken a GPU at a time."""
        demand, shares = self._prospect.demand, self._cluster.nodes[name].shares
        room = self._room(name, ())
        if room is None or demand.shards:
            return 0
        lacking = max(demand.gpus, demand.least_gpus(demand.tasks or demand.least_tasks())) - room.gpus
        each = (
            self._costs[job_id] / len(shares[job_id].gpus) for job_id in self._on([name]) for _ in shares[job_id].gpus
        )
        return sum(sorted(each)[: max(0, lacking)])

    def _fits_on(self, nodes: list[str]) -> Fits:
        return lambda victims: bool(self._fit(nodes, set(victims)))

    def _fit(self, nodes: Iterable[str], victims: Collection[int]) -> list[Portion] | None:
        rooms = filter(None, (self._room(name, victims) for name in nodes))
        return fit(self._prospect.demand, rooms, self._shape.choice.required)

    def _room(self, name: str, victims: Collection[int]) -> Room | None:
        cluster, node, shape = self._cluster, self._cluster.nodes[name], self._shape
        gone = []
        for job_id, share in node.shares.items():
            job = cluster.jobs[job_id]
            if job_id in victims or _is_leaving(job):
                gone.append(share)
            elif (
                job.user.name != shape.user
                and share.cpus
                and (shape.exclusive_to_user or job.request.exclusive_to_user)
            ):
                return None
        room = self._prospect.demand.room_in(node.pool.without(gone) if gone else node.pool)
        for taken in (each for promise in cluster.preemptors.values() for each in promise if each.node == name):
            cpus, memory_mb = room.cpus - taken.cpus, room.memory_mb - taken.memory_mb
            room = room._replace(cpus=cpus, memory_mb=memory_mb, gpus=max(0, room.gpus - taken.gpus))
        return room

    def _choose_for_several(self, nodes: list[str]) -> None:
        """The cheapest jobs first, and then the nodes that are cheapest to clear."""
        by_cost, fits = self._on(nodes), self._fits_on(nodes)
        by_node = sorted((self._on([name]) for name in nodes), key=self._cost)
        for order in (by_cost, list(dict.fromkeys(job_id for jobs in by_node for job_id in jobs))):
            count = bisect_left(range(len(order)), True, key=lambda count: fits(order[:count]))
            used = [portion.node for portion in self._fit(nodes, set(order[:count])) or ()]
            victims = {
                job_id for job_id in order[:count] if not set(used).isdisjoint(node_names(self._cluster.jobs[job_id]))
            }
            for job_id in reversed(self._on(used)):
                if job_id in victims and self._fit(used, victims - {job_id}):
                    victims.remove(job_id)
            self._consider(victims)
        if len(nodes) * len(by_cost) <= _MOST_TRIES:
            self._improve(by_cost, fits)

    def _improve(self, jobs: list[int], fits: Fits) -> None:
        """Branch and bound, over jobs that are sorted by their cost."""
        if not jobs or self._costs[jobs[0]] >= self._least or not fits(jobs):
            return
        needed = set(jobs)
        for job_id in reversed(jobs):
            if fits(needed - {job_id}):
                needed.remove(job_id)
        self._consider(needed)
        branches: list[tuple[list[int], int]] = [([], 0)]
        for _ in range(_MOST_TRIES):
            if not branches:
                return
            chosen, start = branches.pop()
            if start == len(jobs) or self._cost(more := [*chosen, jobs[start]]) >= self._least:
                continue
            branches.append((chosen, start + 1))
            if fits(more):
                self._consider(more)
            else:
                branches.append((more, start + 1))

    def _consider(self, victims: Collection[int]) -> None:
        if (cost := self._cost(victims)) < self._least:
            self._best, self._least = victims, cost

    def _cost(self, victims: Iterable[int]) -> float:
        return sum(self._costs[job_id] for job_id in victims)

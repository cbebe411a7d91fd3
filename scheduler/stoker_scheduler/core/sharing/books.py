"""What every account, user and QOS holds and has used.

Only the usage of attempts that are over is stored, in a meter for each payer. The rest follows from the live jobs.
"""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from stoker.accounts import Place, Tree, first_accounts
from stoker.config.model import PartitionConfig
from stoker.indices import IndexSet
from stoker.jobs import gpus_in, time_limit_at
from stoker.quotas import NO_DECAY
from stoker_protos.job_pb2 import Job
from stoker_protos.sharing_pb2 import Accounts, Meter
from stoker_scheduler.core.sharing.meters import NOTHING, Amounts, Tally, fading, plus

if TYPE_CHECKING:
    from stoker_scheduler.core.cluster import Cluster
    from stoker_scheduler.core.sharing.limits import Rule


class Payer(NamedTuple):
    account: str
    user: str
    qos: str


class _Holding(NamedTuple):
    job: Job
    payer: Payer
    held: Amounts
    charged: Amounts
    ends_at: float


def payer_of(job: Job) -> Payer:
    return Payer(job.request.account, job.user.name, job.request.qos)


def task_count(job: Job) -> int:
    return len(IndexSet.parse(job.array.tasks)) if job.array.tasks else 1


class Books:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        self._partitions = {partition.name: partition for partition in cluster.config.partitions}
        self._submitted: Counter[Payer] = Counter()
        # By id, for the records that stand for several tasks.
        self._tasks: dict[int, int] = {}
        self._holdings: dict[int, _Holding] = {}
        self.meters: dict[Payer, Meter] = {}
        # The jobs that hold nodes, by QOS and partition.
        self.running: dict[tuple[str, str], dict[int, Job]] = {}
        # Goes up whenever what is held, or who holds it, changes.
        self.version = 0
        self.open(first_accounts())

    def open(self, accounts: Accounts, meters: Iterable[Meter] = ()) -> None:
        """Add everything up afresh, for this tree."""
        self.tree, now = Tree(accounts), self._cluster.now
        self.meters |= {Payer(meter.account, meter.user, meter.qos): meter for meter in meters}
        self.of_places: dict[Place, Tally] = {}
        # By QOS, account and user. One or both of the last two are empty.
        self._of_qos: dict[tuple[str, str, str], Tally] = {}
        self._tallies: dict[Payer, list[Tally]] = {}
        self.rules: dict[Payer, list[Rule]] = {}
        self.version += 1
        for payer, count in self._submitted.items():
            for tally in self._tallies_of(payer):
                tally.submitted += count
        for payer, meter in self.meters.items():
            for tally in self._tallies_of(payer):
                used = (meter.faded if tally.half_life else meter.total) or NOTHING
                tally.add_usage(used, fading(tally.half_life, now - meter.at)[0], now)
        for holding in self._holdings.values():
            self._enter(holding, 1, with_past=True)

    def of_place(self, place: Place) -> Tally:
        if place not in self.of_places:
            self.of_places[place] = Tally(self._cluster.config.sharing.half_life_seconds, self._cluster.now)
        return self.of_places[place]

    def of_qos(self, name: str, account: str = "", user: str = "") -> Tally:
        if (key := (name, account, user)) not in self._of_qos:
            half_life = 0 if NO_DECAY in self.tree.qos[name].flags else self._cluster.config.sharing.half_life_seconds
            self._of_qos[key] = Tally(half_life, self._cluster.now)
        return self._of_qos[key]

    def count(self, job: Job) -> None:
        """A record has come into memory, or has been changed."""
        if (tasks := task_count(job)) > 1:
            self._tasks[job.id] = tasks
        self._add_submitted(payer_of(job), tasks)
        if holding := self._holdings.get(job.id):
            self._enter(holding, -1)
            self._holdings[job.id] = holding = holding._replace(ends_at=time_limit_at(job) or 0)
            self._enter(holding, 1)

    def discount(self, job: Job) -> None:
        self._add_submitted(payer_of(job), -self._tasks.pop(job.id, 1))

    def hold(self, job: Job) -> None:
        shares, payer = job.allocation, payer_of(job)
        partition = self._partitions.get(job.partition) or PartitionConfig("")
        cpus, gpus = sum(len(share.cpus) for share in shares), sum(map(gpus_in, shares))
        billing = cpus * partition.cpu_weight + gpus * partition.gpu_weight
        memory_mb = sum(share.memory_mb for share in shares)
        held = NOTHING if job.request.HasField("sweep") else (1, cpus, memory_mb, len(shares), gpus, billing)
        qos = self.tree.qos_named(payer.qos)
        charged = plus(NOTHING, held, qos.usage_factor) if qos.HasField("usage_factor") else held
        holding = self._holdings[job.id] = _Holding(job, payer, held, charged, time_limit_at(job) or 0)
        self.running.setdefault((payer.qos, job.partition), {})[job.id] = job
        self._enter(holding, 1, with_past=True)

    def held_by(self, job: Job) -> Amounts:
        return self._holdings[job.id].held

    def holders(self, tally: Tally, kind: int) -> list[Job]:
        """The jobs that hold some of that kind on this tally. It costs as much as there are running jobs."""
        holdings = self._holdings.values()
        return [each.job for each in holdings if each.held[kind] and tally in self._tallies_of(each.payer)]

    def release(self, job: Job) -> None:
        """It has left its last node, so it is now known whether it is to be charged."""
        holding = self._holdings.pop(job.id)
        del self.running[holding.payer.qos, job.partition][job.id]
        self._enter(holding, -1, with_past=job.uncharged)
        if not job.uncharged:
            meter, now = self._meter(holding.payer), self._cluster.now
            half_life, seconds = self._cluster.config.sharing.half_life_seconds, self._age(holding)
            earlier = plus(NOTHING, meter.faded or NOTHING, fading(half_life, now - meter.at)[0])
            meter.faded[:] = plus(earlier, holding.charged, fading(half_life, seconds)[1])
            meter.total[:], meter.at = plus(meter.total or NOTHING, holding.charged, seconds), now

    def payers(self) -> list[Payer]:
        return list(dict.fromkeys([*self.meters, *self._submitted]))

    def live_payers(self) -> Iterable[Payer]:
        return self._submitted

    def forgive(self, payer: Payer) -> None:
        """It takes effect when the books are next opened."""
        meter = self._meter(payer)
        del meter.faded[:], meter.total[:]
        meter.reset_at = self._cluster.now

    def move_times(self, seconds: float) -> None:
        """The clock has been set, and the jobs' times have moved with it."""
        for meter in map(self._meter, self.meters):
            meter.at, meter.reset_at = meter.at + seconds, meter.reset_at and meter.reset_at + seconds
        for job_id, holding in self._holdings.items():
            self._holdings[job_id] = holding._replace(ends_at=time_limit_at(holding.job) or 0)
        self.open(self.tree.record)

    def _meter(self, payer: Payer) -> Meter:
        meter = self.meters.get(payer) or self.meters.setdefault(payer, Meter(**payer._asdict()))
        self._cluster.outcome.changes.meters[payer] = meter
        return meter

    def _age(self, holding: _Holding) -> float:
        meter = self.meters.get(holding.payer)
        return max(0, self._cluster.now - max(holding.job.started_at, meter.reset_at if meter else 0))

    def _enter(self, holding: _Holding, sign: int, *, with_past: bool = False) -> None:
        seconds = self._age(holding) if with_past else 0
        for tally in self._tallies_of(holding.payer):
            past = sign * fading(tally.half_life, seconds)[1] if seconds else 0
            tally.add_usage(holding.charged, past, self._cluster.now)
            tally.hold(holding.held, holding.charged, holding.ends_at, sign)
        self.version += 1

    def _add_submitted(self, payer: Payer, count: int) -> None:
        self._submitted[payer] += count
        if not self._submitted[payer]:
            del self._submitted[payer]
        for tally in self._tallies_of(payer):
            tally.submitted += count

    def _tallies_of(self, payer: Payer) -> list[Tally]:
        if payer not in self._tallies:
            place, qos = self.tree.place_of(payer.account, payer.user), self.tree.qos_named(payer.qos)
            tallies = [self.of_place((each.account, each.user)) for each in self.tree.lineage(place)]
            if qos.limits:
                tallies += [self.of_qos(qos.name, *whose) for whose in (("", ""), (place[0], ""), ("", payer.user))]
            self._tallies[payer] = tallies
        return self._tallies[payer]

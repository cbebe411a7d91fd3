"""Which job goes first.

Within a line only age and nice differ, and all its jobs age alike, so their order never changes. What does change
with time and usage is worked out when it is asked for, and is stored in no pending job.
"""

from math import inf
from operator import mul
from typing import TYPE_CHECKING, Any, NamedTuple

from stoker.accounts import Place
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.queue import Line, Merits
from stoker_scheduler.core.sharing.fair_tree import FairTree

if TYPE_CHECKING:
    from stoker_scheduler.core.cluster import Cluster

# Without multifactor priority, a job has this less its nice.
BASE_PRIORITY = 1_000_000
_FACTOR_NAMES = ("age", "fair share", "QOS", "size", "its GPUs")
_HIGHEST_PRIORITY = 2**32 - 2
# Ranking users costs as much as there are of them, so the more there are, the less often.
_ITEMS_FOR_EACH_CHANGE = 32
_ITEMS_FOR_EACH_SECOND = 20
_HEAD_HELD_AFTER_SECONDS = 3600
_PROMOTION_SECONDS, _PROMOTION_AGES = 24 * 3600, 4


class Factors(NamedTuple):
    """Each from 0 to 1, or else their weights."""

    age: float
    fair_share: float
    qos: float
    size: float
    gpus: float


class Priorities:
    def __init__(self, cluster: "Cluster") -> None:
        self._cluster = cluster
        config = self._config = cluster.config.sharing
        self.weights = Factors(
            config.age_weight, config.fair_share_weight, config.qos_weight, config.size_weight, config.gpus_weight
        )
        self._fair_tree = FairTree(cluster.books)
        self._fair_shares: dict[Place, float] = {}
        self._ranked_at, self._ranked_version = -inf, 0
        self._totals = (0, 0, 0)
        self._totalled_at = -inf
        self._heads: set[int] = set()
        # Neither is stored, so a controller that starts or reloads must not wait out another day.
        self._promoted_at = -inf

    @property
    def is_multifactor(self) -> bool:
        return self._cluster.books.tree.in_use if self._config.multifactor is None else self._config.multifactor

    @property
    def fair_tree(self) -> FairTree:
        books = self._cluster.books
        if self._fair_tree.tree is not books.tree or self._fair_tree.size != len(books.of_places):
            self._fair_tree, self._ranked_at = FairTree(books), -inf
        return self._fair_tree

    def fair_shares(self) -> dict[Place, float]:
        tree, now, version = self.fair_tree, self._cluster.now, self._cluster.books.version
        if (
            abs(now - self._ranked_at) * _ITEMS_FOR_EACH_SECOND > tree.size
            or (version - self._ranked_version) * _ITEMS_FOR_EACH_CHANGE > tree.size
        ):
            self._fair_shares, self._ranked_at, self._ranked_version = tree.factors(now), now, version
        return self._fair_shares

    def standing(self, job: Job) -> float:
        """Its place within its line, the highest first."""
        if job.fixed_priority or not self.is_multifactor:
            return job.fixed_priority or max(1, BASE_PRIORITY - job.request.nice)
        since = job.eligible_at or self._cluster.now
        return -job.request.nice - self.weights.age * since / self._config.max_age_seconds

    def order(self, line: Line) -> tuple[Any, ...]:
        """For a line's first job, now. Lower goes first."""
        cluster, shape, rank = self._cluster, line.shape, line.ranks[0]
        negated = rank.negated_priority
        if self.is_multifactor and not shape.has_fixed_priority:
            factors = self._factors(rank.job_id, shape.account, shape.user, shape.qos, rank.merits)
            negated = -self._total(factors, rank.merits.nice)
        above = self.yields(shape.qos)
        has_not_preempted = rank.job_id not in cluster.preemptors
        return has_not_preempted, rank.negated_tier, above, negated, rank.submission, rank.first_task, rank.job_id

    def note_head(self, line: Line) -> None:
        """A job that has waited long and is now first for its nodes keeps full marks for age and fair share.

        Accounts near their shares change places all the time, and nodes would never finish draining for a wide job.
        """
        queue, rank = self._cluster.queue, line.ranks[0]
        has_waited = self._cluster.now - rank.merits.eligible_at >= _HEAD_HELD_AFTER_SECONDS
        if has_waited and self.is_multifactor and rank.job_id not in self._heads:
            self._heads = {rank.job_id, *filter(queue.is_first, self._heads)}
            queue.touched[line] = None

    def promote_oldest(self) -> None:
        """Once a day the oldest job gets the same, if it has waited several times as long as age counts for.

        Its user's small jobs may keep them over their share for ever, by backfill. But the jobs of an account that
        asks for far more than its share grow old too, so to do this sooner or more often would undo the shares.
        """
        now = self._cluster.now
        if now - self._promoted_at < _PROMOTION_SECONDS:
            return
        self._promoted_at = now
        waiting = (line for line in self._cluster.queue.lines.values() if line.wait.is_for_nodes)
        oldest = min(waiting, key=lambda line: line.ranks[0].merits.eligible_at, default=None)
        if oldest and now - oldest.ranks[0].merits.eligible_at >= _PROMOTION_AGES * self._config.max_age_seconds:
            self.note_head(oldest)

    def keeps_its_place(self, job: Job) -> bool:
        return job.id in self._heads

    def note_start(self, line: Line) -> None:
        """An array's next task has the same id, and must earn its place anew."""
        self._heads.discard(line.ranks[0].job_id)

    def yields(self, qos: str) -> int:
        """How many QOS stand above it. To start a job ahead of one that may preempt it would only waste its work."""
        tree = self._cluster.books.tree
        return len(tree.preempted_by[tree.qos_named(qos).name]) if self._config.preempt == "qos" else 0

    def deciding_factor(self, ahead: Job, behind: Job) -> str:
        if not self.is_multifactor or ahead.fixed_priority or behind.fixed_priority:
            return ""
        parts = zip(_FACTOR_NAMES, self.weights, self.factors_of(ahead), self.factors_of(behind), strict=True)
        leads = {name: weight * (theirs - own) for name, weight, theirs, own in parts}
        leads["nice"] = behind.request.nice - ahead.request.nice
        return max(leads, key=leads.__getitem__)

    def factors_of(self, job: Job) -> Factors:
        return self._factors(job.id, job.request.account, job.user.name, job.request.qos, merits_of(job))

    def of(self, job: Job) -> int:
        """A pending job's priority, as it is shown."""
        if job.hold:
            return 0
        if job.fixed_priority or not self.is_multifactor:
            return int(self.standing(job))
        return max(1, min(self._total(self.factors_of(job), job.request.nice), _HIGHEST_PRIORITY))

    def _total(self, factors: Factors, nice: int) -> int:
        return int(sum(map(mul, factors, self.weights)) + 1e-9) - nice

    def _factors(self, job_id: int, account: str, user: str, qos: str, merits: Merits) -> Factors:
        tree, config = self._cluster.books.tree, self._config
        age = (self._cluster.now - merits.eligible_at) / config.max_age_seconds if merits.eligible_at else 0
        nodes, cpus, gpus = self._cluster_totals()
        size = (min(1, merits.nodes / nodes) + min(1, merits.cpus / cpus)) / 2
        if config.favor_small:
            size = (1 / max(1, merits.nodes) + max(0, 1 - merits.cpus / cpus)) / 2
        return Factors(
            age=1 if job_id in self._heads else max(0, min(1, age)),
            fair_share=1 if job_id in self._heads else self.fair_shares().get(tree.place_of(account, user), 1),
            qos=tree.qos_named(qos).priority / (tree.highest_qos_priority or 1),
            size=size,
            gpus=min(1, merits.gpus / gpus),
        )

    def _cluster_totals(self) -> tuple[int, int, int]:
        """Nodes, CPUs and GPUs; never 0."""
        if self._totalled_at != self._cluster.now:
            kinds = [(len(stock.nodes), stock.sample.record) for stock in self._cluster.vacancies.stocks()]
            cpus, gpus = sum(n * record.cpus for n, record in kinds), sum(n * len(record.gpus) for n, record in kinds)
            self._totals, self._totalled_at = (len(self._cluster.nodes) or 1, cpus or 1, gpus or 1), self._cluster.now
        return self._totals


def merits_of(job: Job) -> Merits:
    return Merits(job.eligible_at, job.request.nice, job.wanted.nodes, job.wanted.cpus, job.wanted.gpus)

"""The limits of a job's QOS and associations, and Slurm's reason for each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf
from typing import NamedTuple

from stoker.jobs import gpu_fraction
from stoker.times import format_duration
from stoker_protos.job_pb2 import Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.pool import of_type
from stoker_scheduler.core.prospects import Prospect, prospects_of
from stoker_scheduler.core.queue import Wait
from stoker_scheduler.core.shape import Shape
from stoker_scheduler.core.sharing.books import Books, Payer
from stoker_scheduler.core.sharing.meters import BY_TRES, Amounts, Tally

# For a limit on a count, the one reason. For a TRES, those of CPUs, memory, nodes and GPUs. @ is Assoc or QOS.
_REASONS = {
    "GrpTRESMins": "@GrpCPUMinutesLimit @GrpMemoryMinutes @GrpNodeMinutes @GrpGRESMinutes",
    "GrpTRES": "@GrpCpuLimit @GrpMemLimit @GrpNodeLimit @GrpGRES",
    "GrpTRESRunMins": "@GrpCPURunMinutesLimit @GrpMemoryRunMinutes @GrpNodeRunMinutes @GrpGRESRunMinutes",
    "MaxTRESMins": "@MaxCpuMinutesPerJobLimit @MaxMemoryMinutesPerJob @MaxNodeMinutesPerJob @MaxGRESMinutesPerJob",
    "MaxTRES": "@MaxCpuPerJobLimit @MaxMemoryPerJob @MaxNodePerJobLimit @MaxGRESPerJob",
    "MaxTRESPerNode": "@MaxCpuPerNode @MaxMemoryPerNode @MaxNodePerJobLimit @MaxGRESPerNode",
    "MinTRES": "QOSMinCpuNotSatisfied QOSMinMemory QOSMinNode QOSMinGRES",
    "MaxTRESPerAccount": "MaxCpuPerAccount MaxMemoryPerAccount MaxNodePerAccount MaxGRESPerAccount",
    "MaxTRESPerUser": "QOSMaxCpuPerUserLimit QOSMaxMemoryPerUser QOSMaxNodePerUserLimit QOSMaxGRESPerUser",
    "GrpJobs": "@GrpJobsLimit",
    "GrpWall": "@GrpWallLimit",
    "MaxJobs": "AssocMaxJobsLimit",
    "MaxJobsPerAccount": "MaxJobsPerAccount",
    "MaxJobsPerUser": "QOSMaxJobsPerUserLimit",
    "MaxWall": "@MaxWallDurationPerJobLimit",
    "GrpSubmitJobs": "@GrpSubmitJobsLimit",
    "MaxSubmitJobs": "AssocMaxSubmitJobLimit",
    "MaxSubmitJobsPerAccount": "MaxSubmitJobsPerAccount",
    "MaxSubmitJobsPerUser": "QOSMaxSubmitJobPerUserLimit",
}
REASON_PREFIXES = ("Assoc", "QOS", "Max")
_UNITS = ("job", "CPU", "MB", "node", "GPU")
_ON_ONE_JOB = frozenset({"MaxTRES", "MaxTRESPerNode", "MaxTRESMins", "MaxWall", "MinTRES"})
_ON_MINUTES = frozenset({"GrpTRESMins", "GrpTRESRunMins", "GrpWall", "MaxTRESMins", "MaxWall"})
# Sums of fractions of a GPU are not exact.
_SLACK = 1e-4


class Rule(NamedTuple):
    name: str
    tres: str
    bound: int
    # The jobs that count against it.
    tally: Tally
    # As in "QOS high" or "account vision".
    owner: str

    @property
    def kind(self) -> int:
        return BY_TRES[self.tres]

    def breach(self, how: str) -> Wait:
        reasons = _REASONS[self.name].replace("@", "QOS" if self.owner.startswith("QOS") else "Assoc").split()
        reason = reasons[max(0, self.kind - 1)].replace("AssocMaxMemory", "AssocMaxMem")
        bound = format_duration(60 * self.bound) if "Wall" in self.name else f"{self.tres}={self.bound}".lstrip("=")
        return Wait(reason, f"The {self.owner} has {self.name}={bound}, and {how}.")


def rules_of(books: Books, payer: Payer) -> list[Rule]:
    if (rules := books.rules.get(payer)) is None:
        rules = books.rules[payer] = list(_rules(books, payer))
    return rules


def within_limits(cluster: Cluster, shape: Shape, prospects: list[Prospect]) -> list[Prospect] | Wait:
    """Those in which it may start now, or else what stands in the way of the first."""
    if not (rules := rules_of(cluster.books, Payer(shape.account, shape.user, shape.qos))):
        return prospects
    found = [_allowed(cluster, rules, shape, prospect, cluster.now) for prospect in prospects]
    allowed = [each for each in found if isinstance(each, Prospect)]
    return allowed or next(each for each in found if isinstance(each, Wait))


def lasting_obstacle(cluster: Cluster, shape: Shape, prospect: Prospect) -> Wait | None:
    """A limit that it would break even if no other job had ever run."""
    found = _allowed(
        cluster, rules_of(cluster.books, Payer(shape.account, shape.user, shape.qos)), shape, prospect, None
    )
    return found if isinstance(found, Wait) else None


def jobs_in_the_way(cluster: Cluster, shape: Shape, prospect: Prospect) -> list[Job]:
    """Those that count against the first limit that keeps it waiting."""
    for rule in rules_of(cluster.books, Payer(shape.account, shape.user, shape.qos)):
        if isinstance(_allowed(cluster, [rule], shape, prospect, cluster.now), Wait):
            return [] if rule.name in _ON_ONE_JOB else cluster.books.holders(rule.tally, rule.kind)
    return []


def on_running_jobs(cluster: Cluster, shape: Shape) -> list[Rule]:
    """The limits on what its job and others hold at the same time."""
    rules = rules_of(cluster.books, Payer(shape.account, shape.user, shape.qos))
    return [rule for rule in rules if rule.name not in _ON_ONE_JOB | _ON_MINUTES and "Submit" not in rule.name]


def eases_with_time(wait: Wait) -> bool:
    return "Grp" in wait.reason and ("Minutes" in wait.reason or "Wall" in wait.reason)


def _rules(books: Books, payer: Payer) -> Iterator[Rule]:
    """As in Slurm, a QOS's limit replaces the user's like one, and the nearest Max replaces those above it."""
    place, qos = books.tree.place_of(payer.account, payer.user), books.tree.qos_named(payer.qos)
    settled = set()
    for name, tres, bound in _in_order(qos.limits):
        tally = books.of_qos(qos.name, place[0] * name.endswith("PerAccount"), payer.user * name.endswith("PerUser"))
        settled.add((name.removesuffix("PerUser") if "Jobs" in name else name, tres))
        yield Rule(name, tres, bound, tally, f"QOS {qos.name}")
    for each in books.tree.lineage(place):
        owner = f"association of {each.user} with {each.account}" if each.user else f"account {each.account}"
        for name, tres, bound in _in_order(each.limits):
            is_group = name.startswith("Grp")
            if (name, tres) not in settled or (is_group and not each.user):
                settled.add((name, tres))
                yield Rule(name, tres, bound, books.of_place((each.account, each.user) if is_group else place), owner)


def _in_order(limits: Mapping[str, int]) -> list[tuple[str, str, int]]:
    keys = ((name, tres, f"{name}:{tres}".rstrip(":")) for name in _REASONS for tres in BY_TRES) if limits else ()
    return [(name, tres, limits[key]) for name, tres, key in keys if key in limits]


def _allowed(
    cluster: Cluster, rules: list[Rule], shape: Shape, prospect: Prospect, now: float | None
) -> Prospect | Wait:
    """It may have less time or fewer nodes, where the job leaves that open. Without `now`, no other job counts."""
    demand, outline = prospect.demand, prospect.outline or []
    fraction = _fraction_of_gpu(prospect)
    each = [(1, part.cpus, part.memory_mb, 1, part.gpus * fraction) for part in outline]
    if not each or demand.weightless:
        return prospect
    size = (1, *list(map(sum, zip(*each, strict=True)))[1:])
    widest = list(map(max, zip(*each, strict=True)))
    qos, minutes = cluster.books.tree.qos_named(shape.qos), prospect.minutes or inf
    factor = qos.usage_factor if qos.HasField("usage_factor") else 1
    least = shape.min_minutes or (1 if shape.minutes is None else minutes)
    for rule in rules:
        if rule.name in _ON_MINUTES:
            left = rule.bound - (0 if now is None else _minutes_taken(rule, now))
            rate = size[rule.kind] * (1 if rule.name in _ON_ONE_JOB else factor)
            minutes = min(minutes, (left + _SLACK) // rate if rate else inf)
            wait = _lack_of_minutes(rule, left, rate * least) if minutes < least else None
        else:
            wait = _excess(rule, widest if rule.name == "MaxTRESPerNode" else size, now is not None)
        if wait and demand.wide and len(outline) > demand.min_nodes:
            fewest = replace(shape, demand=replace(shape.demand, max_nodes=demand.min_nodes))
            narrowest = next(each for each in prospects_of(cluster, fewest) if each.partition == prospect.partition)
            return _allowed(cluster, rules, fewest, narrowest, now) if narrowest.outline else wait
        if wait:
            return wait
    return prospect if minutes in (inf, prospect.minutes) else replace(prospect, minutes=int(min(minutes, 2**31 - 1)))


def _fraction_of_gpu(prospect: Prospect) -> float:
    """What a slice or its shards will be charged as. Where nodes differ in that, the most."""
    demand = prospect.demand
    if not (demand.gpu_type or demand.shards):
        return 1
    records = (stock.sample.record for stock in prospect.territory.stocks)
    gpus = (gpu for record in records for gpu in of_type(record.gpus, demand.gpu_type, demand.shards))
    return max((gpu_fraction(gpu, demand.shards) for gpu in gpus), default=1)


def _minutes_taken(rule: Rule, now: float) -> float:
    if rule.name in _ON_ONE_JOB:
        return 0
    used = 0 if rule.name == "GrpTRESRunMins" else rule.tally.used(rule.kind, now)
    return (used + rule.tally.promised(rule.kind, now)) / 60


def _lack_of_minutes(rule: Rule, left: float, needed: float) -> Wait:
    asks = "the job has no time limit" if needed == inf else f"the job may take {needed:.0f} minutes of that"
    if rule.name in _ON_ONE_JOB:
        return rule.breach(f"{asks}; give a shorter --time")
    return rule.breach(f"{asks}, with {max(0, left):.0f} neither used nor promised to running jobs")


def _excess(rule: Rule, size: Amounts, with_others: bool) -> Wait | None:
    if "Submit" in rule.name:
        return None
    wanted, unit = size[rule.kind], _UNITS[rule.kind]
    if rule.name == "MinTRES":
        return rule.breach(f"the job asks for only {wanted:g}") if wanted < rule.bound else None
    held = rule.tally.held[rule.kind] if with_others and rule.name not in _ON_ONE_JOB else 0
    if not wanted or held + wanted <= rule.bound + _SLACK:
        return None
    if not rule.tres:
        return rule.breach(f"the number running is {held:.0f}")
    asked = f"{round(wanted, 2):.10g} {unit}{'' if wanted == 1 or unit == 'MB' else 's'}"
    return rule.breach(f"the job asks for {asked}" + (f" beside the {round(held, 2):.10g} in use" if held else ""))

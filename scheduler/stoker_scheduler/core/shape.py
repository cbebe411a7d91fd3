"""All that decides where and when a job can run. Jobs of one shape wait in one line."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Final

from stoker import constraints, hostlist, licenses
from stoker.images import placement_key
from stoker_protos.job_pb2 import Job, JobRequest
from stoker_scheduler.core.demand import Demand, asks_about_gpus, demand_of

# These have no part in a shape.
_OFTEN_UNIQUE: Final = ("name", "comment", "output", "error", "dependency")
_MOST_BYTES_REMEMBERED = 2048


@dataclass(frozen=True, slots=True)
class NodeChoice:
    """--nodelist and --exclude."""

    required: frozenset[str]
    # If the list is longer than the job is wide, the job takes some of it and no other node.
    among: frozenset[str]
    excluded: frozenset[str]

    def allows(self, node: str) -> bool:
        return node not in self.excluded and (not self.among or node in self.among)


@dataclass(frozen=True, slots=True)
class Shape:
    user: str
    demand: Demand
    takes_default_gpus: bool
    exclusive_to_user: bool
    partitions: tuple[str, ...]
    choice: NodeChoice
    constraint: constraints.Constraint | None
    reservation: str
    licenses: tuple[tuple[str, int], ...]
    # None leaves it to the partition, and 0 is no limit.
    minutes: int | None
    min_minutes: int
    # Nodes that have this image are preferred.
    image_key: str
    account: str = ""
    qos: str = ""
    has_fixed_priority: bool = False
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Every pass looks shapes up, and this is more than it should work out each time.
        object.__setattr__(self, "_hash", hash((self.user, self.account, self.demand, self.choice, self.minutes)))

    def __hash__(self) -> int:
        return self._hash


@lru_cache(maxsize=1 << 16)
def _one_copy(shape: Shape) -> Shape:
    """Equal shapes that are one object compare at once."""
    return shape


def shape_of(job: Job) -> Shape:
    """A job is asked for it several times, and most jobs are like some other but for a few texts."""
    request = JobRequest()
    request.CopyFrom(job.request)
    for name in _OFTEN_UNIQUE:
        request.ClearField(name)
    serialized = request.SerializeToString()
    find = _remembered_shape if len(serialized) <= _MOST_BYTES_REMEMBERED else _shape
    return find(job.user.name, bool(job.fixed_priority), serialized)


def _shape(user: str, has_fixed_priority: bool, serialized_request: bytes) -> Shape:
    request = JobRequest.FromString(serialized_request)
    demand, choice = demand_and_choice(request)
    shape = Shape(
        user=user,
        account=request.account,
        qos=request.qos,
        has_fixed_priority=has_fixed_priority,
        demand=demand,
        takes_default_gpus=not asks_about_gpus(request),
        exclusive_to_user=request.exclusive_to_user,
        partitions=tuple(request.partitions),
        choice=choice,
        constraint=constraints.parse(request.constraint) if request.constraint else None,
        reservation=request.reservation,
        licenses=_licenses(request.licenses),
        minutes=request.time_limit_minutes if request.HasField("time_limit_minutes") else None,
        min_minutes=request.min_time_minutes,
        image_key=placement_key(request.container_image, request.directory) if request.container_image else "",
    )
    return _one_copy(shape)


_remembered_shape = lru_cache(maxsize=1 << 15)(_shape)


@lru_cache(maxsize=1 << 15)
def anybodys(shape: Shape) -> Shape:
    """The same request, from nobody in particular."""
    return _one_copy(replace(shape, user="", account=""))


def demand_and_choice(request: JobRequest) -> tuple[Demand, NodeChoice]:
    named, excluded = _names(request.nodelist), _names(request.exclude)
    demand = demand_of(request, len(named))
    if len(named) > demand.max_nodes:
        return demand, NodeChoice(frozenset(), named, excluded)
    return demand, NodeChoice(named, frozenset(), excluded)


def licenses_of(job: Job) -> tuple[tuple[str, int], ...]:
    return _licenses(job.request.licenses)


def _licenses(text: str) -> tuple[tuple[str, int], ...]:
    return tuple(licenses.parse(text).items()) if text else ()


def _names(hosts: str) -> frozenset[str]:
    return frozenset(hostlist.expand(hosts) if hosts else ())

"""scontrol update, create and delete, for nodes, partitions and reservations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stoker import hostlist
from stoker.errors import StokerError
from stoker.options import comma_list, one_of, store
from stoker.text import legible
from stoker.times import parse_minutes, parse_moment
from stoker.units import parse_count, parse_memory_mb
from stoker_cli.commands.scontrol.assignments import Assignment, Setter, apply, plain, yes_or_no
from stoker_cli.commands.scontrol.session import Session
from stoker_cli.format.display import Display
from stoker_protos.cluster_pb2 import Partition, Reservation
from stoker_protos.controller_pb2 import NodeRevocation, NodeUpdate, PartitionUpdate, ReservationName, ReservationUpdate

_NODE_STATES = ("DRAIN", "DOWN", "RESUME", "UNDRAIN", "IDLE")
_NO_LIMIT = ("unlimited", "infinite", "none")


async def update_nodes(session: Session, subject: Assignment, assignments: list[Assignment]) -> int:
    update = NodeUpdate(nodes=hostlist.expand(legible(subject.value)))
    if not update.nodes:
        raise StokerError("Invalid node name specified: NodeName= names none")
    apply(update, _some(assignments), _NODE_SETTERS)
    await session.call.cluster.update_nodes(update)
    return 0


async def save_partition(session: Session, subject: Assignment, assignments: list[Assignment], *, create: bool) -> int:
    cluster, _ = await session.survey()
    name = legible(subject.value)
    present = next((each for each in cluster.partitions if each.name == name), Partition())
    update = PartitionUpdate(name=name, action=PartitionUpdate.CREATE if create else PartitionUpdate.UPDATE)
    setters = {"Nodes": _list("nodes", present.nodes, hostlist.expand), **_PARTITION_SETTERS}
    apply(update, assignments if create else _some(assignments), setters)
    await session.call.cluster.update_partition(update)
    return 0


async def save_reservation(
    session: Session, subject: Assignment, assignments: list[Assignment], *, create: bool
) -> int:
    cluster, display = await session.survey()
    name = legible(subject.value)
    present = next((each for each in cluster.reservations if each.name == name), Reservation())
    update = ReservationUpdate(name=name, create=create)
    apply(update, _some(assignments), _reservation_setters(present, display))
    saved = await session.call.cluster.save_reservation(update)
    await session.notice(f"Reservation created: {saved.name}" if create else "Reservation updated.")
    return 0


async def delete_nodes(session: Session, subject: Assignment, assignments: list[Assignment]) -> int:
    await session.call.cluster.revoke_nodes(NodeRevocation(nodes=hostlist.expand(legible(subject.value)), delete=True))
    return 0


async def delete_partition(session: Session, subject: Assignment, assignments: list[Assignment]) -> int:
    update = PartitionUpdate(name=legible(subject.value), action=PartitionUpdate.DELETE)
    await session.call.cluster.update_partition(update)
    return 0


async def delete_reservation(session: Session, subject: Assignment, assignments: list[Assignment]) -> int:
    await session.call.cluster.delete_reservation(ReservationName(name=legible(subject.value)))
    return 0


def _some(assignments: list[Assignment]) -> list[Assignment]:
    if not assignments:
        raise StokerError("No changes specified: add Key=Value")
    return assignments


def _list(field: str, present: Sequence[str], parse: Callable[[str], list[str]] = comma_list) -> Setter[Any]:
    """For a field of Names. A second += builds on the first."""

    def setter(update: Any, assignment: Assignment) -> None:
        names = getattr(update, field)
        names.names[:] = assignment.names(names.names if update.HasField(field) else present, parse)
        names.SetInParent()

    return setter


def _features(field: str) -> Setter[NodeUpdate]:
    return plain(lambda update, text: _list(field, ())(update, Assignment(field, text)))


def _or_none(parse: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: 0 if text.lower() in _NO_LIMIT else parse(text)


def _grantees(text: str) -> list[str]:
    if any(name.startswith("-") for name in comma_list(text)):
        raise StokerError("a reservation lists whom it is for, not whom it shuts out")
    return comma_list(text)


def _set_duration(present: Reservation, update: ReservationUpdate, assignment: Assignment) -> None:
    minutes = parse_minutes(assignment.value)
    if assignment.sign:
        minutes = round((present.ends_at - present.starts_at) / 60) + (minutes if assignment.sign == "+" else -minutes)
        if minutes <= 0:
            raise StokerError("that would leave the reservation no time")
    update.duration_minutes = minutes


def _reservation_setters(present: Reservation, display: Display) -> dict[str, Setter[ReservationUpdate]]:
    moment = partial(parse_moment, now=display.now, zone=display.zone)
    return {
        "StartTime": plain(store("starts_at", moment)),
        "EndTime": plain(store("ends_at", moment)),
        "Duration": partial(_set_duration, present),
        "Nodes": _list(
            "nodes", present.nodes, lambda text: ["ALL"] if text.lower() == "all" else hostlist.expand(text)
        ),
        "NodeCnt": plain(store("node_count", parse_count)),
        "NodeCount": plain(store("node_count", parse_count)),
        "PartitionName": plain(store("partition", legible)),
        "Users": _list("users", present.users, _grantees),
        "Accounts": _list("accounts", present.accounts, _grantees),
        "Flags": _list("flags", present.flags, lambda text: comma_list(text.upper())),
    }


_NODE_SETTERS: dict[str, Setter[NodeUpdate]] = {
    "State": plain(store("state", lambda text: NodeUpdate.Change.Value(one_of(*_NODE_STATES)(text)))),
    "Reason": plain(store("reason", lambda text: legible(text.strip('"')))),
    "Force": plain(store("force", yes_or_no)),
    "AvailableFeatures": _features("features"),
    "Features": _features("features"),
    "ActiveFeatures": _features("active_features"),
    "Weight": plain(store("weight", parse_count)),
    "Comment": plain(store("comment", legible)),
}

_PARTITION_SETTERS: dict[str, Setter[PartitionUpdate]] = {
    "State": plain(
        store("availability", lambda text: Partition.Availability.Value(one_of(*Partition.Availability.keys())(text)))
    ),
    "Default": plain(store("is_default", yes_or_no)),
    "MaxTime": plain(store("max_time_minutes", parse_minutes)),
    "DefaultTime": plain(store("default_time_minutes", _or_none(parse_minutes))),
    "MaxNodes": plain(store("max_nodes", _or_none(parse_count))),
    "DefMemPerCPU": plain(store("default_memory_per_cpu_mb", _or_none(parse_memory_mb))),
    "PriorityTier": plain(store("priority_tier", parse_count)),
}

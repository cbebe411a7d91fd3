"""scontrol update, create and delete: telling from the keys what is to change."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from stoker.errors import StokerError
from stoker_cli.commands.scontrol import assignments, cluster_changes, job_changes
from stoker_cli.commands.scontrol.assignments import Assignment
from stoker_cli.commands.scontrol.session import Session, expect

# Takes the assignment that names the subject, and the others.
Change = Callable[[Session, Assignment, list[Assignment]], Awaitable[int]]

_JOB_NAME_KEYS = ("jobname", "name")
_SUBJECTS = {
    **dict.fromkeys(("jobid", "job"), "JobId"),
    **dict.fromkeys(("nodename", "node"), "NodeName"),
    **dict.fromkeys(("partitionname", "partition"), "PartitionName"),
    **dict.fromkeys(("reservationname", "reservation", "res"), "ReservationName"),
}


async def update(session: Session, words: list[str]) -> int:
    expect(words, 1, None, "update JobId=ID|NodeName=HOSTS|PartitionName=NAME|ReservationName=NAME Key=Value...")
    given = assignments.parse(words)
    keys = [assignment.key.lower() for assignment in given]
    if any(_SUBJECTS.get(key) == "JobId" or key in _JOB_NAME_KEYS for key in keys):
        return await job_changes.update(session, given)
    if "stepid" in keys:
        raise StokerError("a step cannot be updated; change the time limit of its job, or end it with scancel")
    changes: dict[str, Change] = {
        "ReservationName": partial(cluster_changes.save_reservation, create=False),
        "NodeName": cluster_changes.update_nodes,
        "PartitionName": partial(cluster_changes.save_partition, create=False),
    }
    return await _perform(session, given, changes, "update", "JobId=")


async def create(session: Session, words: list[str]) -> int:
    expect(words, 1, None, "create PartitionName=NAME|reservation Key=Value...")
    changes: dict[str, Change] = {
        "ReservationName": partial(cluster_changes.save_reservation, create=True),
        "PartitionName": partial(cluster_changes.save_partition, create=True),
    }
    return await _perform(session, assignments.parse(words), changes, "create")


async def delete(session: Session, words: list[str]) -> int:
    usage = "delete NodeName=HOSTS|PartitionName=NAME|ReservationName=NAME"
    expect(words, 1, 2, usage)
    given = assignments.parse(words)
    expect([assignment.key for assignment in given], 1, 1, usage)
    changes: dict[str, Change] = {
        "ReservationName": cluster_changes.delete_reservation,
        "NodeName": cluster_changes.delete_nodes,
        "PartitionName": cluster_changes.delete_partition,
    }
    return await _perform(session, given, changes, "delete")


async def reconfigure(session: Session, words: list[str]) -> int:
    expect(words, 0, 0, "reconfigure")
    if keys := (await session.call.cluster.reconfigure()).need_restart:
        await session.notice(f"Restart the controller to change {', '.join(keys)}")
    return 0


async def _perform(
    session: Session, given: list[Assignment], changes: Mapping[str, Change], verb: str, *other_subjects: str
) -> int:
    """`changes` is in order of precedence: a reservation may name a partition, but not the other way round."""
    for kind, change in changes.items():
        subjects = [assignment for assignment in given if _SUBJECTS.get(assignment.key.lower()) == kind]
        if subjects:
            return await change(session, subjects[-1], [each for each in given if each not in subjects])
    keys = ", ".join([*other_subjects, *(f"{kind}=" for kind in changes)])
    raise StokerError(f"No valid entity in {verb} command: give one of {keys}")

"""scontrol show, ping and completing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from stoker import hostlist, selectors
from stoker.errors import NotFound, StokerError, Unavailable
from stoker.leadership import Controller
from stoker.spelling import quoted
from stoker.text import defused
from stoker.times import format_clock
from stoker_cli import listing
from stoker_cli.commands.scontrol.session import Handler, Session, expect, look_up, unsupported
from stoker_cli.format import documents, records
from stoker_cli.format.display import Display
from stoker_cli.format.documents.values import Document
from stoker_cli.format.jobs import JobView
from stoker_cli.format.nodes import hostname, members
from stoker_cli.format.resources import node_list
from stoker_cli.format.table import batches
from stoker_cli.selection import RECENT_SECONDS, job_query, running_steps
from stoker_protos.cluster_pb2 import License, Node, Partition, Reservation

Item = TypeVar("Item")
Named = TypeVar("Named", Node, Partition, Reservation, License)

_RECORDS_AT_A_TIME = 200


async def show(session: Session, words: list[str]) -> int:
    expect(words, 1, 2, "show ENTITY [NAME]")
    entity, equals, name = words[0].partition("=")
    return await look_up(entity, _ENTITIES, "invalid entity for keyword:show")(session, [name] if equals else words[1:])


async def ping(session: Session, words: list[str]) -> int:
    expect(words, 0, 0, "ping")
    try:
        if pair := await session.call.cluster.controllers():
            return await _ping_both(session, pair)
        cluster = await session.call.cluster.patient(0).describe_cluster(brief=True)
    except Unavailable as error:
        await session.call.out(_liveness("(unknown)", "DOWN"))
        await session.call.error(str(error))
        return 1
    if session.settings.json:
        reply: Document = {"hostname": cluster.controller_host, "pinged": "UP", "responding": True, "primary": True}
        await listing.print_pages(session.call, documents.pages(Display.of({}, cluster.name), "pings", [reply]))
    else:
        await session.call.out(_liveness(cluster.controller_host, "UP"))
    return 0


async def _ping_both(session: Session, pair: list[Controller]) -> int:
    """Neither is the primary but by leading."""
    pair.sort(key=lambda each: not each.leads)
    if session.settings.json:
        replies: list[Document] = [
            {"hostname": each.host, "pinged": _up(each), "responding": each.is_well, "primary": each.leads}
            for each in pair
        ]
        name = (await session.call.cluster.describe_cluster(brief=True)).name if pair[0].leads else ""
        await listing.print_pages(session.call, documents.pages(Display.of({}, name), "pings", replies))
    else:
        lines = (_liveness(each.host, _up(each), "primary" if each.leads else "backup") for each in pair)
        await session.call.out("".join(lines))
    if not pair[0].leads:
        await session.call.error(f"no controller leads: {pair[0]} and {pair[1]}")
    return 0 if pair[0].leads else 1


async def completing(session: Session, words: list[str]) -> int:
    expect(words, 0, 0, "completing")
    _, display = await session.survey(brief=True)
    for job in sorted((await session.call.cluster.list_jobs(job_query())).jobs, key=lambda job: job.id):
        if job.completing_nodes:
            await session.call.out(
                f"JobId={job.id} EndTime={display.moment(job.ended_at)} "
                f"CompletingTime={format_clock(max(0, display.now - job.ended_at))} "
                f"Nodes(COMPLETING)={node_list(job.completing_nodes)}\n"
            )
    return 0


async def _jobs(session: Session, words: list[str]) -> int:
    ids = selectors.parse(",".join(words))
    _, display = await session.survey(brief=True)
    query = job_query(ids)
    query.include_ended, query.since = True, 0 if ids else display.now - RECENT_SECONDS
    jobs = (await session.call.cluster.list_jobs(query)).jobs
    if ids and not jobs:
        raise NotFound(f"Invalid job id specified: there is no job {selectors.describe(ids[0])}")
    views = sorted((JobView(job, display) for job in jobs), key=lambda view: view.order)
    record = partial(records.job, details=session.settings.details)
    return await _print(session, display, "jobs", views, record, documents.queued_job)


async def _steps(session: Session, words: list[str]) -> int:
    ids = selectors.parse(",".join(words))
    _, display = await session.survey(brief=True)
    query = job_query(ids)
    query.include_steps = True
    page = await session.call.cluster.list_jobs(query)
    views = sorted((JobView(job, display) for job in page.jobs), key=lambda view: view.order)
    steps = running_steps(views, page.steps, ids)
    if ids and not steps:
        return await _not_found(session, "Job step", selectors.describe(ids[0]))
    return await _print(session, display, "steps", steps, records.step, documents.running_step)


async def _nodes(session: Session, words: list[str]) -> int:
    cluster, display = await session.survey()
    nodes = sorted(cluster.nodes, key=lambda node: hostlist.sort_key(node.name))
    nodes, missing = _choose(nodes, hostlist.expand(",".join(words)))
    record = partial(records.node, display=display, details=session.settings.details)
    if nodes or not missing:
        await _print(session, display, "nodes", nodes, record, partial(documents.node, display=display))
    return await _not_found(session, "Node", *missing)


async def _partitions(session: Session, words: list[str]) -> int:
    cluster, display = await session.survey()
    partitions, missing = _choose(cluster.partitions, words)
    return await _not_found(session, "Partition", *missing) or await _print(
        session,
        display,
        "partitions",
        partitions,
        lambda each: records.partition(each, members(each.nodes, cluster.nodes), display),
        lambda each: documents.partition(each, members(each.nodes, cluster.nodes), display),
    )


async def _reservations(session: Session, words: list[str]) -> int:
    cluster, display = await session.survey()
    reservations, missing = _choose(cluster.reservations, words)
    return await _not_found(session, "Reservation", *missing) or await _print(
        session,
        display,
        "reservations",
        reservations,
        lambda each: records.reservation(each, members(each.nodes, cluster.nodes), display),
        documents.reservation,
    )


async def _licenses(session: Session, words: list[str]) -> int:
    cluster, display = await session.survey()
    licenses, missing = _choose(cluster.licenses, words)
    return await _not_found(session, "License", *missing) or await _print(
        session, display, "licenses", licenses, records.license, documents.license
    )


async def _config(session: Session, words: list[str]) -> int:
    _refuse_json(session, "config")
    cluster, display = await session.survey()
    values = {setting.name: defused(setting.value) for setting in cluster.settings}
    lines = {name: f"{name:<23} = {values[name]}\n" for name in sorted(values, key=str.lower)}
    if words:
        await session.call.out(look_up(words[0], lines, "No such setting"))
    else:
        heading = f"Configuration data as of {display.moment(display.now)}\n"
        await session.call.out(f"{heading}{''.join(lines.values())}\n{_liveness(cluster.controller_host, 'UP')}")
    return 0


async def _aliases(session: Session, words: list[str]) -> int:
    expect(words, 1, 1, "show aliases HOSTNAME")
    _refuse_json(session, "aliases")
    cluster, _ = await session.survey()
    names = sorted((node.name for node in cluster.nodes if hostname(node) == words[0]), key=hostlist.sort_key)
    await session.call.out(f"{' '.join(names) or defused(words[0])}\n")
    return 0


async def _hostnames(session: Session, words: list[str]) -> int:
    environ = session.call.caller.environ
    text = words[0] if words else environ.get("SLURM_JOB_NODELIST") or environ.get("SLURM_NODELIST")
    if text is None:
        raise StokerError("host list is empty: give one, or run this in a job")
    _refuse_json(session, "hostnames")
    await session.call.out("".join(f"{defused(name)}\n" for name in hostlist.expand(text)))
    return 0


async def _hostlist(session: Session, words: list[str], *, in_order: bool = False) -> int:
    expect(words, 1, 1, "show hostlist HOSTS|/FILE")
    _refuse_json(session, "hostlist")
    names = await listing.read_hosts(session.call, words[0])
    await session.call.out(f"{defused(node_list(names) if in_order else hostlist.fold(names))}\n")
    return 0


async def _nothing(session: Session, words: list[str]) -> int:
    """Slurm, too, prints nothing of a feature that is not configured."""
    return 0


def _liveness(host: str, state: str, rank: str = "primary") -> str:
    return f"Slurmctld({rank}) at {host} is {state}\n"


def _up(controller: Controller) -> str:
    return "UP" if controller.is_well else "DOWN"


def _choose(items: Sequence[Named], names: list[str]) -> tuple[list[Named], list[str]]:
    """Those named, or all; and the names that none has."""
    by_name = {item.name: item for item in items}
    chosen = [by_name[name] for name in names or by_name if name in by_name]
    return chosen, [name for name in names if name not in by_name]


async def _not_found(session: Session, kind: str, *names: str) -> int:
    """This goes to stdout in Slurm, and scripts look for it there."""
    if names:
        await session.notice("\n".join(f"{kind} {defused(name)} not found" for name in names))
    return int(bool(names))


def _refuse_json(session: Session, entity: str) -> None:
    if session.settings.json:
        raise StokerError(f"--json is not supported for {quoted(entity)}")


async def _print(
    session: Session,
    display: Display,
    plural: str,
    items: Sequence[Item],
    record: Callable[[Item], Iterator[str]],
    document: Callable[[Item], Document],
) -> int:
    if session.settings.json:
        await listing.print_pages(session.call, documents.pages(display, plural, map(document, items)))
    elif not items:
        await session.notice(
            "No licenses configured in Slurm." if plural == "licenses" else f"No {plural} in the system"
        )
    else:
        texts = (records.render(record(item), one_line=session.settings.one_line) for item in items)
        await listing.print_pages(session.call, map("".join, batches(texts, _RECORDS_AT_A_TIME)))
    return 0


# Each name is the longest that Slurm takes: `job`, `jobs` and `JobId=7` all begin one of them.
_ENTITIES: dict[str, Handler] = {
    "jobs": _jobs,
    "jobid": _jobs,
    "steps": _steps,
    "stepid": _steps,
    "nodes": _nodes,
    "nodename": _nodes,
    "partitions": _partitions,
    "partitionname": _partitions,
    "reservations": _reservations,
    "reservationname": _reservations,
    "licenses": _licenses,
    "configuration": _config,
    "hostnames": _hostnames,
    "hostlist": _hostlist,
    "hostlistsorted": partial(_hostlist, in_order=True),
    "aliases": _aliases,
    **dict.fromkeys(("topology", "federations", "frontends", "burstbuffers"), _nothing),
    **{name: unsupported(f"show {name}", "`stoker status` shows the daemons") for name in ("daemons", "slurmd")},
    **{name: unsupported(f"show {name}", "there are no burst buffers") for name in ("bbstat", "dwstat")},
    "assoc_mgr": unsupported("show assoc_mgr", "there are no associations"),
}

"""sinfo: partitions and their nodes, those that look alike on one line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from stoker import hostlist
from stoker.options.sinfo import SINFO, Settings
from stoker_cli import listing
from stoker_cli.format import documents
from stoker_cli.format.display import Display
from stoker_cli.format.node_fields import (
    DIVIDING,
    NODE_FIELDS,
    NODE_LIST,
    PARTITION,
    PARTITION_NAME,
    RANGING,
    reservation_table,
)
from stoker_cli.format.nodes import NodeGroup, members, state_filter
from stoker_cli.format.table import Column, Field, Table
from stoker_cli.invocation import Invocation
from stoker_protos.cluster_pb2 import Node
from stoker_protos.controller_pb2 import ClusterView

# In these, the columns of names that are this wide grow to fit the longest.
_NAME_WIDTH = 9
_DEFAULT = "%9P %.5a %.10l %.6D %.6t %N"
_LONG = "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"
_SUMMARY = "%9P %.5a %.10l %.16F %N"
_NODES = "%9N %.6D %.9P %6t"
_LONG_NODES = "%9N %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
_REASONS = "%20E %9u %19H %N"
_LONG_REASONS = "%20E %12U %19H %6t %N"


async def run(call: Invocation) -> int:
    settings, operands = SINFO.parse(call.caller.arguments, call.caller.environ)
    listing.refuse_operands(operands, "nodes go after -n, and partitions after -p")
    if settings.list_format:
        await call.out(NODE_FIELDS.listing(settings.list_format))
        return 0
    if not (settings.letters or settings.summary or settings.each_node or settings.reasons):
        settings.letters = call.caller.environ.get("SINFO_FORMAT", "")
    table = await listing.choose_table(call, NODE_FIELDS, settings.letters or _usual_format(settings), settings.fields)
    await listing.repeat(call, settings.interval, partial(_report, call, settings, table, _node_filter(settings)))
    return 0


def _usual_format(settings: Settings) -> str:
    if settings.summary:
        return _SUMMARY
    if settings.each_node:
        return _LONG_NODES if settings.long else _NODES
    if settings.reasons:
        return _LONG_REASONS if settings.long else _REASONS
    return _LONG if settings.long else _DEFAULT


def _node_filter(settings: Settings) -> Callable[[Node], bool]:
    names, in_states = set(settings.nodes), state_filter(settings.states)
    return lambda node: (
        (node.name in names or not names)
        and settings.responding in (None, node.responding)
        and (node.down or node.drain or not settings.reasons)
        and in_states(node)
    )


async def _report(call: Invocation, settings: Settings, table: Table[NodeGroup], admit: Callable[[Node], bool]) -> None:
    cluster = await listing.describe_cluster(call, settings.clusters, brief=False)
    display = Display.of(call.caller.environ, cluster.name)
    if settings.reservations:
        await _report_reservations(call, settings, cluster, display)
        return
    nodes = sorted(filter(admit, cluster.nodes), key=lambda node: hostlist.sort_key(node.name))
    shown = DIVIDING if settings.json else [column.field for column in table.columns]
    groups = _groups(_partitions(cluster, nodes, settings, display), shown, settings)
    NODE_FIELDS.sort(groups, settings.sort or ("N" if settings.each_node else "#P,-t"))
    if settings.json:
        await listing.print_pages(
            call, documents.pages(display, "sinfo", (documents.node_group(group) for group in groups if group.nodes))
        )
        return
    if not (settings.letters or settings.fields):
        table = Table([_fitted(column, groups) for column in table.columns])
    if settings.header:
        await listing.print_banner(
            call, display, dated=bool(settings.long or settings.interval), named=bool(settings.clusters)
        )
    await listing.print_pages(call, table.pages(groups, header=settings.header))


async def _report_reservations(call: Invocation, settings: Settings, cluster: ClusterView, display: Display) -> None:
    reservations = list(cluster.reservations)
    if settings.json:
        await listing.print_pages(
            call, documents.pages(display, "reservations", map(documents.reservation, reservations))
        )
    elif reservations:
        table = reservation_table(display, max(_NAME_WIDTH, *(len(row.name) for row in reservations)))
        await listing.print_pages(call, table.pages(reservations, header=settings.header))
    else:
        await call.out("No reservations in the system\n")


def _partitions(cluster: ClusterView, nodes: list[Node], settings: Settings, display: Display) -> Iterator[NodeGroup]:
    for position, partition in enumerate(cluster.partitions):
        if partition.name in settings.partitions or not settings.partitions:
            yield NodeGroup(partition, position, members(partition.nodes, nodes), display, settings.long)


def _groups(partitions: Iterator[NodeGroup], shown: Sequence[Field[NodeGroup]], settings: Settings) -> list[NodeGroup]:
    if settings.each_node:
        return [replace(whole, nodes=[node]) for whole in partitions for node in whole.nodes]
    dividing = [field for field in shown if field in DIVIDING or (settings.exact and field in RANGING)]
    groups: dict[object, NodeGroup] = {}
    seen: set[tuple[object, str]] = set()
    for whole in partitions:
        if not whole.nodes and (PARTITION in shown or PARTITION_NAME in shown):
            groups[whole.position] = whole
        for node in whole.nodes:
            alone = NodeGroup(whole.partition, whole.position, [node], whole.display, whole.full_ranges)
            look = tuple(field.value(alone) for field in dividing)
            # A line may span partitions, and then a node that is in two of them still counts once.
            if (group := groups.setdefault(look, alone)) is not alone and (look, node.name) not in seen:
                group.nodes.append(node)
            seen.add((look, node.name))
    return list(groups.values())


def _fitted(column: Column[NodeGroup], groups: list[NodeGroup]) -> Column[NodeGroup]:
    if column.width != _NAME_WIDTH or column.field not in (PARTITION, NODE_LIST):
        return column
    return replace(column, width=max([_NAME_WIDTH, *(len(str(column.field.value(group))) for group in groups)]))

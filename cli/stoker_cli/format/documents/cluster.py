"""Nodes, partitions, reservations and licenses in JSON."""

from collections.abc import Sequence

from stoker.nodes import host_and_port
from stoker_cli.format import nodes
from stoker_cli.format.display import Display
from stoker_cli.format.documents.values import Document, extremes, limit, number
from stoker_cli.format.nodes import NodeGroup
from stoker_cli.format.resources import gres, node_gres_in_use, node_list, tres_counts, tres_text
from stoker_protos.cluster_pb2 import License, Node, Partition, Reservation


def node(record: Node, display: Display) -> Document:
    inventory, (host, port) = record.inventory, host_and_port(record)
    return {
        "name": record.name,
        "hostname": nodes.hostname(record),
        "address": host,
        "port": port,
        "architecture": inventory.architecture,
        "operating_system": inventory.operating_system,
        "version": record.version,
        "boot_time": number(inventory.booted_at),
        "slurmd_start_time": number(record.connected_at),
        "state": nodes.state_flags(record),
        "reason": record.reason,
        "reason_changed_at": number(record.reason_at),
        "reason_set_by_user": nodes.reason_user(record),
        "comment": record.comment,
        "owner": record.owner,
        "partitions": list(record.partitions),
        "reservation": record.reservation,
        "features": list(record.features),
        "active_features": list(record.active_features),
        "weight": record.weight,
        "cpus": record.cpus,
        "effective_cpus": record.cpus,
        "sockets": record.cpus,
        "cores": 1,
        "threads": 1,
        "alloc_cpus": record.allocated_cpus,
        "alloc_idle_cpus": max(0, record.cpus - record.allocated_cpus),
        "cpu_load": round(100 * inventory.load),
        "real_memory": record.memory_mb,
        "alloc_memory": record.allocated_memory_mb,
        "free_mem": number(inventory.free_memory_mb if record.responding else None),
        "gres": gres(record.gpus),
        "gres_used": node_gres_in_use(record),
        "tres": tres_text(nodes.configured_tres(record).items(), display),
        "tres_used": tres_text(nodes.allocated_tres(record).items(), display),
    }


def node_group(group: NodeGroup) -> Document:
    first = group.first
    cpus = extremes(group.extremes(lambda each: each.cpus))
    least_free, most_free = group.extremes(lambda each: each.inventory.free_memory_mb)
    return {
        "partition": _partition_settings(group.partition),
        "node": {"state": nodes.state_flags(first)},
        "nodes": {
            **group.node_tally._asdict(),
            "nodes": [each.name for each in group.nodes],
            "hostnames": [nodes.hostname(each) for each in group.nodes],
            "addresses": [host_and_port(each)[0] for each in group.nodes],
        },
        "cpus": {
            **group.cpu_tally._asdict(),
            **cpus,
            "load": extremes(group.extremes(lambda each: 100 * each.inventory.load)),
        },
        "sockets": cpus,
        "cores": extremes((1, 1)),
        "threads": extremes((1, 1)),
        "memory": {
            **extremes(group.extremes(lambda each: each.memory_mb)),
            "free": {"minimum": number(least_free), "maximum": number(most_free)},
            "allocated": first.allocated_memory_mb,
        },
        "weight": extremes(group.extremes(lambda each: each.weight)),
        "features": {"total": ",".join(first.features), "active": ",".join(first.active_features)},
        "gres": {"total": gres(first.gpus), "used": node_gres_in_use(first)},
        "reason": {"description": first.reason, "time": int(first.reason_at), "user": nodes.reason_user(first)},
        "reservation": first.reservation,
        "comment": first.comment,
        "cluster": group.display.cluster,
    }


def partition(record: Partition, members: Sequence[Node], display: Display) -> Document:
    totals = nodes.capacity(members)
    return {
        **_partition_settings(record),
        "cpus": {"total": totals.cpus},
        "tres": {"configured": tres_text(tres_counts(totals, billed=True).items(), display)},
    }


def _partition_settings(record: Partition) -> Document:
    return {
        "name": record.name,
        "flags": ["DEFAULT"] if record.is_default else [],
        "partition": {"state": [Partition.Availability.Name(record.availability)]},
        "nodes": {"configured": node_list(record.nodes), "total": len(record.nodes)},
        "defaults": {
            "time": number(record.default_time_minutes or None),
            "partition_memory_per_cpu": number(record.default_memory_per_cpu_mb or None),
        },
        "maximums": {"time": limit(record.max_time_minutes), "nodes": limit(record.max_nodes)},
        "priority": {"tier": record.priority_tier},
    }


def reservation(record: Reservation) -> Document:
    return {
        "name": record.name,
        "start_time": number(record.starts_at),
        "end_time": number(record.ends_at),
        "node_list": node_list(record.nodes),
        "node_count": len(record.nodes),
        "partition": record.partition,
        "users": ",".join(record.users),
        "accounts": ",".join(record.accounts),
        "flags": list(record.flags),
    }


def license(record: License) -> Document:
    free = max(0, record.total - record.used)
    return {"LicenseName": record.name, "Total": record.total, "Used": record.used, "Free": free, "Remote": False}

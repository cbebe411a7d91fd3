"""stoker machines."""

from stoker.units import format_memory
from stoker_cli.admin.administering import administer
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.listings import AsJson, print_json, print_table
from stoker_protos.runs_pb2 import MachineType, Prices


def machines(as_json: AsJson = False, directory: ClusterOption = None) -> None:
    """List the machine types for --machine, and how many nodes can serve each."""
    listing = administer(directory, lambda cluster: cluster.list_machines())
    if as_json:
        print_json([_document(machine, listing.prices) for machine in listing.types])
        return
    rows = [_cells(machine, listing.prices) for machine in listing.types]
    headings = [heading for heading in rows[0] if any(row[heading] != "-" for row in rows)]
    print_table(headings, ([row[heading] for heading in headings] for row in rows))


def _cells(machine: MachineType, prices: Prices) -> dict[str, str]:
    gpus = machine.gpus
    return {
        "MACHINE": machine.name,
        "CPUS": str(machine.cpus or "-"),
        "MEMORY": format_memory(machine.memory_mb) if machine.memory_mb else "-",
        "GPUS": f"{gpus.type}:{gpus.count}" if gpus.type else str(gpus.count),
        "PARTITION": machine.partition or "-",
        "NODES": str(machine.nodes),
        "PER HOUR": f"{machine.hourly_price:.2f} {prices.currency}".strip() if machine.hourly_price else "-",
        "NOTE": machine.obstacle or machine.description,
    }


def _document(machine: MachineType, prices: Prices) -> dict[str, object]:
    return {
        "name": machine.name,
        "aliases": list(machine.aliases),
        "description": machine.description,
        "built_in": machine.built_in,
        "cpus": machine.cpus or None,
        "memory_mb": machine.memory_mb or None,
        "gpus": machine.gpus.count,
        "gpu_type": machine.gpus.type or None,
        "partition": machine.partition or None,
        "nodes": machine.nodes,
        "obstacle": machine.obstacle or None,
        "hourly_price": machine.hourly_price or None,
        "currency": prices.currency or None,
    }

"""What every client reads off a node's record in the same way."""

from stoker.gpu_faults import standing_faults
from stoker.jobs import whole_gpu
from stoker.text import counted
from stoker_protos.cluster_pb2 import Node


def base_state(node: Node) -> str:
    if node.down:
        return "DOWN"
    if node.allocated_cpus:
        return "ALLOCATED" if node.allocated_cpus >= node.cpus else "MIXED"
    return "IDLE" if node.connected_at or node.responding else "UNKNOWN"


def is_busy(node: Node) -> bool:
    return node.completing or base_state(node) in ("ALLOCATED", "MIXED")


def summary_state(node: Node) -> str:
    """In one word, as sinfo has it."""
    base = base_state(node)
    if node.drain:
        return "draining" if is_busy(node) else "drained"
    if node.maintenance and base in ("IDLE", "UNKNOWN"):
        return "maint"
    if node.completing and base in ("IDLE", "MIXED"):
        return "completing"
    return "reserved" if node.reservation and base == "IDLE" else base.lower()


def host_and_port(node: Node) -> tuple[str, int]:
    host, _, port = node.address.rpartition(":")
    return host or node.name, int(port or 0)


def note_on(node: Node, advice_on_gpus: str = "") -> str:
    """Whatever is amiss with it."""
    out = standing_faults(node).keys() & set(map(whole_gpu, node.gpus))
    faulty = f"{counted(len(out), 'GPU')} faulty{advice_on_gpus}" if out else ""
    notes = (
        node.reason,
        node.inventory.gpu_fault,
        faulty,
        any(not gpu.uuid for gpu in node.gpus) and "placeholder GPUs",
    )
    return "; ".join(dict.fromkeys(note for note in notes if note))

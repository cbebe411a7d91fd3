"""What is wrong with a GPU, in words, and which of a node's faults still stand."""

from stoker_protos.cluster_pb2 import Node
from stoker_protos.job_pb2 import GpuFault

OFF_THE_BUS = "off the bus"
# Those that clusters meet most. NVIDIA's catalogue of Xids has the rest.
_XIDS = {
    13: "a kernel raised an exception",
    31: "a kernel used a bad address",
    43: "the program's work was stopped",
    45: "the program was torn down with work in flight",
    48: "a double-bit ECC error",
    63: "a row of memory awaits remapping",
    64: "a row of memory could not be remapped",
    68: "the video decoder raised an exception",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    92: "many single-bit ECC errors",
    94: "a contained ECC error",
    95: "an uncontained ECC error",
    109: "a context switch timed out",
    119: "the GPU's firmware does not answer",
    120: "an error in the GPU's firmware",
}


def describe_xid(xid: int) -> str:
    return f"Xid {xid} ({_XIDS[xid]})" if xid in _XIDS else f"Xid {xid}"


def standing_faults(node: Node) -> dict[str, GpuFault]:
    """Those that keep a GPU out of service, by its UUID."""
    return {fault.gpu.uuid: fault for fault in node.gpu_faults if not fault.returned_by}


def set_fault(node: Node, uuid: str, fault: GpuFault | None) -> None:
    """A node keeps only the latest of each GPU."""
    for known in [known for known in node.gpu_faults if known.gpu.uuid == uuid]:
        node.gpu_faults.remove(known)
    if fault:
        node.gpu_faults.append(fault)

"""Taking a faulty GPU out of service and putting it back, and what its fault means for the jobs that held it."""

from collections.abc import Iterable

from stoker.errors import NotFound, StokerError
from stoker.gpu_faults import set_fault, standing_faults
from stoker.jobs import GPU_FAULT, has_ended, whole_gpu
from stoker.text import legible
from stoker_protos.job_pb2 import FAILED, NODE_FAIL, Gpu, GpuFault, Job
from stoker_protos.node_pb2 import Report
from stoker_scheduler.core import lifecycle, retries
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState

_MOST_DESCRIPTION_CHARACTERS = 200


def on_trouble(cluster: Cluster, node: NodeState, trouble: Report.GpuTrouble) -> None:
    told, health = trouble.fault, cluster.config.health
    # One that has vanished from the driver's list is still on its job's record.
    held = (gpu for share in node.shares.values() for gpu in share.gpus)
    named = (gpu for gpu in (*node.record.gpus, *held) if gpu.uuid and _is_meant(gpu, told.gpu))
    # Several agents on one machine see each other's GPUs.
    if not (gpu := next(named, None)) or (told.kind == GpuFault.XID and told.xid in health.ignored_xids):
        return
    fault = GpuFault(kind=told.kind, node=node.name, xid=told.xid, at=told.at)
    fault.gpu.CopyFrom(Gpu(index=gpu.index, uuid=whole_gpu(gpu), type=gpu.type))
    fault.description = legible(told.description)[:_MOST_DESCRIPTION_CHARACTERS]
    holders = [
        cluster.jobs[job_id] for job_id, share in node.shares.items() if fault.gpu.uuid in map(whole_gpu, share.gpus)
    ]
    witnessed = {(attempt.job_id, attempt.number) for attempt in trouble.holders}

    if fault.kind == GpuFault.XID and fault.xid in health.application_xids:
        _blame_application(cluster, [job for job in holders if (job.id, job.attempt) in witnessed], fault)
        return
    last = next((known for known in node.record.gpu_faults if known.gpu.uuid == fault.gpu.uuid), None)
    if last and last.returned_by and last.at == fault.at:
        # A repeat of what an admin has dealt with since.
        return
    if not last or last.returned_by or last.kind == GpuFault.STRAY_PROCESSES:
        set_fault(node.record, fault.gpu.uuid, None if trouble.cleared else fault)
        node.resize()
        cluster.save_node(node)
    if fault.kind != GpuFault.STRAY_PROCESSES:
        for job in holders:
            _strike(cluster, job, fault)


def check_return(node: NodeState, numbers: Iterable[int]) -> None:
    for number in numbers:
        fault, name = _fault_of(node, number), f"GPU {number} of {node.name}"
        devices = [device for device in node.record.inventory.gpus if whole_gpu(device.gpu) == fault.gpu.uuid]
        if not devices:
            raise StokerError(f"the driver does not show {name}: reset it or restart the node first")
        if any(device.row_remapping_failed for device in devices):
            raise StokerError(f"{name} still reports that row remapping has failed: it must be replaced")


def return_to_service(cluster: Cluster, node: NodeState, numbers: Iterable[int], user: str) -> None:
    for fault in [_fault_of(node, number) for number in numbers]:
        fault.returned_by = user
    node.resize()
    cluster.save_node(node)


def _is_meant(gpu: Gpu, told: Gpu) -> bool:
    return whole_gpu(gpu) == told.uuid if told.uuid else gpu.index == told.index


def _fault_of(node: NodeState, number: int) -> GpuFault:
    if not (gpu := next((gpu for gpu in node.record.gpus if gpu.index == number), None)):
        raise NotFound(f"{node.name} has no GPU {number}; `stoker gpus` lists them")
    if not (fault := standing_faults(node.record).get(whole_gpu(gpu))):
        raise StokerError(f"GPU {number} of {node.name} is not out of service")
    return fault


def _blame_application(cluster: Cluster, suspects: list[Job], fault: GpuFault) -> None:
    """The driver does not say whose it was, so among jobs that share the GPU none is blamed."""
    if len(suspects) == 1 and not (job := suspects[0]).HasField("application_xid"):
        job.application_xid.CopyFrom(fault)
        cluster.log(job, "xid", f"{_place(fault)}: {fault.description}. Programs cause this; the GPU stays in service.")
        cluster.save(job)


def _strike(cluster: Cluster, job: Job, fault: GpuFault) -> None:
    if job.HasField("gpu_fault"):
        return
    cluster.log(job, "gpu_fault", f"{_place(fault)}: {fault.description}")
    # A job often dies of a fault before the node has noticed. It has not left the node, so nothing has acted on that.
    if has_ended(job) and job.state != FAILED:
        return
    job.gpu_fault.CopyFrom(fault)
    retries.refund(job)
    job.uncharged, job.will_requeue, job.exit.code = True, lifecycle.may_requeue(job), job.exit.code or 1
    explanation = f"{_place(fault)} failed: {fault.description}."
    if has_ended(job):
        job.state, job.reason, job.explanation = NODE_FAIL, GPU_FAULT, explanation
        cluster.log(job, "ended", f"NODE_FAIL after all. {explanation}")
        cluster.save(job)
    else:
        lifecycle.end(cluster, job, NODE_FAIL, GPU_FAULT, explanation)


def _place(fault: GpuFault) -> str:
    return f"GPU {fault.gpu.index} of {fault.node}"

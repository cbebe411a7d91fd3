"""--rendezvous: the variables from which PyTorch and TensorFlow learn who their peers are."""

import json
from collections import defaultdict
from collections.abc import Mapping

from stoker.environment import witnessed
from stoker_protos.job_pb2 import Job, Step


def for_script(job: Job) -> dict[str, str]:
    """A script is no rank, but may hand these to a launcher such as torchrun."""
    return witnessed(_master(job)) if job.request.rendezvous else {}


def for_task(job: Job, step: Step, position: int, local_id: int, given: Mapping[str, str]) -> dict[str, str]:
    """For a task on the step's node at `position`. What the user has set, in `given`, stays."""
    if not job.request.rendezvous:
        return {}
    share = step.layout[position]
    rank = share.ranks[local_id]
    counts = {
        "RANK": rank,
        "WORLD_SIZE": sum(len(other.ranks) for other in step.layout),
        "LOCAL_RANK": local_id,
        "LOCAL_WORLD_SIZE": len(share.ranks),
        "NODE_RANK": position,
    }
    variables = _master(job) | {name: str(count) for name, count in counts.items()}
    # A step may leave out the job's first node.
    first = next(other.node for other in step.layout if 0 in other.ranks)
    if first != job.allocation[0].node and (host := next((w for w in job.workers if w.node == first), None)):
        variables |= {"MASTER_ADDR": host.address, "MASTER_PORT": str(host.port)}
    if workers := _workers(job, step):
        variables["TF_CONFIG"] = json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})
    return witnessed({name: value for name, value in variables.items() if name not in given})


def _master(job: Job) -> dict[str, str]:
    return {"MASTER_ADDR": job.master_address, "MASTER_PORT": str(job.master_port)}


def _workers(job: Job, step: Step) -> list[str]:
    """Each rank's address. None if the step has more tasks on a node than the job has ports there."""
    on_node = defaultdict(list)
    for worker in job.workers:
        on_node[worker.node].append(f"{worker.address}:{worker.port}")
    if any(len(share.ranks) > len(on_node[share.node]) for share in step.layout):
        return []
    by_rank = {rank: on_node[share.node][turn] for share in step.layout for turn, rank in enumerate(share.ranks)}
    return [by_rank[rank] for rank in sorted(by_rank)]

"""The ports at which a job's processes find each other. No two jobs have the same one at one address."""

from stoker_protos.job_pb2 import Endpoint, Job
from stoker_scheduler.core.cluster import Cluster

# Below the ports that the kernel hands to outgoing connections.
_PORTS = range(10_000, 20_000)
# Every node is told of every worker, and TF_CONFIG has to fit in a variable.
MAX_WORKERS = 1024


def assign(cluster: Cluster, job: Job) -> None:
    job.master_address = _address(cluster, job.allocation[0].node)
    job.master_port = _take(cluster, job, job.master_address)
    if job.request.rendezvous and sum(share.tasks or 1 for share in job.allocation) <= MAX_WORKERS:
        for share in job.allocation:
            address = _address(cluster, share.node)
            for _ in range(share.tasks or 1):
                job.workers.append(Endpoint(node=share.node, address=address, port=_take(cluster, job, address)))


def held_by(job: Job) -> list[tuple[str, int]]:
    return [(job.master_address, job.master_port), *((worker.address, worker.port) for worker in job.workers)]


def _address(cluster: Cluster, node: str) -> str:
    return cluster.nodes[node].record.address.rpartition(":")[0]


def _take(cluster: Cluster, job: Job, address: str) -> int:
    # Clusters that share a machine have different controller ports, and so start at different places.
    first = job.id + 97 * cluster.config.controller.port
    ports = (_PORTS[(first + turn) % len(_PORTS)] for turn in range(len(_PORTS)))
    port = next((port for port in ports if (address, port) not in cluster.master_ports), 0)
    cluster.master_ports.add((address, port))
    return port

"""What a job that has yet to start will cost."""

from stoker_protos.job_pb2 import Job
from stoker_protos.runs_pb2 import Prices


def price_of(prices: Prices, cpus: int, gpus: int, gpu_type: str) -> float:
    """For an hour."""
    return cpus * prices.cpu_hour + gpus * prices.gpu_types.get(gpu_type.lower(), prices.gpu_hour)


def hourly_price(prices: Prices, job: Job) -> float:
    """GPUs of any type are taken to cost the general price."""
    request = job.request
    gpu_type = request.gpus.type or request.gpus_per_node.type or request.gres_gpus.type or request.gpus_per_task.type
    return price_of(prices, job.wanted.cpus, job.wanted.gpus, gpu_type)

"""Slurm's notations for what a job, step or node has: TRES lists and GRES."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from stoker import hostlist
from stoker.indices import IndexSet
from stoker_cli.format.display import Display
from stoker_protos.cluster_pb2 import Node
from stoker_protos.job_pb2 import Exit, Gpu, GpuCount, JobRequest, Share, Totals


def totals_of(shares: Sequence[Share]) -> Totals:
    return Totals(
        nodes=len(shares),
        tasks=sum(share.tasks for share in shares),
        cpus=sum(len(share.cpus) for share in shares),
        memory_mb=sum(share.memory_mb for share in shares),
        gpus=sum(not gpu.held_shards for share in shares for gpu in share.gpus),
        shards=sum(gpu.held_shards for share in shares for gpu in share.gpus),
    )


def tres_counts(totals: Totals, *, billed: bool = False) -> dict[str, int]:
    """The trackable resources that are not zero, in Slurm's order. Memory is in megabytes."""
    counts = {
        "cpu": totals.cpus,
        "mem": totals.memory_mb,
        "node": totals.nodes,
        "billing": totals.cpus if billed else 0,
        "gres/gpu": totals.gpus,
        "gres/shard": totals.shards,
    }
    return {name: count for name, count in counts.items() if count}


def tres_text(counts: Iterable[tuple[str, int]], display: Display) -> str:
    return ",".join(f"{name}={display.memory(count) if name == 'mem' else count}" for name, count in counts)


def requested_gpus(count: GpuCount) -> str:
    """As in "gres/gpu:a100:2"."""
    return f"gres/{_gpu_name(count.type)}:{count.count}" if count.count else ""


def tres_requests(request: JobRequest) -> dict[str, str]:
    """What was asked for by the job, node, task or GPU, under scontrol's keys; empty where nothing was."""
    cpus = f"cpu={request.cpus_per_task}" if request.cpus_per_task else ""
    task_gpus = request.gpus_per_task
    gpus = f"gres/{_gpu_name(task_gpus.type)}={task_gpus.count}" if task_gpus.count else ""
    shards = requested_gpus(request.gres_shards).replace("gres/gpu", "gres/shard", 1)
    return {
        "CpusPerTres": f"gres/gpu:{request.cpus_per_gpu}" if request.cpus_per_gpu else "",
        "MemPerTres": f"gres/gpu:{request.memory_per_gpu_mb}" if request.memory_per_gpu_mb else "",
        "TresPerJob": requested_gpus(request.gpus),
        "TresPerNode": requested_gpus(request.gres_gpus) or requested_gpus(request.gpus_per_node) or shards,
        "TresPerTask": ",".join(filter(None, (cpus, gpus))),
    }


def gres(gpus: Iterable[Gpu]) -> str:
    """As in "gpu:a100:2,shard:8"."""
    gpus = list(gpus)
    counts = [f"{_gpu_name(kind)}:{count}" for kind, count in Counter(gpu.type for gpu in gpus).items()]
    shards = sum(gpu.held_shards or gpu.shards for gpu in gpus)
    return ",".join([*counts, f"shard:{shards}"] if shards else counts)


def node_gres_in_use(node: Node) -> str:
    shards = f",shard:{node.allocated_shards}" if any(gpu.shards for gpu in node.gpus) else ""
    return gres_in_use(node.gpus, node.allocated_gpus) + shards


def gres_in_use(gpus: Iterable[Gpu], used: Collection[int]) -> str:
    """As in "gpu:a100:1(IDX:0)", for each type among `gpus`."""
    by_type: dict[str, list[int]] = {}
    for gpu in gpus:
        by_type.setdefault(gpu.type, []).extend([gpu.index] if gpu.index in used else [])
    return ",".join(
        f"{_gpu_name(kind)}:{len(indices)}(IDX:{numbers(indices) or 'N/A'})" for kind, indices in by_type.items()
    )


def share_gres(share: Share) -> str:
    if shards := sum(gpu.held_shards for gpu in share.gpus):
        return f"shard:{shards}(IDX:{share.gpus[0].index})"
    return gres_in_use(share.gpus, [gpu.index for gpu in share.gpus])


def numbers(values: Iterable[int]) -> str:
    return str(IndexSet.of(values))


def node_list(names: Sequence[str]) -> str:
    """Sorted and folded. Most jobs have one node, and need neither."""
    return "".join(names) if len(names) < 2 else hostlist.fold(sorted(names, key=hostlist.sort_key))


def exit_code(exit: Exit) -> str:
    return f"{exit.code}:{exit.signal}"


def _gpu_name(kind: str) -> str:
    return f"gpu:{kind}" if kind else "gpu"

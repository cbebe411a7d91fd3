"""What to do about a job that has ended."""

from collections.abc import Iterator
from signal import SIGABRT, SIGBUS, SIGILL, SIGKILL, SIGSEGV

from stoker.jobs import BATCH_STEP
from stoker.times import format_clock
from stoker.units import format_bytes, format_memory
from stoker.why.words import label, sentence
from stoker_protos.job_pb2 import OUT_OF_MEMORY, Job, Step
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import lifecycle
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.sharing import limits
from stoker_scheduler.core.sharing.books import payer_of
from stoker_scheduler.core.why.ended import was_at_its_limit
from stoker_scheduler.core.why.failures import has_culprit

Advice = Explanation.Advice

_BY_STATUS = {
    126: "Status 126 is a shell's way to say that a command is not executable; see to its mode.",
    127: "Status 127 is a shell's way to say that a command was not found; see to the job's PATH.",
}
_CRASH = "That is a crash in native code. With PYTHONFAULTHANDLER=1, Python shows where."
_BY_SIGNAL: dict[int, str] = {
    **dict.fromkeys((SIGSEGV, SIGABRT, SIGILL), _CRASH),
    SIGBUS: "SIGBUS often means that /dev/shm or a mapped file's disk is full.",
    SIGKILL: "No memory limit of the job's was reached, so some process or person sent that signal.",
}


def advise(cluster: Cluster, answer: Explanation, job: Job, blamed: Step | None) -> Iterator[Advice]:
    if blamed:
        yield from _on_failure(cluster, answer, job, blamed)
    match answer.verdict:
        case Explanation.COMPLETED if blamed and job.kind == Job.BATCH:
            yield Advice(text="With `set -e` in the script, a step that fails makes the job fail.")
        case Explanation.TIME_LIMIT if not blamed and not job.will_requeue:
            yield from _more_time(cluster, job)
        case Explanation.TIME_LIMIT | Explanation.HUNG | Explanation.CANCELLED if blamed:
            if any(ranks.stopped for ranks in answer.other_ranks):
                yield Advice(text="srun --kill-on-bad-exit ends a step as soon as one rank fails.")
            elif answer.verdict == Explanation.TIME_LIMIT:
                yield Advice(text="Give that srun a longer --time.")
        case Explanation.HUNG:
            yield Advice(text="The stacks in its timeline show where each rank was stuck.")
        case Explanation.LAUNCH_FAILURE:
            yield Advice(text="Put that right, and submit it again.")
        case Explanation.UPLOAD_FAILURE if job.retained_until and not job.volumes:
            yield Advice(text="Copy its results from the node.", command=f"stoker cp {label(job)}:.. results")
        case Explanation.UPLOAD_FAILURE if job.retained_until:
            yield Advice(text="Once the store works, a shell in the job uploads what is left.")
        case Explanation.NODE_LOST | Explanation.GPU_FAULT | Explanation.PREEMPTED if not job.will_requeue:
            command = f"scontrol requeue {label(job)}" if lifecycle.may_requeue(job) else ""
            how = "Run it again" if command else "Submit it again; sbatch --requeue would have done that by itself"
            yield Advice(text=f"The job is not at fault. {how}.", command=command)
        case Explanation.DEADLINE:
            yield Advice(text="Submit it again with a later --deadline or a shorter --time.")
    if answer.verdict in (Explanation.FAILED, Explanation.HUNG) and job.kind == Job.BATCH:
        yield Advice(text="Read the whole log.", command=f"stoker logs {label(job)}")


def _on_failure(cluster: Cluster, answer: Explanation, job: Job, step: Step) -> Iterator[Advice]:
    exit = answer.failure.exit
    if step.state == OUT_OF_MEMORY:
        yield _more_memory(cluster, job, step)
    elif answer.verdict == Explanation.OUT_OF_GPU_MEMORY:
        yield Advice(text="Use a smaller batch, with gradient accumulation, or shard the model over more GPUs.")
        yield from _larger_gpus(cluster, job)
    elif job.HasField("application_xid"):
        yield Advice(text="CUDA_LAUNCH_BLOCKING=1, or compute-sanitizer, finds the kernel that is to blame.")
    elif has_culprit(step) and (text := _BY_STATUS.get(exit.code) or _BY_SIGNAL.get(exit.signal or exit.code - 128)):
        yield Advice(text=text)


def _more_memory(cluster: Cluster, job: Job, step: Step) -> Advice:
    """The kernel stopped it at the limit, so how much it needs is not known."""
    if not was_at_its_limit(step):
        return Advice(text="Tell an admin: the node gave out more memory than it had.")
    share = next(share for share in job.allocation if share.node == step.evidence.culprit.node)
    if step.id != BATCH_STEP and step.evidence.memory_limit_bytes < share.memory_mb << 20:
        return Advice(text=f"Give that srun more: it had only a part of the job's {format_memory(share.memory_mb)}.")
    most = max((node.record.memory_mb for node in _partition_nodes(cluster, job)), default=0)
    if (total := min(2 * share.memory_mb, most)) <= share.memory_mb:
        return Advice(text=f"No node of {job.partition} has more. Use fewer tasks or data loaders on each node.")
    option, parts = {
        "memory_per_cpu_mb": ("--mem-per-cpu", len(share.cpus)),
        "memory_per_gpu_mb": ("--mem-per-gpu", len(share.gpus)),
    }.get(job.request.WhichOneof("memory") or "", ("--mem", 1))
    return Advice(text=f"Ask for more, as with {option}={format_memory(total // max(1, parts))}.")


def _more_time(cluster: Cluster, job: Job) -> Iterator[Advice]:
    partition = cluster.partitions.get(job.partition)
    caps = {rule.owner: rule.bound for rule in limits.rules_of(cluster.books, payer_of(job)) if rule.name == "MaxWall"}
    if partition and partition.max_time_minutes:
        caps[f"partition {job.partition}"] = partition.max_time_minutes
    if (minutes := min([2 * job.time_limit_minutes, *caps.values()])) > job.time_limit_minutes:
        yield Advice(text=f"Ask for more, as with --time={format_clock(60 * minutes)}.")
    elif caps:
        yield Advice(text=sentence(f"{min(caps, key=caps.__getitem__)} allows no more"))
    if job.kind == Job.BATCH and not job.request.HasField("checkpoint"):
        yield Advice(text="With --checkpoint-signal=USR1@120 it is warned in time to save its state, and requeued.")


def _larger_gpus(cluster: Cluster, job: Job) -> Iterator[Advice]:
    held = {gpu.uuid for share in job.allocation for gpu in share.gpus}
    devices = [device for node in _partition_nodes(cluster, job) for device in node.record.inventory.gpus]
    had = max((device.memory_bytes for device in devices if device.gpu.uuid in held), default=0)
    largest = max(devices, key=lambda device: device.memory_bytes, default=None)
    if largest and largest.gpu.type and 0 < had < largest.memory_bytes:
        option = f"--gres=gpu:{largest.gpu.type}:{len(job.allocation[0].gpus)}"
        yield Advice(text=f"{option} has {format_bytes(largest.memory_bytes)} on each GPU, not {format_bytes(had)}.")


def _partition_nodes(cluster: Cluster, job: Job) -> list[NodeState]:
    partition = cluster.partitions.get(job.partition)
    return [cluster.nodes[name] for name in partition.nodes] if partition else []

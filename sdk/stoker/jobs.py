"""What every program reads off a job's record in the same way."""

from stoker_protos.job_pb2 import PENDING, RUNNING, SUSPENDED, Attempt, Gpu, Job, Share, State

BATCH_STEP = -1
# The reason of a job that could not start. Its explanation is the cause.
LAUNCH_FAILURE = "JobLaunchFailure"
# The reasons of attempts that were ended for Job.gpu_fault and for Job.hang.
GPU_FAULT, HUNG = "GpuFault", "Hung"
LIVE_STATES = frozenset({PENDING, RUNNING, SUSPENDED})
# State.Name is slow enough to show in an squeue of thousands.
_STATE_NAMES = {number: name for name, number in State.items()}


def has_ended(job: Job) -> bool:
    return job.state not in LIVE_STATES


def state_name(job: Job) -> str:
    """The state as squeue has it: an ended job is COMPLETING until it has left its nodes."""
    return "COMPLETING" if job.completing_nodes else _STATE_NAMES[job.state]


def job_label(job: Job) -> str:
    """As in 7, 7_3 or 7_[4-9]."""
    if not job.HasField("array"):
        return str(job.id)
    return f"{job.array.job_id}_{job.array.task_id if job.array.HasField('task_id') else f'[{job.array.tasks}]'}"


def attempt_of(job: Job) -> Attempt:
    return Attempt(job_id=job.id, number=job.attempt)


def node_names(job: Job) -> list[str]:
    return [share.node for share in job.allocation]


def whole_gpu(gpu: Gpu) -> str:
    """The UUID of the device that a slice or a shard is part of. Empty for a placeholder."""
    return gpu.parent_uuid or gpu.uuid


def step_name(step_id: int) -> str:
    return "batch" if step_id == BATCH_STEP else str(step_id)


def run_seconds(job: Job, now: float) -> float:
    """How long the job has run, leaving out the time that it was suspended."""
    if not job.started_at:
        return 0
    until = job.suspended_at or job.ended_at or now
    return max(0, until - job.started_at - job.suspended_seconds)


def time_limit_at(job: Job) -> float | None:
    """When a running job reaches its time limit, if it has one."""
    if not job.time_limit_minutes or not job.started_at:
        return None
    return job.started_at + job.suspended_seconds + job.pulled_seconds + 60 * job.time_limit_minutes


def gpus_in(share: Share) -> float:
    return sum(gpu_fraction(gpu, gpu.held_shards) for gpu in share.gpus)


def gpu_fraction(gpu: Gpu, shards: int) -> float:
    """For accounting: a slice, or so many shards, count as that part of a GPU."""
    return (gpu.part_of_parent or 1) * (shards / gpu.shards if shards else 1)

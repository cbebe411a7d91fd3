"""What the core knows of runs: whether one may be submitted, and that trials do not outlive their sweep."""

from stoker.errors import StokerError
from stoker.jobs import has_ended
from stoker.runs import SWEEP_ENDED, is_run, names
from stoker_protos.job_pb2 import Job, JobRequest
from stoker_scheduler.core import control
from stoker_scheduler.core.cluster import Cluster

_MAX_SWEEP_BYTES = 64 << 10


def check(cluster: Cluster, job: Job, *, test_only: bool) -> None:
    request = job.request
    if request.HasField("snapshot") and not request.snapshot and not test_only:
        raise StokerError("--snapshot needs a folder to copy: submit the script with sbatch, or take the option out")
    if not is_run(request):
        return
    if job.kind != Job.BATCH:
        raise StokerError("only sbatch makes runs: a snapshot, an experiment, flags and a setup need a script")
    if request.snapshot:
        names.checked_tree(request.snapshot)
    if request.experiment:
        names.checked_name(request.experiment)
    _check_flags(request)
    if len(setup := b"\n".join(request.setup)) > names.MAX_SETUP_BYTES or b"\0" in setup:
        raise StokerError(f"--setup is text of at most {names.MAX_SETUP_BYTES >> 10} KiB; let it run a script instead")
    if request.HasField("sweep") and (request.array or request.sweep.ByteSize() > _MAX_SWEEP_BYTES):
        raise StokerError(f"a sweep is one job, and is described in at most {_MAX_SWEEP_BYTES >> 10} KiB")
    if request.HasField("trial"):
        _check_sweep(cluster, job)


def end_trials_with_sweep(cluster: Cluster, job_id: int) -> None:
    """The sweep's own process cannot be relied on for this, since it may have been killed outright."""
    sweep = cluster.jobs.get(job_id) or cluster.just_over.get(job_id)
    if not sweep or not sweep.request.HasField("sweep") or not _has_ended_for_good(sweep):
        return
    user = sweep.cancelled_by if sweep.HasField("cancelled_by") else sweep.user
    for job in [cluster.jobs[own] for own in sorted(cluster.by_user[sweep.user.name])]:
        if job.request.trial.sweep_id == sweep.id and control.can_be_cancelled(job):
            control.cancel_for(cluster, user, job, SWEEP_ENDED, f"It was cancelled with its sweep, job {sweep.id}.")


def _check_flags(request: JobRequest) -> None:
    if len(request.flags) > names.MAX_FLAGS or len({flag.name for flag in request.flags}) < len(request.flags):
        raise StokerError(f"a run has at most {names.MAX_FLAGS} flags, each with a name of its own")
    for flag in request.flags:
        names.checked_flag(flag.name, flag.value)


def _check_sweep(cluster: Cluster, trial: Job) -> None:
    sweep = cluster.find(sweep_id := trial.request.trial.sweep_id)
    if not sweep or sweep.user.name != trial.user.name or not sweep.request.HasField("sweep"):
        raise StokerError(f"job {sweep_id} is not a sweep of yours; `stoker sweep` starts one")
    if _has_ended_for_good(sweep):
        raise StokerError(f"sweep {sweep_id} has ended, and takes no more trials")


def _has_ended_for_good(job: Job) -> bool:
    return has_ended(job) and not job.will_requeue

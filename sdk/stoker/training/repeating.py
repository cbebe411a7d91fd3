"""Running an earlier run again."""

from collections.abc import Mapping

from stoker.client import Cluster
from stoker.errors import NotFound, NotPermitted, StokerError
from stoker.training.origin import Origin
from stoker.training.submitting import stamped, with_flags
from stoker_protos.controller_pb2 import JobQuery, JobSelector, Submission


async def repetition(cluster: Cluster, job_id: int, flags: Mapping[str, str], origin: Origin) -> Submission:
    """The same snapshot, script, options, variables and flags, but for those in `flags`."""
    selector = JobSelector(job_id=job_id)
    jobs = (await cluster.list_jobs(JobQuery(jobs=[selector], include_ended=True))).jobs
    if not (job := max((job for job in jobs if job.id == job_id), key=lambda job: job.attempt, default=None)):
        raise NotFound(f"Invalid job id specified: there is no job {job_id}; `stoker runs` lists your runs")
    if job.user.name != (await cluster.describe_cluster(brief=True)).caller.name:
        raise NotPermitted(f"job {job_id} is {job.user.name}'s, and only its owner can repeat it")
    if not job.request.snapshot:
        raise StokerError(
            f"job {job_id} has no snapshot, so it cannot be repeated exactly; "
            "start runs with `stoker train` or `sbatch --snapshot`"
        )
    if flags and job.request.HasField("sweep"):
        raise StokerError(f"job {job_id} is a sweep, whose flags cannot be changed; repeat one of its trials instead")
    script = await cluster.get_script(selector)
    submission = Submission(
        script=script.content, overrides=job.request, inheritance=script.inheritance, command=job.command
    )
    request = stamped(submission, origin).overrides
    submission.submit_directory = job.submit_directory
    # These said when the first was to run, and for which sweep.
    for field in ("hold", "begin_at", "deadline", "dependency", "trial"):
        request.ClearField(field)
    if job.array.HasField("task_id"):
        request.array = str(job.array.task_id)
    return with_flags(submission, flags)

"""--mail-type."""

from stoker.environment import identity_variables
from stoker.exits import shell_status
from stoker.jobs import run_seconds
from stoker.text import decode, defused, legible
from stoker.times import format_clock
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, Job, State
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.outcome import Mail, Verdict

_WITH_VERDICT = frozenset({"END", "FAIL", "REQUEUE", "INVALID_DEPEND"})


def notify(cluster: Cluster, job: Job, kind: str, news: str) -> None:
    if kind in job.request.mail_types and cluster.config.controller.mail_program and (to := recipients(job)):
        # Mail programs such as smail and Slurm-Mail, and people's filters, go by these words.
        subject = f"Slurm {_title(job)} Name={defused(legible(job.request.name))} {news}"
        variables = identity_variables(job, cluster.config.name) | {
            "SLURM_JOB_MAIL_TYPE": news.partition(",")[0],
            "SLURM_JOB_STATE": State.Name(job.state),
            "SLURM_JOB_WORK_DIR": decode(job.request.directory),
        }
        for_array = kind in ("END", "FAIL") and not _speaks_for_itself(job)
        verdict = Verdict(job.array.job_id if for_array else job.id, job.attempt, for_array)
        cluster.outcome.effects.append(Mail(to, subject, variables, verdict if kind in _WITH_VERDICT else None))


def recipients(job: Job) -> str:
    """They become an argument of the mail program, and some of those take "|command" and "/file" as addresses."""
    words = job.request.mail_user.replace(",", " ").split() or [job.user.name]
    return ",".join(word for word in words if word[0] not in "-+" and word.isprintable() and not set(word) & set("|/"))


def on_start(cluster: Cluster, job: Job) -> None:
    if job.request.mail_types and (_speaks_for_itself(job) or job.array.task_id == job.array.min):
        notify(cluster, job, "BEGIN", f"Began, Queued time {format_clock(job.started_at - job.submitted_at)}")


def on_over(cluster: Cluster, job: Job) -> None:
    if not job.request.mail_types:
        return
    ran = f"Run time {format_clock(run_seconds(job, cluster.now))}"
    if job.will_requeue:
        notify(cluster, job, "REQUEUE", f"Requeued, {ran}")
        return
    shown = job
    if not _speaks_for_itself(job):
        if cluster.array_records[job.array.job_id]:
            return
        shown = max(cluster.family(job.array.job_id), key=_badness)
    failed = _has_failed(shown) and "FAIL" in job.request.mail_types
    news = f"{'Failed' if failed else 'Ended'}, {ran}, {State.Name(shown.state)}, ExitCode {shell_status(shown.exit)}"
    notify(cluster, shown, "FAIL" if failed else "END", news)


def _has_failed(job: Job) -> bool:
    return job.state not in (COMPLETED, CANCELLED)


def _badness(job: Job) -> tuple[bool, bool, int]:
    return _has_failed(job), job.state != COMPLETED, shell_status(job.exit)


def _title(job: Job) -> str:
    array = job.array
    if not job.HasField("array"):
        return f"Job_id={job.id}"
    if _speaks_for_itself(job):
        return f"Array Task Job_id={array.job_id}_{array.task_id} ({job.id})"
    return f"Array Summary Job_id={array.job_id}_* ({array.job_id})"


def _speaks_for_itself(job: Job) -> bool:
    """Otherwise there is one mail for its whole array."""
    return not job.HasField("array") or "ARRAY_TASKS" in job.request.mail_types

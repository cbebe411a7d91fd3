"""--notify. A job names one of the admin's webhooks, and so can never choose where the controller connects."""

from stoker.config.model import WebhookConfig
from stoker.errors import NotPermitted, StokerError
from stoker.spelling import quoted
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, REQUEUED, Job
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.outcome import Post, Verdict


def check(cluster: Cluster, job: Job) -> None:
    name, user = job.request.notify, job.user.name
    if not name and job.request.HasField("notify_only_on_failure"):
        raise StokerError("--notify-on says when a webhook is called; name one with --notify")
    if not name or _named_by(cluster, job):
        return
    if any(webhook.name == name for webhook in cluster.config.webhooks):
        raise NotPermitted(f"Access/permission denied: the webhook {name} is not for {user}")
    open_ones = ", ".join(webhook.name for webhook in cluster.config.webhooks if _is_for(webhook, user))
    choices = f"there are: {open_ones}" if open_ones else "an admin can add one under [[webhooks]]"
    # What was typed may be a URL with a secret in it.
    what = "--notify takes a webhook's name, not a URL" if "://" in name else f"there is no webhook {quoted(name)}"
    raise StokerError(f"{what}; {choices}")


def on_over(cluster: Cluster, job: Job) -> None:
    """An array is told of once, when its last task is over."""
    array_id = job.array.job_id
    if not job.request.notify or (array_id and (job.will_requeue or cluster.array_records[array_id])):
        return
    if job.request.notify_only_on_failure:
        records = cluster.family(array_id) if array_id else [job]
        if all(record.state in (COMPLETED, CANCELLED, REQUEUED) for record in records):
            return
    if webhook := _named_by(cluster, job):
        cluster.outcome.effects.append(Post(webhook, Verdict(array_id or job.id, job.attempt, bool(array_id))))


def _named_by(cluster: Cluster, job: Job) -> WebhookConfig | None:
    named = (webhook for webhook in cluster.config.webhooks if webhook.name == job.request.notify)
    return next((webhook for webhook in named if _is_for(webhook, job.user.name)), None)


def _is_for(webhook: WebhookConfig, user: str) -> bool:
    return not webhook.users or user in webhook.users
